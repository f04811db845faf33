// The threads that kernels share.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace tenplug::cpu {

// The least work (see `Kernel::work`) to hand to another thread. It takes 1.5 us on Zen 4, and less
// would be lost in passing cache lines between cores.
inline constexpr int64_t kWorkPerThread = 1 << 14;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

int thread_count();
void set_thread_count(int count);

// For the child of a `fork`, which has none of the workers.
void forget_workers();

// How many threads to put on `work`.
int threads_for(int64_t work);

// One thread's supply of task numbers. Each thread starts on its own contiguous share, so that
// successive kernels find their data in the same core's cache, and then takes from the others.
class Tasks {
 public:
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  Tasks(Share* shares, int threads, int thread)
      : shares_(shares), threads_(threads), current_(thread), unvisited_(threads) {}

  bool next(int64_t& task) {
    for (; unvisited_ > 0; --unvisited_, current_ = (current_ + 1) % threads_) {
      Share& share = shares_[current_];
      // Looking first leaves the cache line of a finished share alone; every thread visits it.
      if (share.next.load(std::memory_order_relaxed) >= share.end) continue;
      task = share.next.fetch_add(1, std::memory_order_relaxed);
      if (task < share.end) return true;
    }
    return false;
  }

 private:
  Share* shares_;
  int threads_;
  int current_;
  int unvisited_;
};

void run_on_pool(int64_t tasks, int threads, void (*body)(const void*, Tasks&),
                 const void* closure);

// Calls `body(Tasks&)` on up to `threads` threads, the caller among them, which between them draw
// each number below `tasks` once. While the pool serves another caller, this one works alone.
template <class Body>
void parallel(int64_t tasks, int threads, const Body& body) {
  const auto call = [](const void* closure, Tasks& mine) {
    (*static_cast<const Body*>(closure))(mine);
  };
  run_on_pool(tasks, static_cast<int>(std::min<int64_t>(threads, tasks)), call, &body);
}

// Calls `body(begin, end)` on ranges that cover [0, count), which is `work` in all.
template <class Body>
void parallel_for(int64_t count, int64_t work, const Body& body) {
  // More ranges than threads, so that a thread that loses its core holds up little.
  constexpr int kRangesPerThread = 4;
  const int threads = threads_for(work);
  const int64_t ranges = threads == 1 ? 1 : std::min<int64_t>(count, threads * kRangesPerThread);
  parallel(ranges, threads, [&](Tasks& tasks) {
    for (int64_t i; tasks.next(i);) body(count * i / ranges, count * (i + 1) / ranges);
  });
}

}  // namespace tenplug::cpu
