// Asynchronous queues of kernels, and the events that order them. Nothing here touches Python.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "runtime/kernel.h"
#include "runtime/memory.h"
#include "tenplug/arguments.h"

namespace tenplug::cpu {

using Arguments = tenplug::Arguments<Block>;
using Clock = std::chrono::steady_clock;

inline void run(const Kernel& kernel, Arguments arguments) {
  char* few[kMaxArguments];
  std::vector<char*> many(arguments.size() > kMaxArguments ? arguments.size() : 0);
  char** addresses = many.empty() ? few : many.data();
  for (size_t i = 0; i < arguments.size(); ++i) addresses[i] = arguments[i].address();
  kernel.run(Operands{addresses});
}

// Whether queued work must finish before the host may read `block`, or write it.
inline bool in_use(const Block& block, bool to_write) {
  return block.notes.queued_writes > 0 || (to_write && block.notes.queued_reads > 0);
}

struct Event {
  std::atomic<bool> complete = false;
  Clock::time_point time;  // Valid once complete.
  uint64_t stream = 0;     // With `position`, the work that came before it.
  uint64_t position = 0;
};

// A queue with a thread of its own, which starts with the first work and ends when none comes.
class Stream : public std::enable_shared_from_this<Stream> {
 public:
  Stream();

  // Holds a reference to each block until the kernel has run, so none is reused early.
  void enqueue(std::shared_ptr<const Kernel> kernel, Arguments arguments);
  std::shared_ptr<Event> record();
  void wait_for(std::shared_ptr<Event> event);

  uint64_t id() const { return id_; }
  uint64_t backlog() const { return submitted_ - finished_; }

 private:
  struct Work {
    std::shared_ptr<const Kernel> kernel;
    std::vector<Argument<Block>> arguments;
    std::shared_ptr<Event> awaited;
    std::shared_ptr<Event> recorded;
  };

  uint64_t push(Work work);
  void serve();

  const uint64_t id_;
  std::deque<Work> queue_;
  std::atomic<uint64_t> submitted_ = 0;
  std::atomic<uint64_t> finished_ = 0;
  uint64_t served_in_ = 0;  // The generation of the process in which its thread runs, if any.
};

bool any_work_queued();

// Sleeps until `ready`, which must depend on queued work alone. Returns false after `timeout`.
bool await_progress(const std::function<bool()>& ready, Clock::duration timeout);

// An error is thrown once, by whichever of these meets it first. Until then, work that would use
// what the failed kernel was to write is skipped, and fails with the same error.
void rethrow_failure_before(const Event& event);
void rethrow_failure_of(const Block& block);

// For pthread_atfork. Queues are drained first, so the child inherits finished tensors.
void hold_streams();
void resume_streams_in_parent();
void resume_streams_in_child();

}  // namespace tenplug::cpu
