// An open device: its context, its streams and its memory. It lives until the process ends.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "runtime/context.h"
#include "runtime/stream.h"
#include "tenplug/caching_allocator.h"

namespace tenplug::ascend {

// Kernels may touch 32 bytes past the end of a tensor, rounded up to 32. aclrtMalloc adds that much
// and aligns to 64, and a block is always one whole allocation of its.
struct DeviceMemory {
  using Notes = Uses;

  Context& context;

  void* acquire(size_t bytes) { return context.allocate(bytes); }
  void release(void* data, size_t) { context.free(data); }
  void guard(void*, size_t, size_t) {}
};

using Allocator = CachingAllocator<DeviceMemory>;
using Block = Allocator::Block;

class Device {
 public:
  // Returns the device with this index, which is opened if need be.
  static Device& open(int index);

  Context context;
  Allocator allocator;

  // Runs `work`, which must bear repeating. If there is no room, frees the garbage and the cache,
  // which CANN cannot do for the memory that it takes by itself, and runs it once more.
  template <class Work>
  decltype(auto) making_room(const Work& work) {
    try {
      return work();
    } catch (const std::bad_alloc&) {
    }
    PyGC_Collect();
    allocator.empty_cache();
    return work();
  }

  Stream& take_stream();
  void give_back(Stream& stream) { spare_.push_back(&stream); }

  Block* allocate(Stream& stream, size_t bytes);

  // Returns once `from` may change. `to` points into `block`.
  void upload(Stream& stream, std::span<const char> from, Block& block, char* to);

  // Returns once `to` is filled. `from` points into `block`.
  void download(Stream& stream, Block& block, const char* from, std::span<char> to);

 private:
  // Transfers go through pieces of pinned memory, so that an upload need not wait for its stream.
  struct Piece {
    char* data;
    aclrtEvent last_copy;
  };
  class Lease;

  static constexpr size_t kPieceBytes = size_t{2} << 20;
  static constexpr size_t kMostPieces = 16;

  explicit Device(int index);

  std::deque<Stream> streams_;
  std::vector<Stream*> spare_;
  std::deque<Piece> pieces_;  // Those that no transfer holds, the least recently used first.
};

}  // namespace tenplug::ascend
