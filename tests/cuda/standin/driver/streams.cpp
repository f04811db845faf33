#include "streams.h"

#include <algorithm>

#include "faults.h"

namespace standin {
namespace {

constexpr int kLeastPriority = 0, kGreatestPriority = -5;
// A real queue is finite too, and blocks the host when it is full.
constexpr std::size_t kLongestQueue = 4096;
constexpr int kQueriesBeforeReady = 2;

auto& stream_handles() {
  static auto& handles = *new Handles<CUstream, Stream>("streams");
  return handles;
}

Stream& per_thread_stream(Context& context) {
  thread_local std::map<Context*, std::weak_ptr<Stream>> streams;
  std::shared_ptr<Stream> stream = streams[&context].lock();
  if (!stream || stream->destroyed) {
    streams[&context] = stream = std::make_shared<Stream>(context, CU_STREAM_DEFAULT, 0);
    context.streams.push_back(stream);
  }
  return *stream;
}

Stream& any_stream(CUstream handle) {
  Context& context = current();
  if (!handle || handle == CU_STREAM_LEGACY) return *context.streams.front();
  if (handle == CU_STREAM_PER_THREAD) return per_thread_stream(context);
  return *stream_handles().at(handle);
}

// The legacy stream and the streams that are not CU_STREAM_NON_BLOCKING wait for each other.
void add_implicit_waits(Stream& stream, std::vector<Point>& after) {
  const auto& streams = stream.context.streams;
  for (const auto& other : streams) {
    const bool with_legacy = &stream == streams.front().get() || other == streams.front();
    const bool blocking = !((stream.flags | other->flags) & CU_STREAM_NON_BLOCKING);
    if (with_legacy && blocking && other.get() != &stream && !other->queue.empty()) {
      after.push_back(other->end());
    }
  }
}

void advance_to(const Point& point) {
  while (!point.reached()) {
    Stream& stream = *point.stream;
    for (const Point& earlier : stream.queue.front().after) advance_to(earlier);
    const Work work = std::move(stream.queue.front());
    stream.queue.pop_front();
    if (work.run) run_guarded(stream.context, work.name, work.run);
    ++stream.done;
    --live("queued");
  }
}

// Does all of a context's work, starting with the stream that was given work last.
void drain(Context& context, const Stream* except = nullptr) {
  std::map<std::uint64_t, Point, std::greater<>> ends;
  for (const auto& stream : context.streams) {
    if (stream.get() != except && !stream->queue.empty()) {
      ends[stream->queue.back().order] = stream->end();
    }
  }
  for (const auto& [order, end] : ends) advance_to(end);
}

void check_usable(Stream& stream) {
  if (Capture* capture = capture_in_the_way(stream)) {
    capture->invalidate(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                        "the legacy stream is used while a blocking stream is capturing");
  }
}

Point end_to_wait_for(CUstream handle) {
  Stream& stream = any_stream(handle);
  check_usable(stream);
  forbid_in_capture(stream, "the stream is capturing");
  return stream.end();
}

}  // namespace

void forbid_in_capture(Stream& stream, const char* why) {
  if (stream.capture) stream.capture->invalidate(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, why);
}

Capture* capture_in_the_way(Stream& stream) {
  if (&stream != stream.context.streams.front().get()) return nullptr;
  for (const auto& other : stream.context.streams) {
    if (other->capture && !(other->flags & CU_STREAM_NON_BLOCKING)) return other->capture.get();
  }
  return nullptr;
}

bool Point::reached() const { return !stream || stream->done >= count; }

Stream& own_stream(CUstream handle) {
  Stream& stream = any_stream(handle);
  require(&stream.context == &current(), CUDA_ERROR_INVALID_HANDLE,
          "the stream is not of the current context");
  return stream;
}

Point submit(CUstream handle, std::string name, std::function<void()> run,
             std::vector<Point> after) {
  static std::uint64_t submitted = 0;
  Stream& stream = own_stream(handle);
  check_usable(stream);
  if (stream.capture) {
    if (stream.capture->invalidated) throw Refusal{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
    stream.capture->nodes.push_back({std::move(name), std::move(run), {}, 0});
    return {};
  }
  std::erase_if(stream.context.streams,
                [](const auto& each) { return each->destroyed && each->queue.empty(); });
  add_implicit_waits(stream, after);
  stream.queue.push_back({std::move(name), std::move(run), std::move(after), ++submitted});
  ++live("queued");
  if (stream.queue.size() > kLongestQueue) advance_to({stream.shared_from_this(), stream.done + 1});
  return stream.end();
}

CUresult enqueue(CUstream stream, const std::string& name, std::function<void()> work) {
  return locked(name.c_str(), [&] { submit(stream, name, std::move(work)); });
}

void wait_for(const Point& point) {
  if (!point.stream) return;
  static const bool others_first = option("schedule") == "others_first";
  if (others_first && !point.reached()) drain(point.stream->context, point.stream.get());
  advance_to(point);
  point.stream->context.check_not_ruined();
}

void query(const Point& point) {
  if (!point.reached()) {
    // Counted on the oldest work, so that a stream moves on even if it is fed between queries.
    Stream& stream = *point.stream;
    if (stream.queue.front().queries++ < kQueriesBeforeReady) throw Refusal{CUDA_ERROR_NOT_READY};
  }
  wait_for(point);
}

void synchronize(Context& context) {
  for (const auto& stream : context.streams) forbid_in_capture(*stream, "a stream is capturing");
  drain(context);
  context.check_not_ruined();
}

void open_streams(Context& context) {
  context.streams = {std::make_shared<Stream>(context, CU_STREAM_DEFAULT, 0)};
}

void close_streams(Context& context) {
  drain(context);
  for (const auto& stream : context.streams) stream->destroyed = true;
  context.streams.clear();
  stream_handles().remove_if([&](const Stream& stream) { return &stream.context == &context; });
  destroy_events(context);
  destroy_graphs(context);
}

extern "C" CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return call(__func__, [&] {
    current();
    if (least) *least = kLeastPriority;
    if (greatest) *greatest = kGreatestPriority;
  });
}

extern "C" CUresult cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int priority) {
  return call(__func__, [&] {
    require(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "unknown flags");
    CUstream& result = out(handle);
    priority = std::clamp(priority, kGreatestPriority, kLeastPriority);
    const auto stream = std::make_shared<Stream>(current(), flags, priority);
    current().streams.push_back(stream);
    result = stream_handles().add(stream);
  });
}

extern "C" CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return cuStreamCreateWithPriority(handle, flags, kLeastPriority);
}

extern "C" CUresult cuStreamDestroy(CUstream handle) {
  return call(__func__, [&] {
    current();
    Stream& stream = *stream_handles().at(handle);
    forbid_in_capture(stream, "the stream is capturing");
    stream.destroyed = true;
    stream_handles().remove(handle);
  });
}

extern "C" CUresult cuStreamGetPriority(CUstream handle, int* priority) {
  return call(__func__, [&] { out(priority) = any_stream(handle).priority; });
}

extern "C" CUresult cuStreamGetFlags(CUstream handle, unsigned* flags) {
  return call(__func__, [&] { out(flags) = any_stream(handle).flags; });
}

extern "C" CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
  return call(__func__, [&] { out(context) = any_stream(handle).context.handle(); });
}

extern "C" CUresult cuStreamQuery(CUstream handle) {
  return call(__func__, [&] { query(end_to_wait_for(handle)); });
}

extern "C" CUresult cuStreamSynchronize(CUstream handle) {
  return call(__func__, [&] { wait_for(end_to_wait_for(handle)); });
}

}  // namespace standin
