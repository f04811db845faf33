// How a bad index becomes an IndexError without a wait.
//
// In CANN's kernels it would be a fault of the device, or go unnoticed. So a launch clamps its
// indices, and sends the smallest and the largest to the host, which looks once they have arrived.
#pragma once

#include <cstdint>
#include <deque>
#include <string>

#include "runtime/context.h"

namespace tenplug::ascend {

// Numbers the work of one stream, from 1, in the order of its queue.
using Ticket = uint64_t;

struct IndexRange {
  std::string origin;
  int64_t least;
  int64_t size;
};

class IndexChecks {
 public:
  IndexChecks(Context& context, aclrtStream stream) : context_(context), stream_(stream) {}

  // Queues the check of the int64 at `index`, on the device.
  void add(Ticket ticket, const IndexRange& range, const void* index);

  // Looks at the checks up to `finished`. Throws std::out_of_range for the first that has failed,
  // and forgets the others.
  void raise(Ticket finished);

  bool empty() const { return waiting_.empty() && error_.empty(); }

 private:
  static constexpr size_t kSlots = 4096;

  struct alignas(64) Slot {  // As CANN wants both ends of a copy to be.
    int64_t index;
  };

  struct Check {
    Ticket ticket;
    IndexRange range;
    const Slot* slot;
  };

  void look(Ticket finished);

  Context& context_;
  const aclrtStream stream_;
  Slot* ring_ = nullptr;
  size_t added_ = 0;
  std::deque<Check> waiting_;
  std::string error_;
};

}  // namespace tenplug::ascend
