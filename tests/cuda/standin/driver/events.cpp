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
  // The capture that it was last recorded in. Such an event stands for no point in any stream.
  std::shared_ptr<Capture> capture = nullptr;
};

auto& event_handles() {
  static auto& handles = *new Handles<CUevent, Event>("events");
  return handles;
}

const Event& uncaptured_event(CUevent handle) {
  const Event& event = *event_handles().at(handle);
  if (event.capture) {
    event.capture->invalidate(CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture");
  }
  return event;
}

const Event& timed_event(CUevent handle) {
  const Event& event = uncaptured_event(handle);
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
    event.capture = own_stream(stream).capture;
  });
}

extern "C" CUresult cuStreamWaitEvent(CUstream stream, CUevent handle, unsigned flags) {
  return call(__func__, [&] {
    require(flags == CU_EVENT_WAIT_DEFAULT, CUDA_ERROR_INVALID_VALUE, "unknown flags");
    const Event& event = *event_handles().at(handle);
    const std::shared_ptr<Capture> capture = own_stream(stream).capture;
    if (event.capture && event.capture != capture) {
      event.capture->invalidate(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                "a capture that spreads to another stream is not emulated");
    }
    if (capture && !event.capture && event.time) {
      capture->invalidate(CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                          "a capturing stream cannot wait for work outside its capture");
    }
    const Point point = event.point;
    submit(stream, "a wait", nullptr, point.reached() ? std::vector<Point>{} : std::vector{point});
  });
}

extern "C" CUresult cuEventQuery(CUevent handle) {
  return call(__func__, [&] { query(uncaptured_event(handle).point); });
}

extern "C" CUresult cuEventSynchronize(CUevent handle) {
  return call(__func__, [&] {
    current();
    wait_for(uncaptured_event(handle).point);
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
