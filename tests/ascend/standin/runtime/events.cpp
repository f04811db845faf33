// Events, as aclrtCreateEventExWithFlag makes them.
#include <chrono>
#include <map>

#include "runtime/calls.h"
#include "runtime/streams.h"

namespace cann {
namespace {

using Clock = std::chrono::steady_clock;

constexpr uint32_t kForWaits = 0x1, kForProgress = 0x2, kForTiming = 0x8;

struct Event {
  const Device* device;
  void* context;
  uint32_t flags;
  Mark mark = {};
  std::shared_ptr<Clock::time_point> time = {};
  int queries = 0;
};

using Events = std::map<void*, Event>;

Event& event_at(void* handle) {
  current();
  const auto found = forever<Events>().find(handle);
  REQUIRE(found != forever<Events>().end(), kInvalidParam, "%p is not a live event", handle);
  Event& event = found->second;
  REQUIRE(event.context == event.device->context, kNoContext, "the event's device was reset");
  return event;
}

Event& local_event_at(void* handle) {
  Event& event = event_at(handle);
  REQUIRE(event.device == &current(), kWrongContext, "the event is of device %d, not of device %d",
          event.device->index, current().index);
  return event;
}

}  // namespace

extern "C" {

int aclrtCreateEventExWithFlag(void** event, uint32_t flag) {
  return call(__func__, [&] {
    const Device& device = current();
    REQUIRE(flag && !(flag & ~(kForWaits | kForProgress | kForTiming)), kInvalidParam,
            "the flags %#x are not valid", flag);
    pointee(event) = new_handle();
    forever<Events>().emplace(*event, Event{&device, device.context, flag});
    ++live("events");
  });
}

int aclrtDestroyEvent(void* event) {
  return call(__func__, [&] {
    event_at(event);
    forever<Events>().erase(event);
    --live("events");
  });
}

int aclrtRecordEvent(void* event, void* stream) {
  return call(__func__, [&] {
    Event& recorded = local_event_at(event);
    const auto time = std::make_shared<Clock::time_point>();
    enqueue(stream, "aclrtRecordEvent", [time] { *time = Clock::now(); });
    recorded.mark = end_of(stream);
    recorded.time = time;
    recorded.queries = 0;
  });
}

int aclrtStreamWaitEvent(void* stream, void* event) {
  return call(__func__, [&] {
    const Event& awaited = local_event_at(event);
    REQUIRE(awaited.flags & kForWaits, kUnsupported, "the event was made without ACL_EVENT_SYNC");
    enqueue(stream, "aclrtStreamWaitEvent", [mark = awaited.mark] { mark.reach(); });
  });
}

int aclrtQueryEventStatus(void* event, int* status) {
  return call(__func__, [&] {
    Event& queried = event_at(event);
    pointee(status) = poll(queried.mark, queried.queries) ? 1 : 0;
  });
}

int aclrtSynchronizeEvent(void* event) {
  return call(__func__, [&] { wait_for(event_at(event).mark); });
}

int aclrtEventElapsedTime(float* ms, void* startEvent, void* endEvent) {
  return call(__func__, [&] {
    const Event &start = event_at(startEvent), &end = event_at(endEvent);
    REQUIRE(start.flags & end.flags & kForTiming, kNoTimestamp,
            "an event was made without ACL_EVENT_TIME_LINE");
    REQUIRE(start.time && end.time && start.mark.reached() && end.mark.reached(), kNoTimestamp,
            "an event has not been recorded and waited for");
    REQUIRE(start.mark.stream == end.mark.stream, kRtInvalidParam,
            "the events were recorded on different streams");
    pointee(ms) = std::chrono::duration<float, std::milli>(*end.time - *start.time).count();
  });
}

}  // extern "C"
}  // namespace cann
