// How a kernel reports a bad index. A device-side assert would ruin the context.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/driver.h"

namespace tenplug::cuda {

// Returns the number, never 0, by which a kernel names the op that an index came from.
int64_t origin_number(const std::string& origin);

// A record in host memory that kernels can write. It is never freed, and copies share it. A forked
// child does not inherit that memory, so it must have failed at a `Current` before it gets here.
class Fault {
 public:
  Fault();

  CUdeviceptr address() const { return address_; }
  bool pending() const { return record_->origin != 0; }

  // Throws std::out_of_range if a kernel has left a report, which is then forgotten.
  void raise();

 private:
  // The same as in kernels/indices.cuh.
  struct Record {
    int64_t origin, index, size;
  };

  volatile Record* record_;
  CUdeviceptr address_;
};

}  // namespace tenplug::cuda
