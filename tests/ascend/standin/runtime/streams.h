// Streams. Queued work runs only when a wait needs it, so that a missing wait gives a wrong result.
#pragma once

#include <functional>
#include <memory>

#include "runtime/devices.h"

namespace cann {

struct Stream;

// The point of a stream that is reached once its first `position` tasks have run.
struct Mark {
  std::shared_ptr<Stream> stream;
  long position = 0;

  bool reached() const;
  void reach() const;
  Device& device() const;
};

// The end of what is queued on a stream of the current context. Null is its default stream.
Mark end_of(void* stream);

// A refusal that `work` throws becomes the device's fault, and later work is dropped.
void enqueue(void* stream, const char* function, std::function<void()> work);

// Waits as the host does, and fails if the device has a fault.
void wait_for(const Mark& mark);

// Says whether `mark` is reached. The work runs at the third query, so that polling ends.
bool poll(const Mark& mark, int& queries);

// Finishes a device's work and takes back its streams.
void drop_streams(Device& device);

}  // namespace cann
