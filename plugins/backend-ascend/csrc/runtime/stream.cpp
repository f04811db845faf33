#include "runtime/stream.h"

#include <algorithm>

namespace tenplug::ascend {
namespace {

void advance(Ticket& ticket, Ticket to) { ticket = std::max(ticket, to); }

}  // namespace

Stream::Stream(Device& device, Context& context)
    : device(device),
      context(context),
      handle(context.create_stream()),
      index_checks(context, handle) {}

bool Stream::is_idle() {
  context.bind();
  aclrtStreamStatus status;
  TENPLUG_ACL(aclrtStreamQuery, handle, &status);
  if (status != ACL_STREAM_STATUS_COMPLETE) return false;
  for (const auto& [stream, ticket] : now()) advance(stream->finished_, ticket);
  return true;
}

bool Stream::follows(Stream& other, Ticket ticket) {
  if (&other == this) return true;
  const auto awaited = awaited_.find(&other);
  return (awaited != awaited_.end() && ticket <= awaited->second) || other.has_finished(ticket);
}

void Stream::wait_for(const Event& event) {
  // Events order only the streams of one device.
  if (&event.stream_.device != &device) return event.synchronize();
  context.bind();
  TENPLUG_ACL(aclrtStreamWaitEvent, handle, event.handle_);
  for (const auto& [other, ticket] : event.clock_) advance(awaited_[other], ticket);
}

void Stream::inherit_errors(Stream& other, Ticket ticket) {
  if (&other == this) return;
  advance(awaited_[&other], ticket);
  for (const auto& [earlier, awaited] : other.awaited_) {
    advance(awaited_[earlier], std::min(awaited, earlier->finished_));
  }
}

void Stream::synchronize() {
  const Clock clock = now();
  context.wait([&] { TENPLUG_ACL(aclrtSynchronizeStream, handle); });
  reach(clock);
}

Clock Stream::now() {
  Clock clock = awaited_;
  clock[this] = issued_;
  return clock;
}

void Stream::reach(const Clock& clock) {
  for (const auto& [stream, ticket] : clock) advance(stream->finished_, ticket);
  context.raise_postponed();
  for (const auto& [stream, ticket] : clock) stream->index_checks.raise(ticket);
}

Event::Event(Stream& stream, bool timing)
    : stream_(stream), clock_(stream.now()), handle_(stream.context.create_event(timing)) {
  try {
    TENPLUG_ACL(aclrtRecordEvent, handle_, stream.handle);
  } catch (...) {
    stream.context.destroy_event(handle_);
    throw;
  }
}

bool Event::is_complete() const {
  stream_.context.bind();
  aclrtEventRecordedStatus status;
  TENPLUG_ACL(aclrtQueryEventStatus, handle_, &status);
  return status == ACL_EVENT_RECORDED_STATUS_COMPLETE;
}

void Event::synchronize() const {
  stream_.context.wait([&] { TENPLUG_ACL(aclrtSynchronizeEvent, handle_); });
  stream_.reach(clock_);
}

float Event::milliseconds_since(const Event& start) const {
  if (&start.stream_ != &stream_) {
    throw std::invalid_argument("elapsed_time: on ascend, both events must be of one stream.");
  }
  stream_.context.bind();
  float elapsed;
  TENPLUG_ACL(aclrtEventElapsedTime, &elapsed, start.handle_, handle_);
  return elapsed;
}

void Uses::add(Stream& stream, Ticket ticket, bool writes) {
  for (const Use& use : uses_) {
    if (!stream.follows(*use.stream, writes ? use.last : use.last_write)) {
      stream.wait_for(Event(*use.stream));
    } else if (!writes && use.last_write) {
      stream.inherit_errors(*use.stream, use.last_write);
    }
  }
  if (writes) uses_.clear();  // Whatever follows this write follows those too.
  auto own = std::ranges::find(uses_, &stream, &Use::stream);
  if (own == uses_.end()) own = uses_.insert(own, {&stream});
  own->last = ticket;
  if (writes) own->last_write = ticket;
}

bool Uses::are_behind(Stream& stream) {
  return std::ranges::all_of(uses_,
                             [&](const Use& use) { return stream.follows(*use.stream, use.last); });
}

}  // namespace tenplug::ascend
