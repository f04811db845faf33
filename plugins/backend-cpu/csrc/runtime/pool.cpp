#include "runtime/pool.h"

#include <chrono>
#include <cmath>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/cores.h"
#include "runtime/threads.h"

namespace tenplug::cpu {
namespace {

// Long enough to span the interpreter's work between two ops of a training step, so that no op
// waits for the system to wake a thread.
constexpr std::chrono::microseconds kSpinTime{400};
constexpr std::chrono::microseconds kUnyieldingTime = kSpinTime / 2;
constexpr int kSpinsPerClockRead = 128;

// How often a spinning thread looks whether it should give way to another.
constexpr std::chrono::microseconds kPatience{25};

// A move to another core takes some tens of microseconds, and the system may undo it.
constexpr std::chrono::milliseconds kTimeBetweenMoves{2};

// Waking a thread costs microseconds, so each wakes only this many, and they wake the rest.
constexpr int kFanOut = 4;

// What offering a job to one more worker, and waiting for it, costs the caller, as work: a cache
// line passes between their cores twice.
constexpr int64_t kWorkPerOffer = kWorkPerThread / 8;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Returns whether `ready` came true within `time`.
template <class Ready>
bool spin_until(const Ready& ready, std::chrono::microseconds time) {
  const auto deadline = std::chrono::steady_clock::now() + time;
  do {
    for (int i = 0; i < kSpinsPerClockRead; ++i) {
      if (ready()) return true;
      relax();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

class Worker;

struct Job {
  void (*body)(const void*, Tasks&);
  const void* closure;
  Tasks::Share* shares;
  const std::unique_ptr<Worker>* workers;
  int threads;
  std::atomic<bool> failed = false;
  std::exception_ptr error = nullptr;

  void take_part(int thread);
};

// Where the latest job came from.
std::atomic<int> callers_core = kUnknownCore;

// A job is only offered: if the worker has not accepted by the time the caller has done every task
// itself, the offer is withdrawn, so a worker that is asleep or descheduled delays nobody.
class alignas(64) Worker {
 public:
  void offer(Job* job) {
    job_ = job;
    state_ = kOffered;
  }

  void wake() {
    if (sleepers_ == 0) return;
    std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

  void withdraw_or_await() {
    State offered = kOffered;
    if (!state_.compare_exchange_strong(offered, kIdle)) await_idle();
  }

  [[noreturn]] void serve(int thread) {
    placement_.follow_this_thread();
    for (;;) {
      await_offer();
      step_aside();
      State offered = kOffered;
      if (!state_.compare_exchange_strong(offered, kWorking)) continue;
      job_->take_part(thread);
      state_ = kIdle;
      wake();
    }
  }

 private:
  enum State { kIdle, kOffered, kWorking };

  // Linux tends to wake a thread on the core of its waker, and can take long to part two threads
  // that keep yielding to each other. Any other core is better, even one that is busy.
  void step_aside() {
    const int core = current_core();
    if (core != callers_core.load(std::memory_order_relaxed)) return;
    const auto now = std::chrono::steady_clock::now();
    if (now < next_move_) return;
    next_move_ = now + kTimeBetweenMoves;
    placement_.move_off(core);
  }

  // To yield is to give another process a whole time slice, so it is left for when the caller may
  // be waiting for this very core, or has been away for longer than most gaps between two ops.
  void await_offer() {
    const auto offered = [&] { return state_ == kOffered; };
    for (int round = 0; round < kSpinTime / kPatience; ++round) {
      const bool in_the_way = current_core() == callers_core.load(std::memory_order_relaxed);
      if (in_the_way || round >= kUnyieldingTime / kPatience) std::this_thread::yield();
      if (spin_until(offered, kPatience)) return;
    }
    sleep_once_unless(kOffered);
  }

  // A worker that loses its core to another process in mid-task would hold everyone up for the
  // milliseconds of a time slice. The caller has nothing left to do, so it lends its own core.
  void await_idle() {
    const auto idle = [&] { return state_ == kIdle; };
    if (spin_until(idle, kPatience)) return;
    int64_t before = placement_.time_run();
    for (int round = 1; !idle(); ++round) {
      if (round < kSpinTime / kPatience) {
        if (spin_until(idle, kPatience)) return;
      } else {
        sleep_once_unless(kIdle, kSpinTime);
      }
      const int64_t now = placement_.time_run();
      if (now >= 0 && now == std::exchange(before, now)) break;
    }
    if (idle()) return;
    placement_.move_to(current_core());
    while (!idle()) sleep_once_unless(kIdle);
    placement_.move_off(current_core());
  }

  // Returns after any wake-up, so that a worker that woke too late for one offer is spinning when
  // the next one comes.
  void sleep_once_unless(State state, std::optional<std::chrono::microseconds> longest = {}) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    if (state_ != state) longest ? void(changed_.wait_for(lock, *longest)) : changed_.wait(lock);
    --sleepers_;
  }

  std::atomic<State> state_ = kIdle;
  std::atomic<int> sleepers_ = 0;
  Job* job_ = nullptr;
  Placement placement_;
  std::chrono::steady_clock::time_point next_move_;
  std::mutex mutex_;
  std::condition_variable changed_;
};

void Job::take_part(int thread) {
  const int first = thread * kFanOut + 1;
  for (int i = first; i < std::min(first + kFanOut, threads); ++i) workers[i - 1]->wake();
  Tasks tasks(shares, threads, thread);
  try {
    body(closure, tasks);
  } catch (...) {
    if (!failed.exchange(true)) error = std::current_exception();
  }
}

struct Pool {
  std::atomic<bool> taken = false;
  std::vector<std::unique_ptr<Worker>> workers;
  std::unique_ptr<Tasks::Share[]> shares = std::make_unique<Tasks::Share[]>(1);

  // Returns how many threads there are, the caller included: fewer if the system refuses more.
  int grow_to(int threads) noexcept {
    try {
      for (int thread = workers.size() + 1; thread < threads; ++thread) {
        shares = std::make_unique<Tasks::Share[]>(thread + 1);
        workers.reserve(thread);
        auto worker = std::make_unique<Worker>();
        start_thread("tenplug-pool", [worker = worker.get(), thread] { worker->serve(thread); });
        workers.push_back(std::move(worker));
      }
    } catch (const std::exception&) {
      return workers.size() + 1;
    }
    return threads;
  }
};

// Never destroyed: its threads run until the process ends.
Pool* pool = new Pool;
std::atomic<int> allowed_threads = 1;

}  // namespace

int thread_count() { return allowed_threads.load(std::memory_order_relaxed); }

void set_thread_count(int count) { allowed_threads = std::max(count, 1); }

int threads_for(int64_t work) {
  if (work < 2 * kWorkPerThread) return 1;
  // The time is work / threads + threads * kWorkPerOffer, which is least at this root.
  const auto fastest = static_cast<int64_t>(std::sqrt(work / kWorkPerOffer));
  return std::min<int64_t>({thread_count(), work / kWorkPerThread, fastest});
}

void forget_workers() { pool = new Pool; }

void run_on_pool(int64_t tasks, int threads, void (*body)(const void*, Tasks&),
                 const void* closure) {
  if (threads <= 1 || pool->taken.exchange(true, std::memory_order_acquire)) {
    Tasks::Share everything{0, tasks};
    Tasks mine(&everything, 1, 0);
    return body(closure, mine);
  }
  threads = pool->grow_to(threads);
  Job job{body, closure, pool->shares.get(), pool->workers.data(), threads};
  for (int i = 0; i < threads; ++i) {
    job.shares[i].next.store(tasks * i / threads, std::memory_order_relaxed);
    job.shares[i].end = tasks * (i + 1) / threads;
  }
  if (const int core = current_core(); core != callers_core.load(std::memory_order_relaxed)) {
    callers_core.store(core, std::memory_order_relaxed);
  }
  // The last come first, so that a worker has its offer before another wakes it.
  for (int i = threads - 1; i > 0; --i) pool->workers[i - 1]->offer(&job);
  job.take_part(0);
  for (int i = 1; i < threads; ++i) pool->workers[i - 1]->withdraw_or_await();
  pool->taken.store(false, std::memory_order_release);
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace tenplug::cpu
