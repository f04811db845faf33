// Threads run to their end one after another on one fiber. Only a thread that has to wait keeps
// the fiber that it is on, and the threads after it start on a new one.
//
// A warp runs as far as it can before the next one moves, and a lane as far as it can before the
// next lane does, so that a missing barrier shows as a wrong result.
#include "blocks.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>

#include "fiber.h"
#include "hardware.h"
#include "memory.h"
#include "warps.h"

extern "C" {
uint3 threadIdx, blockIdx, blockDim, gridDim;
}

namespace standin {

char* shared_memory = nullptr;

namespace {

struct BarrierSite {
  Barrier kind;
  const char* file;
  int line;

  std::string text() const { return std::string(file) + ":" + std::to_string(line); }
};

class Block {
 public:
  void run(const Grid& grid) {
    grid_ = &grid;
    gridDim = grid.blocks;
    blockDim = grid.threads;
    size_ = blockDim.x * blockDim.y * blockDim.z;
    for (unsigned id = 0; id < size_; ++id) indices_[id] = unflatten(id, blockDim);
    warp_order_.resize((size_ + kWarpSize - 1) / kWarpSize);
    std::iota(warp_order_.begin(), warp_order_.end(), 0);
    const std::size_t alignment = std::max<std::size_t>(grid.shared_alignment, 1);
    shared_memory = shared_end_ - (grid.shared_bytes + alignment - 1) / alignment * alignment;

    // Steps that share no factor with the count visit every block once.
    const std::uint64_t count = std::uint64_t{gridDim.x} * gridDim.y * gridDim.z;
    std::uint64_t id = random_() % count, step = random_() % count;
    while (std::gcd(step, count) != 1) ++step;
    for (std::uint64_t done = 0; done < count; ++done, id = (id + step) % count) {
      blockIdx = unflatten(id, gridDim);
      run_block();
    }
    grid_ = nullptr;
  }

  std::string abandon() {
    if (!std::exchange(grid_, nullptr)) return "";
    return ", in thread " + spell(threadIdx) + " of block " + spell(blockIdx);
  }

  int barrier(BarrierSite site, bool predicate) {
    if (at_barrier_ == 0) site_ = site;
    if (site.line != site_.line || site.kind != site_.kind ||
        (site.file != site_.file && std::strcmp(site.file, site_.file) != 0)) {
      fault(CUDA_ERROR_LAUNCH_FAILED,
            "threads wait at different barriers, " + site_.text() + " and " + site.text());
    }
    ++at_barrier_;
    votes_ += predicate;
    wait();
    return barrier_result_;
  }

  std::uint64_t collective(const Request& request) {
    Warp& warp = warps_[running_ / kWarpSize];
    const unsigned lane = running_ % kWarpSize;
    wake(running_ / kWarpSize, warp.arrive(lane, request));
    wait();
    return warp.result(lane);
  }

  unsigned own_lane_bit() const { return 1u << running_ % kWarpSize; }

 private:
  static uint3 unflatten(std::uint64_t id, uint3 shape) {
    return {unsigned(id % shape.x), unsigned(id / shape.x % shape.y),
            unsigned(id / shape.x / shape.y)};
  }

  unsigned lanes_of(unsigned warp) const {
    const unsigned count = size_ - warp * kWarpSize;
    return count < kWarpSize ? (1u << count) - 1 : ~0u;
  }

  void run_block() {
    std::memset(shared_memory, kPoison, grid_->shared_bytes);
    for (unsigned warp : warp_order_) warps_[warp].start(lanes_of(warp));
    std::fill_n(parked_, size_, nullptr);
    at_barrier_ = votes_ = fibers_used_ = ready_count_ = 0;
    wake_all();
    current_ = &host_;
    host_.switch_to(next_fiber());
  }

  // The threads that are woken last run first.
  void wake(unsigned warp, unsigned lanes) {
    if (!lanes) return;
    const unsigned flip = random_() % kWarpSize;
    for (unsigned turn = 0; turn < kWarpSize; ++turn) {
      if (lanes >> (turn ^ flip) & 1) ready_[ready_count_++] = warp * kWarpSize + (turn ^ flip);
    }
  }

  void wake_all() {
    std::shuffle(warp_order_.begin(), warp_order_.end(), random_);
    for (unsigned warp : warp_order_) wake(warp, warps_[warp].live());
  }

  // Nothing can run. Threads that have ended count as having arrived, as they do on a device.
  void open_barrier() {
    unsigned live = 0;
    for (unsigned warp : warp_order_) live += std::popcount(warps_[warp].live());
    if (at_barrier_ != live) {
      fault(CUDA_ERROR_LAUNCH_FAILED,
            "threads wait in a warp function that not all the lanes in its mask reach");
    }
    barrier_result_ = site_.kind == Barrier::kAll   ? votes_ == live
                      : site_.kind == Barrier::kAny ? votes_ > 0
                                                    : votes_;
    at_barrier_ = votes_ = 0;
    wake_all();
  }

  // Makes current the fiber of the thread that is to run next, or the host's once all have ended.
  Fiber& next_fiber() {
    if (ready_count_ == 0) open_barrier();
    if (ready_count_ == 0) return host_;
    if ((current_ = parked_[ready_[ready_count_ - 1]])) {
      take_thread();
    } else {
      current_ = &fibers_[fibers_used_++];
      current_->restart([] { forever<Block>().start_threads(); });
    }
    return *current_;
  }

  void take_thread() {
    running_ = ready_[--ready_count_];
    threadIdx = indices_[running_];
  }

  void wait() {
    Fiber& own = *(parked_[running_] = current_);
    if (Fiber& next = next_fiber(); &next != &own) own.switch_to(next);
  }

  void start_threads() {
    do {
      take_thread();
      grid_->kernel->run(grid_->arguments);
      wake(running_ / kWarpSize, warps_[running_ / kWarpSize].leave(running_ % kWarpSize));
    } while (ready_count_ > 0 && !parked_[ready_[ready_count_ - 1]]);
    Fiber& own = *current_;
    own.switch_to(next_fiber());
  }

  const Grid* grid_ = nullptr;
  unsigned size_ = 0, running_ = 0;
  uint3 indices_[kMostThreads];
  Warp warps_[kMostThreads / kWarpSize];
  std::vector<unsigned> warp_order_;
  std::mt19937_64 random_{std::uint64_t(number_option("seed", 0))};
  char* const shared_end_ =
      map_fenced(whole_pages(kMostSharedBytes)) + whole_pages(kMostSharedBytes);

  unsigned ready_[kMostThreads], ready_count_ = 0;
  Fiber host_, fibers_[kMostThreads];
  Fiber *current_ = nullptr, *parked_[kMostThreads];
  unsigned fibers_used_ = 0;

  BarrierSite site_{};
  unsigned at_barrier_ = 0, votes_ = 0;
  int barrier_result_ = 0;
};

}  // namespace

std::string spell(uint3 shape) {
  return "(" + std::to_string(shape.x) + ", " + std::to_string(shape.y) + ", " +
         std::to_string(shape.z) + ")";
}

void run_grid(const Grid& grid) { forever<Block>().run(grid); }

std::string abandon_grid() { return forever<Block>().abandon(); }

int barrier(Barrier kind, bool predicate, const char* file, int line) {
  return forever<Block>().barrier({kind, file, line}, predicate);
}

unsigned long long collective(Collective kind, unsigned mask, unsigned long long value, int lane,
                              int width) {
  return forever<Block>().collective({kind, mask, value, lane, width});
}

// No two lanes are ever promised to be converged.
unsigned active_mask() { return forever<Block>().own_lane_bit(); }

}  // namespace standin
