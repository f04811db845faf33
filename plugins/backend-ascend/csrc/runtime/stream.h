// Streams and events, and the order between them. The GIL guards their state.
#pragma once

#include <map>
#include <vector>

#include "runtime/context.h"
#include "runtime/index_checks.h"

namespace tenplug::ascend {

class Device;
class Event;
class Stream;

// A point in the work of several streams: the last ticket of each that comes before it.
using Clock = std::map<Stream*, Ticket>;

// A stream is never destroyed, only reused, so a block of memory can point at those that it was on.
class Stream {
 public:
  Stream(Device& device, Context& context);
  Stream(const Stream&) = delete;

  Device& device;
  Context& context;
  const aclrtStream handle;
  IndexChecks index_checks;

  // Returns the ticket of work that is queued before the GIL is next released.
  Ticket issue() { return ++issued_; }

  // These two never wait.
  bool is_idle();
  bool has_finished(Ticket ticket) { return ticket <= finished_ || is_idle(); }

  // Returns whether work that is queued here now would start after that of `other` with `ticket`.
  bool follows(Stream& other, Ticket ticket);

  // Holds later work until `event` completes.
  void wait_for(const Event& event);

  // Has the next wait raise the errors of work that this stream follows without an event.
  void inherit_errors(Stream& other, Ticket ticket);

  // Waits without the GIL, then raises the errors of the work that it waited for.
  void synchronize();

 private:
  friend Event;

  Clock now();
  void reach(const Clock& clock);

  Ticket issued_ = 0;
  Ticket finished_ = 0;  // As far as is known.
  Clock awaited_;
};

class Event {
 public:
  explicit Event(Stream& stream, bool timing = false);
  Event(const Event&) = delete;
  ~Event() { stream_.context.destroy_event(handle_); }

  bool is_complete() const;

  // Waits without the GIL, then raises the errors of the work that it waited for.
  void synchronize() const;

  float milliseconds_since(const Event& start) const;

 private:
  friend Stream;

  Stream& stream_;
  const Clock clock_;
  const aclrtEvent handle_;
};

// The queued work on a block of memory. It outlasts the tensor, so whichever stream gets the block
// next waits for what it must, and freeing costs no call to CANN.
class Uses {
 public:
  // Notes work that is about to be queued, and holds it behind any that it would race with.
  void add(Stream& stream, Ticket ticket, bool writes);

  // Returns whether `stream` could write without waiting.
  bool are_behind(Stream& stream);

 private:
  struct Use {
    Stream* stream;
    Ticket last = 0;
    Ticket last_write = 0;
  };

  std::vector<Use> uses_;
};

}  // namespace tenplug::ascend
