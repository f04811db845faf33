#include "runtime/staging.h"

#include <algorithm>
#include <cstring>

namespace tenplug::cuda {

Staging::Piece Staging::take(size_t bytes) {
  bytes = std::min(bytes, kSegmentBytes);
  if (used_ + bytes > kSegmentBytes) {
    const size_t next = (segment_ + 1) % ring_.size();
    auto& [memory, last_copy] = ring_[next];
    if (!last_copy) TENPLUG_CU(cuEventCreate, &last_copy, CU_EVENT_DISABLE_TIMING);
    if (!memory) TENPLUG_CU(cuMemHostAlloc, reinterpret_cast<void**>(&memory), kSegmentBytes, 0);
    TENPLUG_CU(cuEventSynchronize, last_copy);
    segment_ = next;
    used_ = 0;
  }
  const Piece piece = {{ring_[segment_].memory + used_, bytes}, ring_[segment_].last_copy};
  used_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
  return piece;
}

void Staging::upload(std::span<const char> from, CUdeviceptr to) {
  const std::lock_guard lock(mutex_);
  for (size_t done = 0; done < from.size();) {
    const auto [bytes, copied] = take(from.size() - done);
    std::memcpy(bytes.data(), &from[done], bytes.size());
    TENPLUG_CU(cuMemcpyHtoDAsync, to + done, bytes.data(), bytes.size(), stream_);
    TENPLUG_CU(cuEventRecord, copied, stream_);
    done += bytes.size();
  }
}

void Staging::download(CUdeviceptr from, std::span<char> to) {
  const std::lock_guard lock(mutex_);
  Piece arriving;
  for (size_t asked = 0, done = 0; done < to.size();) {
    Piece next;
    if (asked < to.size()) {
      next = take(to.size() - asked);
      TENPLUG_CU(cuMemcpyDtoHAsync, next.bytes.data(), from + asked, next.bytes.size(), stream_);
      TENPLUG_CU(cuEventRecord, next.copied, stream_);
      asked += next.bytes.size();
    }
    if (arriving.copied) {
      TENPLUG_CU(cuEventSynchronize, arriving.copied);
      std::memcpy(&to[done], arriving.bytes.data(), arriving.bytes.size());
      done += arriving.bytes.size();
    }
    arriving = next;
  }
}

}  // namespace tenplug::cuda
