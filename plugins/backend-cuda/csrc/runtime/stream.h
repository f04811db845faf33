// Streams and events. But for `staging`, the GIL guards all their state.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/context.h"
#include "runtime/fault.h"
#include "runtime/staging.h"

namespace tenplug::cuda {

class Device;
class Event;

// Numbers the work of one stream, from 1, in the order of its queue.
using Ticket = uint64_t;

// A stream is never destroyed, only reused, so a block of memory can point at those that it was on.
class Stream {
 public:
  // The context must be current.
  Stream(Device& device, Context& context, CUstream handle, int priority, Fault fault = {});

  Device& device;
  Context& context;
  const CUstream handle;
  const int priority;
  Fault fault;
  Staging staging;

  // Returns the ticket of the work that has just been queued.
  Ticket issue() { return ++issued_; }

  // These two never wait.
  bool has_finished(Ticket ticket);
  bool is_idle();

  // Holds later work until `event` completes, or until what `other` has queued is done.
  void wait_for(const Event& event);
  void wait_for(Stream& other);

  // Waits without the GIL, then raises the errors of the work that it waited for.
  void synchronize();

  // Returns the stream that graphs for this one are recorded on, which the legacy stream cannot be.
  // The two share their fault record. The context must be current.
  Stream& recorder();

 private:
  friend Event;

  void note_finished(Ticket ticket) { finished_ = ticket > finished_ ? ticket : finished_; }
  void raise_errors();

  Ticket issued_ = 0;
  Ticket finished_ = 0;  // As far as is known.

  // One event tracks progress, and only once somebody asks: a launch records none.
  CUevent marker_ = nullptr;
  Ticket marked_ = 0;

  // The streams that this one has waited for, whose errors it therefore reports.
  std::vector<Stream*> upstream_;

  std::unique_ptr<Stream> recorder_;
};

// A point in a stream.
class Event {
 public:
  explicit Event(Stream& stream, bool timing = false, bool blocking = false);
  Event(const Event&) = delete;
  ~Event();

  Stream& stream() const { return stream_; }
  CUevent handle() const { return handle_; }

  bool is_complete() const;

  // Waits without the GIL, then raises the errors of the work that it waited for.
  void synchronize() const;

  float milliseconds_since(const Event& start) const;

 private:
  Stream& stream_;
  const Ticket ticket_;
  CUevent handle_ = nullptr;
};

}  // namespace tenplug::cuda
