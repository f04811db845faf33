// Which core a thread runs on. Only Linux tells, or lets a thread choose.
#pragma once

#ifdef __linux__
#include <sched.h>
#endif

namespace tenplug::cpu {

inline constexpr int kUnknownCore = -1;

inline int current_core() {
#ifdef __linux__
  return sched_getcpu();
#else
  return kUnknownCore;
#endif
}

// Moves this thread to another of the cores that it may use, if there is one. It stays free to
// run on any of them.
inline void leave_core([[maybe_unused]] int core) {
#ifdef __linux__
  cpu_set_t allowed;
  if (core < 0 || core >= CPU_SETSIZE || sched_getaffinity(0, sizeof allowed, &allowed)) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (CPU_COUNT(&others) == 0 || sched_setaffinity(0, sizeof others, &others)) return;
  sched_setaffinity(0, sizeof allowed, &allowed);
#endif
}

}  // namespace tenplug::cpu
