// Which core a thread runs on, and whether it runs. Only Linux tells, or lets a program choose.
#pragma once

#include <cstdint>
#include <mutex>

#ifdef __linux__
#include <pthread.h>
#include <sched.h>
#include <time.h>
#endif

namespace tenplug::cpu {

inline constexpr int kUnknownCore = -1;

#ifdef __linux__

inline int current_core() { return sched_getcpu(); }

// A thread that never ends. No move pins it: it stays free to run on any of its cores.
class Placement {
 public:
  void follow_this_thread() { thread_ = pthread_self(); }

  // Nanoseconds that it has spent on a core, or -1 if that is unknown.
  int64_t time_run() const {
    clockid_t clock;
    timespec time;
    if (pthread_getcpuclockid(thread_, &clock) || clock_gettime(clock, &time)) return -1;
    return time.tv_sec * int64_t{1'000'000'000} + time.tv_nsec;
  }

  void move_to(int core) { move(core, /*onto=*/true); }
  void move_off(int core) { move(core, /*onto=*/false); }

 private:
  void move(int core, bool onto) {
    // A second move would take the narrow mask of the first for the thread's own.
    const std::unique_lock alone(moving_, std::try_to_lock);
    if (!alone || core < 0 || core >= CPU_SETSIZE) return;
    cpu_set_t allowed, wanted;
    if (pthread_getaffinity_np(thread_, sizeof allowed, &allowed)) return;
    if (!CPU_ISSET(core, &allowed) || CPU_COUNT(&allowed) == 1) return;
    CPU_ZERO(&wanted);
    CPU_SET(core, &wanted);
    if (!onto) CPU_XOR(&wanted, &wanted, &allowed);
    if (pthread_setaffinity_np(thread_, sizeof wanted, &wanted)) return;
    pthread_setaffinity_np(thread_, sizeof allowed, &allowed);
  }

  pthread_t thread_ = {};
  std::mutex moving_;
};

#else

inline int current_core() { return kUnknownCore; }

class Placement {
 public:
  void follow_this_thread() {}
  int64_t time_run() const { return -1; }
  void move_to(int) {}
  void move_off(int) {}
};

#endif

}  // namespace tenplug::cpu
