#include "runtime/device.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <map>

namespace tenplug::ascend {

Device& Device::open(int index) {
  static auto& opened = *new std::map<int, Device*>;
  Device*& device = opened[index];
  if (!device) device = new Device(index);
  return *device;
}

// Giving memory back stalls the device, so the cache has no limit but the device's own.
Device::Device(int index)
    : context(index), allocator({context}, std::numeric_limits<size_t>::max()) {}

Stream& Device::take_stream() {
  const auto spare = std::ranges::find_if(
      spare_, [](Stream* stream) { return stream->index_checks.empty() && stream->is_idle(); });
  if (spare == spare_.end()) {
    return *making_room([&] { return &streams_.emplace_back(*this, context); });
  }
  Stream& stream = **spare;
  spare_.erase(spare);
  return stream;
}

Block* Device::allocate(Stream& stream, size_t bytes) {
  return allocator.allocate(bytes, [&](Block& cached) { return cached.notes.are_behind(stream); });
}

// A piece of pinned memory that no queued copy uses, for the length of a scope.
class Device::Lease {
 public:
  explicit Lease(Device& device) : device_(device) {
    auto& pieces = device.pieces_;
    device.context.bind();
    const bool ready = !pieces.empty() && is_ready(pieces.front());
    if (!ready && pieces.size() < kMostPieces) {
      piece_ = {device.making_room([&] { return device.context.allocate_pinned(kPieceBytes); }),
                device.making_room([&] { return device.context.create_event(false); })};
      return;
    }
    piece_ = pieces.front();
    pieces.pop_front();
    if (!ready) wait();
  }
  Lease(const Lease&) = delete;
  ~Lease() { device_.pieces_.push_back(piece_); }

  char* data() const { return piece_.data; }

  void copy(Stream& stream, void* to, const void* from, size_t bytes, aclrtMemcpyKind kind) {
    TENPLUG_ACL(aclrtMemcpyAsync, to, bytes, from, bytes, kind, stream.handle);
    TENPLUG_ACL(aclrtRecordEvent, piece_.last_copy, stream.handle);
  }

  void wait() {
    device_.context.wait([&] { TENPLUG_ACL(aclrtSynchronizeEvent, piece_.last_copy); });
  }

 private:
  static bool is_ready(const Piece& piece) {
    aclrtEventRecordedStatus status;
    TENPLUG_ACL(aclrtQueryEventStatus, piece.last_copy, &status);
    return status == ACL_EVENT_RECORDED_STATUS_COMPLETE;
  }

  Device& device_;
  Piece piece_;
};

void Device::upload(Stream& stream, std::span<const char> from, Block& block, char* to) {
  for (size_t done = 0; done < from.size(); done += kPieceBytes) {
    const size_t bytes = std::min(kPieceBytes, from.size() - done);
    Lease piece(*this);
    std::memcpy(piece.data(), &from[done], bytes);
    block.notes.add(stream, stream.issue(), /*writes=*/true);
    piece.copy(stream, to + done, piece.data(), bytes, ACL_MEMCPY_HOST_TO_DEVICE);
  }
}

void Device::download(Stream& stream, Block& block, const char* from, std::span<char> to) {
  for (size_t done = 0; done < to.size(); done += kPieceBytes) {
    const size_t bytes = std::min(kPieceBytes, to.size() - done);
    Lease piece(*this);
    block.notes.add(stream, stream.issue(), /*writes=*/false);
    piece.copy(stream, piece.data(), from + done, bytes, ACL_MEMCPY_DEVICE_TO_HOST);
    stream.synchronize();
    std::memcpy(&to[done], piece.data(), bytes);
  }
  if (to.empty()) stream.synchronize();
}

}  // namespace tenplug::ascend
