#include "runtime/streams.h"

#include <deque>
#include <map>

#include "runtime/calls.h"

namespace cann {

struct Stream {
  struct Task {
    const char* function;
    std::function<void()> work;
  };

  Device& device;
  std::deque<Task> queue = {};
  long done = 0;
  int queries = 0;
};

namespace {

constexpr long kMostStreams = 1984;
constexpr int kQueriesBeforeProgress = 3;

// By handle. A default stream stands under the handle of its context.
using Streams = std::map<void*, std::shared_ptr<Stream>>;

Mark end_of_queue(const std::shared_ptr<Stream>& stream) {
  return {stream, stream->done + long(stream->queue.size())};
}

void record_fault(Device& device, const char* function, const Refusal& refusal) {
  device.fault = refusal.status;
  device.fault_cause = text("the task of %s faulted: %s", function, refusal.why.c_str());
  if (refusal.misuse) complain(device.fault_cause);
}

void run_next(Stream& stream) {
  const Stream::Task task = std::move(stream.queue.front());
  stream.queue.pop_front();
  try {
    if (!stream.device.fault) task.work();
  } catch (const Refusal& refusal) {
    record_fault(stream.device, task.function, refusal);
  }
  ++stream.done;
  --live("queued");
}

// The newest stream first, which is not the order in which a careless client gave them work.
void finish_streams(const Device& device, const Stream* but = nullptr) {
  const Streams& streams = forever<Streams>();
  for (auto entry = streams.rbegin(); entry != streams.rend(); ++entry) {
    const auto& stream = entry->second;
    if (&stream->device == &device && stream.get() != but) end_of_queue(stream).reach();
  }
}

void create_stream(void** stream) {
  Device& device = current();
  if (live("streams") >= kMostStreams) throw Refusal{kNoStreamLeft, "no stream is left", false};
  pointee(stream) = new_handle();
  forever<Streams>()[*stream].reset(new Stream{device});
  ++live("streams");
}

}  // namespace

bool Mark::reached() const { return !stream || stream->done >= position; }

void Mark::reach() const {
  while (!reached()) run_next(*stream);
}

Device& Mark::device() const { return stream->device; }

Mark end_of(void* handle) {
  Device& device = current();
  Streams& streams = forever<Streams>();
  if (!handle) {
    auto& default_stream = streams[device.context];
    if (!default_stream) default_stream.reset(new Stream{device});
    return end_of_queue(default_stream);
  }
  const auto found = streams.find(handle);
  REQUIRE(found != streams.end() && handle != device.context, kWrongContext,
          "%p is not a live stream", handle);
  REQUIRE(&found->second->device == &device, kWrongContext,
          "the stream is of device %d, but the current context is of device %d",
          found->second->device.index, device.index);
  return end_of_queue(found->second);
}

void enqueue(void* handle, const char* function, std::function<void()> work) {
  Stream& stream = *end_of(handle).stream;
  if (fault_injected(function)) {
    work = [] { throw Refusal{kCoreFault, "an injected AI Core exception", false}; };
  }
  stream.queue.push_back({function, std::move(work)});
  stream.queries = 0;
  ++live("queued");
}

void wait_for(const Mark& mark) {
  if (!mark.stream) return;
  static const bool others_first = option("SCHEDULE") == "others_first";
  if (others_first) finish_streams(mark.device(), mark.stream.get());
  mark.reach();
  require_healthy(mark.device());
}

bool poll(const Mark& mark, int& queries) {
  if (!mark.reached() && ++queries < kQueriesBeforeProgress) return false;
  mark.reach();
  if (mark.stream) require_healthy(mark.device());
  return true;
}

void drop_streams(Device& device) {
  finish_streams(device);
  std::erase_if(forever<Streams>(), [&](auto& entry) { return &entry.second->device == &device; });
}

extern "C" {

int aclrtCreateStream(void** stream) {
  return call(__func__, [&] { create_stream(stream); });
}

int aclrtCreateStreamWithConfig(void** stream, uint32_t /*priority*/, uint32_t flag) {
  return call(__func__, [&] {
    REQUIRE(flag <= 3, kUnsupported, "only the flags for fast launch and fast sync are played");
    create_stream(stream);
  });
}

int aclrtDestroyStream(void* stream) {
  return call(__func__, [&] {
    REQUIRE(stream, kInvalidParam, "the default stream cannot be destroyed");
    const Mark end = end_of(stream);
    if (!end.reached()) complain("aclrtDestroyStream: the stream was not synchronised first");
    end.reach();
    forever<Streams>().erase(stream);
    --live("streams");
  });
}

int aclrtSynchronizeStream(void* stream) {
  return call(__func__, [&] { wait_for(end_of(stream)); });
}

int aclrtStreamQuery(void* stream, int* status) {
  return call(__func__, [&] {
    const Mark end = end_of(stream);
    pointee(status) = poll(end, end.stream->queries) ? 0 : 1;
  });
}

int aclrtSynchronizeDevice() {
  return call(__func__, [] {
    finish_streams(current());
    require_healthy(current());
  });
}

}  // extern "C"
}  // namespace cann
