#include "runtime/index_checks.h"

#include <limits>
#include <utility>

namespace tenplug::ascend {

void IndexChecks::add(Ticket ticket, const IndexRange& range, const void* index) {
  if (!ring_) ring_ = reinterpret_cast<Slot*>(context_.allocate_pinned(kSlots * sizeof(Slot)));
  if (waiting_.size() == kSlots) {
    TENPLUG_ACL(aclrtSynchronizeStream, stream_);
    look(std::numeric_limits<Ticket>::max());
  }
  Slot* slot = &ring_[added_ % kSlots];
  TENPLUG_ACL(aclrtMemcpyAsync, slot, sizeof(Slot), index, sizeof(int64_t),
              ACL_MEMCPY_DEVICE_TO_HOST, stream_);
  waiting_.push_back({ticket, range, slot});
  ++added_;
}

void IndexChecks::look(Ticket finished) {
  for (; !waiting_.empty() && waiting_.front().ticket <= finished; waiting_.pop_front()) {
    const auto& [ticket, range, slot] = waiting_.front();
    if (!error_.empty() || (range.least <= slot->index && slot->index < range.size)) continue;
    error_ = range.origin + ": index " + std::to_string(slot->index) +
             " is out of range for size " + std::to_string(range.size) + ".";
  }
}

void IndexChecks::raise(Ticket finished) {
  look(finished);
  if (!error_.empty()) throw std::out_of_range(std::exchange(error_, {}));
}

}  // namespace tenplug::ascend
