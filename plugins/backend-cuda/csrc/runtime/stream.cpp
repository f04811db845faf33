#include "runtime/stream.h"

#include <algorithm>

#include "tenplug/interpreter.h"

namespace tenplug::cuda {

Stream::Stream(Device& device, Context& context, CUstream handle, int priority, Fault fault)
    : device(device),
      context(context),
      handle(handle),
      priority(priority),
      fault(fault),
      staging(handle) {
  TENPLUG_CU(cuEventCreate, &marker_, CU_EVENT_DISABLE_TIMING);
}

bool Stream::has_finished(Ticket ticket) {
  if (ticket <= finished_) return true;
  const Current current(context);
  if (marked_ > finished_) {
    if (!is_ready(driver.cuEventQuery(marker_), "cuEventQuery")) return false;
    finished_ = marked_;
  }
  if (ticket <= finished_ || is_idle()) return true;
  TENPLUG_CU(cuEventRecord, marker_, handle);
  marked_ = issued_;
  return false;
}

bool Stream::is_idle() {
  const Current current(context);
  if (!is_ready(driver.cuStreamQuery(handle), "cuStreamQuery")) return false;
  finished_ = issued_;
  return true;
}

void Stream::wait_for(const Event& event) {
  const Current current(context);
  TENPLUG_CU(cuStreamWaitEvent, handle, event.handle(), CU_EVENT_WAIT_DEFAULT);
  const auto follow = [this](Stream* other) {
    if (other != this && std::ranges::count(upstream_, other) == 0) upstream_.push_back(other);
  };
  follow(&event.stream());
  std::ranges::for_each(event.stream().upstream_, follow);
}

void Stream::wait_for(Stream& other) { wait_for(Event(other)); }

void Stream::synchronize() {
  const Current current(context);
  const Ticket last = issued_;
  const size_t followed = upstream_.size();
  without_gil([&] { TENPLUG_CU(cuStreamSynchronize, handle); });
  note_finished(last);
  raise_errors();
  if (issued_ == last && upstream_.size() == followed) upstream_.clear();
}

Stream& Stream::recorder() {
  if (!recorder_) {
    CUstream created;
    TENPLUG_CU(cuStreamCreateWithPriority, &created, CU_STREAM_NON_BLOCKING, priority);
    recorder_ = std::make_unique<Stream>(device, context, created, priority, fault);
  }
  return *recorder_;
}

void Stream::raise_errors() {
  context.raise_postponed();
  for (Stream* other : upstream_) other->fault.raise();
  fault.raise();
}

Event::Event(Stream& stream, bool timing, bool blocking)
    : stream_(stream), ticket_(stream.issued_) {
  const Current current(stream.context);
  unsigned flags = timing ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING;
  if (blocking) flags |= CU_EVENT_BLOCKING_SYNC;
  TENPLUG_CU(cuEventCreate, &handle_, flags);
  const CUresult recorded = driver.cuEventRecord(handle_, stream.handle);
  if (recorded == CUDA_SUCCESS) return;
  stream.context.clean_up([&] { TENPLUG_CU(cuEventDestroy, handle_); });
  fail(recorded, "cuEventRecord");
}

Event::~Event() {
  stream_.context.clean_up([&] { TENPLUG_CU(cuEventDestroy, handle_); });
}

bool Event::is_complete() const {
  const Current current(stream_.context);
  if (!is_ready(driver.cuEventQuery(handle_), "cuEventQuery")) return false;
  stream_.note_finished(ticket_);
  return true;
}

void Event::synchronize() const {
  const Current current(stream_.context);
  without_gil([&] { TENPLUG_CU(cuEventSynchronize, handle_); });
  stream_.note_finished(ticket_);
  stream_.raise_errors();
}

float Event::milliseconds_since(const Event& start) const {
  const Current current(stream_.context);
  float elapsed;
  TENPLUG_CU(cuEventElapsedTime, &elapsed, start.handle_, handle_);
  return elapsed;
}

}  // namespace tenplug::cuda
