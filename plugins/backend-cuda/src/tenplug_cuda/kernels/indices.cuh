// Checking the indices that a tensor holds.
#pragma once

#include "types.cuh"

namespace tenplug {

// The same as in csrc/runtime/fault.h. It lies in the host's memory.
struct Fault {
  int64 origin, index, size;
};

struct IndexRule {
  int64 size;
  int64 wrap;
  int64 origin;
  volatile Fault* fault;

  // Returns the position that `index` stands for, or -1 after reporting it.
  int64 resolve(int64 index) const {
    const int64 position = wrap && index < 0 ? index + size : index;
    if (position >= 0 && position < size) return position;
    // Threads that race here belong to one kernel, and any of their indices will do.
    if (fault->origin == 0) {
      fault->index = index;
      fault->size = size;
      __threadfence_system();
      fault->origin = origin;
    }
    return -1;
  }
};

}  // namespace tenplug
