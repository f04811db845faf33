// Work waits in its stream until the host waits for it, and then only what that wait needs is run.
#pragma once

#include <deque>

#include "contexts.h"

namespace standin {

// The moment at which a stream has done so many pieces of work.
struct Point {
  std::shared_ptr<Stream> stream;
  std::uint64_t count = 0;

  bool reached() const;
};

struct Work {
  std::string name;
  std::function<void()> run;
  std::vector<Point> after;
  std::uint64_t order;  // among all work submitted
  int queries = 0;
};

// What a stream records, in place of queueing it, between cuStreamBeginCapture and its end.
struct Capture {
  std::vector<Work> nodes;
  bool invalidated = false;

  [[noreturn]] void invalidate(CUresult error, const char* why) {
    invalidated = true;
    throw Refusal{error, why};
  }
};

struct Stream : std::enable_shared_from_this<Stream> {
  Stream(Context& context, unsigned flags, int priority)
      : context(context), flags(flags), priority(priority) {}

  Point end() { return {shared_from_this(), done + queue.size()}; }

  Context& context;
  unsigned flags;
  int priority;
  std::deque<Work> queue;
  std::uint64_t done = 0;
  bool destroyed = false;
  std::shared_ptr<Capture> capture;
};

// The stream behind a handle, which must be of the current context.
Stream& own_stream(CUstream handle);

// If the stream is capturing, refuses and invalidates the capture.
void forbid_in_capture(Stream& stream, const char* why);

// If this is the legacy stream, the capture of a stream that it would have to wait for, or null.
Capture* capture_in_the_way(Stream& stream);

// Queues or captures work, which may be empty, and returns the point at which it is done.
Point submit(CUstream handle, std::string name, std::function<void()> run,
             std::vector<Point> after = {});

// Waits for a point, or refuses with CUDA_ERROR_NOT_READY the first times that it is asked about.
void wait_for(const Point& point);
void query(const Point& point);
void synchronize(Context& context);

void open_streams(Context& context);
void close_streams(Context& context);
void destroy_events(Context& context);
void destroy_graphs(Context& context);

}  // namespace standin
