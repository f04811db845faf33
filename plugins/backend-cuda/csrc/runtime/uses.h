// The queued work on a block of memory, which decides when the block can be given out again.
//
// A stream runs in order, so it may have a freed block back at once. Any other stream gets it only
// when that work is done. Freeing therefore costs no call to the driver.
#pragma once

#include <vector>

#include "runtime/stream.h"

namespace tenplug::cuda {

class Uses {
 public:
  // Call this before queueing work on the block, and `note` afterwards.
  void prepare(Stream& stream) {
    if (inherited_.stream && inherited_.stream != &stream) await_previous_owner(stream);
  }
  void note(Stream& stream, Ticket ticket);

  // Another library may use the block for as long as it lives: on a stream of ours, or on any.
  void lend(Stream* stream);

  // Holds `stream` until the work of all others on the block is done.
  void gather(Stream& stream);

  // The rest is for a block that has been freed. Its work on `except` does not count.
  bool are_done(Context& context, const Stream* except = nullptr);

  // Starts afresh for a new tensor, once `are_done` but for `stream`.
  void hand_over(Stream& stream);

 private:
  static constexpr Ticket kUntilFreed = ~Ticket{0};

  struct Use {
    Stream* stream = nullptr;
    Ticket ticket = 0;
  };

  void await_previous_owner(Stream& stream);

  std::vector<Use> latest_;  // For each stream.
  Use inherited_;            // From the tensor that had the block before.
  bool foreign_ = false;
};

}  // namespace tenplug::cuda
