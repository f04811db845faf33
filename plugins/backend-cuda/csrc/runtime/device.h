// An open device: its context, its streams and its memory. It lives until the process ends.
#pragma once

#include <deque>
#include <vector>

#include "runtime/context.h"
#include "runtime/stream.h"
#include "runtime/uses.h"
#include "tenplug/caching_allocator.h"

namespace tenplug::cuda {

struct DeviceMemory {
  using Notes = Uses;

  Context& context;

  void* acquire(size_t bytes);
  void release(void* data, size_t bytes);
  void guard(void*, size_t, size_t) {}
};

using Allocator = CachingAllocator<DeviceMemory>;
using Block = Allocator::Block;

class Device {
 public:
  // Returns the device with this index, which is opened if need be.
  static Device& open(int index);

  const int index;
  Context context;
  Allocator allocator;

  // The legacy default stream, which is also that of PyTorch and CuPy.
  Stream& default_stream() { return streams_.front(); }

  // Returns a stream that does not wait for the default one, until it is given back.
  Stream& take_stream(int priority);
  void give_back(Stream& stream) { spare_.push_back(&stream); }

  // Returns null for a stream that is not ours.
  Stream* find_stream(CUstream handle);

  Block* allocate(Stream& stream, size_t bytes);

  // Runs `work`, in which the driver or a library allocates for itself. If that fails for want of
  // memory, it runs again with the cache emptied.
  template <class Work>
  auto with_room(const Work& work) {
    try {
      return work();
    } catch (const NoRoom&) {
    } catch (const std::runtime_error&) {
      if (!is_nearly_full()) throw;  // The libraries report a full device under many names.
    }
    allocator.empty_cache();
    return work();
  }

 private:
  explicit Device(int index);

  bool is_nearly_full();

  std::deque<Stream> streams_;
  std::vector<Stream*> spare_;
};

}  // namespace tenplug::cuda
