// An event stands for the point in a stream at which it was last recorded.
#include <chrono>

#include "streams.h"

namespace standin {
namespace {

using Clock = std::chrono::steady_clock;

struct Event {
  Context* context;
  unsigned flags;
  Point point = {};
  std::shared_ptr<Clock::time_point> time = nullptr;
};

auto& event_handles() {
  static auto& handles = *new Handles<CUevent, Event>("events");
  return handles;
}

const Event& timed_event(CUevent handle) {
  const Event& event = *event_handles().at(handle);
  require(!(event.flags & CU_EVENT_DISABLE_TIMING), CUDA_ERROR_INVALID_HANDLE,
          "the event was created with CU_EVENT_DISABLE_TIMING");
  require(event.time != nullptr, CUDA_ERROR_INVALID_HANDLE, "the event was never recorded");
  return event;
}

}  // namespace

void destroy_events(Context& context) {
  event_handles().remove_if([&](const Event& event) { return event.context == &context; });
}

extern "C" CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return call(__func__, [&] {
    require(!(flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)),
            CUDA_ERROR_INVALID_VALUE, "unknown flags");
    CUevent& result = out(handle);
    result = event_handles().add(std::make_shared<Event>(Event{&current(), flags}));
  });
}

extern "C" CUresult cuEventDestroy(CUevent handle) {
  return call(__func__, [&] {
    current();
    event_handles().at(handle);
    event_handles().remove(handle);
  });
}

extern "C" CUresult cuEventRecord(CUevent handle, CUstream stream) {
  return call(__func__, [&] {
    Event& event = *event_handles().at(handle);
    require(event.context == &own_stream(stream).context, CUDA_ERROR_INVALID_HANDLE,
            "the event and the stream are of different contexts");
    const auto time = event.time = std::make_shared<Clock::time_point>();
    event.point = submit(stream, "an event", [time] { *time = Clock::now(); });
  });
}

extern "C" CUresult cuStreamWaitEvent(CUstream stream, CUevent handle, unsigned flags) {
  return call(__func__, [&] {
    require(flags == CU_EVENT_WAIT_DEFAULT, CUDA_ERROR_INVALID_VALUE, "unknown flags");
    const Point point = event_handles().at(handle)->point;
    submit(stream, "a wait", nullptr, point.reached() ? std::vector<Point>{} : std::vector{point});
  });
}

extern "C" CUresult cuEventQuery(CUevent handle) {
  return call(__func__, [&] { query(event_handles().at(handle)->point); });
}

extern "C" CUresult cuEventSynchronize(CUevent handle) {
  return call(__func__, [&] {
    current();
    wait_for(event_handles().at(handle)->point);
  });
}

extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent first, CUevent second) {
  return call(__func__, [&] {
    current();
    const Event &start = timed_event(first), &end = timed_event(second);
    require(start.context == end.context, CUDA_ERROR_INVALID_HANDLE,
            "the events are of different contexts");
    if (!start.point.reached() || !end.point.reached()) throw Refusal{CUDA_ERROR_NOT_READY};
    out(milliseconds) = std::chrono::duration<float, std::milli>(*end.time - *start.time).count();
  });
}

}  // namespace standin
