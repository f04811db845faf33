#include "runtime/pool.h"

#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "runtime/threads.h"

namespace tenplug::cpu {
namespace {

// Long enough to span the interpreter's work between two ops of a training step, so that no op
// waits for the system to wake a thread.
constexpr std::chrono::microseconds kSpinTime{400};
constexpr int kSpinsPerClockRead = 128;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Returns whether `ready` came true within kSpinTime.
template <class Ready>
bool spin_until(const Ready& ready) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < kSpinsPerClockRead; ++i) {
      if (ready()) return true;
      relax();
    }
    // The thread that we wait for may be waiting for this very core.
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

struct Job {
  void (*body)(const void*, Tasks&);
  const void* closure;
  Tasks::Share* shares;
  int threads;
  std::atomic<bool> failed = false;
  std::exception_ptr error = nullptr;

  void take_part(int thread) {
    Tasks tasks(shares, threads, thread);
    try {
      body(closure, tasks);
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

// A job is only offered: if the worker has not accepted by the time the caller has done every task
// itself, the offer is withdrawn, so a worker that is asleep or descheduled delays nobody.
class alignas(64) Worker {
 public:
  void offer(Job* job) {
    job_ = job;
    enter(kOffered);
  }

  void withdraw_or_await() {
    State offered = kOffered;
    if (!state_.compare_exchange_strong(offered, kIdle)) await(kIdle);
  }

  [[noreturn]] void serve(int thread) {
    for (;;) {
      if (!spin_until([&] { return state_ == kOffered; })) sleep_once_unless(kOffered);
      State offered = kOffered;
      if (!state_.compare_exchange_strong(offered, kWorking)) continue;
      job_->take_part(thread);
      enter(kIdle);
    }
  }

 private:
  enum State { kIdle, kOffered, kWorking };

  void enter(State state) {
    state_ = state;
    if (sleepers_ == 0) return;
    std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

  void await(State state) {
    if (spin_until([&] { return state_ == state; })) return;
    while (state_ != state) sleep_once_unless(state);
  }

  // Returns after any wake-up, so that a worker that woke too late for one offer is spinning when
  // the next one comes.
  void sleep_once_unless(State state) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    if (state_ != state) changed_.wait(lock);
    --sleepers_;
  }

  std::atomic<State> state_ = kIdle;
  std::atomic<int> sleepers_ = 0;
  Job* job_ = nullptr;
  std::mutex mutex_;
  std::condition_variable changed_;
};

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

void forget_workers() { pool = new Pool; }

void run_on_pool(int64_t tasks, int threads, void (*body)(const void*, Tasks&),
                 const void* closure) {
  if (threads <= 1 || pool->taken.exchange(true, std::memory_order_acquire)) {
    Tasks::Share everything{0, tasks};
    Tasks mine(&everything, 1, 0);
    return body(closure, mine);
  }
  threads = pool->grow_to(threads);
  Job job{body, closure, pool->shares.get(), threads};
  for (int i = 0; i < threads; ++i) {
    job.shares[i].next.store(tasks * i / threads, std::memory_order_relaxed);
    job.shares[i].end = tasks * (i + 1) / threads;
  }
  for (int i = 1; i < threads; ++i) pool->workers[i - 1]->offer(&job);
  job.take_part(0);
  for (int i = 1; i < threads; ++i) pool->workers[i - 1]->withdraw_or_await();
  pool->taken.store(false, std::memory_order_release);
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace tenplug::cpu
