#include "runtime/uses.h"

#include <algorithm>

namespace tenplug::cuda {

void Uses::note(Stream& stream, Ticket ticket) {
  const auto use = std::ranges::find(latest_, &stream, &Use::stream);
  if (use == latest_.end()) return latest_.push_back({&stream, ticket});
  use->ticket = std::max(use->ticket, ticket);
}

void Uses::lend(Stream* stream) {
  if (stream) return note(*stream, kUntilFreed);
  foreign_ = true;
}

void Uses::gather(Stream& stream) {
  for (const auto& [other, ticket] : latest_) {
    if (other == &stream) continue;
    if (ticket == kUntilFreed || !other->has_finished(ticket) || other->fault.pending()) {
      stream.wait_for(*other);
    }
  }
}

bool Uses::are_done(Context& context, const Stream* except) {
  if (foreign_) {
    // That stream may have been destroyed since, so no event can be recorded on it.
    const Current current(context);
    TENPLUG_CU(cuCtxSynchronize);
    foreign_ = false;
  }
  return std::ranges::all_of(latest_, [&](Use& use) {
    if (use.ticket == kUntilFreed) use.ticket = use.stream->issue();
    return use.stream == except || use.stream->has_finished(use.ticket);
  });
}

void Uses::hand_over(Stream& stream) {
  std::erase_if(latest_, [&](const Use& use) { return use.stream != &stream; });
  inherited_ = latest_.empty() ? Use{} : latest_.front();
}

// The user cannot know that a fresh tensor has a past, and so cannot be asked to wait for it.
void Uses::await_previous_owner(Stream& stream) {
  if (inherited_.stream->has_finished(inherited_.ticket)) {
    inherited_ = {};
  } else {
    stream.wait_for(*inherited_.stream);
  }
}

}  // namespace tenplug::cuda
