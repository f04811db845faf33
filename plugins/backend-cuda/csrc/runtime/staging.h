// Transfers through a ring of pinned memory, so that an upload need not wait for its stream, and
// the host's copy of one piece overlaps the device's copy of another.
#pragma once

#include <array>
#include <mutex>
#include <span>

#include "runtime/driver.h"

namespace tenplug::cuda {

// Thread-safe, so that transfers can run without the GIL. The stream's context must be current.
class Staging {
 public:
  explicit Staging(CUstream stream) : stream_(stream) {}

  // Returns once `from` may change.
  void upload(std::span<const char> from, CUdeviceptr to);

  // Returns once `to` is filled.
  void download(CUdeviceptr from, std::span<char> to);

 private:
  static constexpr size_t kSegmentBytes = size_t{4} << 20;
  static constexpr size_t kAlignment = 256;

  // Allocated when the ring first reaches it.
  struct Segment {
    char* memory = nullptr;
    CUevent last_copy = nullptr;
  };

  struct Piece {
    std::span<char> bytes;
    CUevent copied = nullptr;  // To be recorded after the device's copy.
  };

  // Returns memory that no queued copy uses: `bytes` of it, or a whole segment if that is less.
  Piece take(size_t bytes);

  const CUstream stream_;
  std::mutex mutex_;
  std::array<Segment, 4> ring_;
  size_t segment_ = 0;
  size_t used_ = kSegmentBytes;
};

}  // namespace tenplug::cuda
