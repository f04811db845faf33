#include "runtime/streams.h"

#include <condition_variable>
#include <exception>
#include <map>
#include <mutex>

#include "runtime/threads.h"

namespace tenplug::cpu {
namespace {

// How long an idle stream keeps its thread. Ending it is all the closing that a stream needs.
constexpr std::chrono::seconds kLinger{1};

struct Failure {
  uint64_t position;
  std::exception_ptr error;
};

// One lock serves every stream: it is held only to push and pop, and lets one wait cover work on
// any number of them.
struct Scheduler {
  std::mutex mutex;
  std::condition_variable progress;
  std::atomic<uint64_t> unfinished = 0;
  std::atomic<uint64_t> streams_created = 0;
  uint64_t generation = 1;  // Goes up in the child of a fork, where no thread survives.
  std::map<uint64_t, Failure> failures;
};

// Never destroyed: streams may still be working when the process exits.
Scheduler& scheduler = *new Scheduler;

std::atomic<int>& queued_uses(const Argument<Block>& argument) {
  auto& notes = argument.block->notes;
  return argument.slot == Slot::kWritten ? notes.queued_writes : notes.queued_reads;
}

}  // namespace

Stream::Stream() : id_(++scheduler.streams_created) {}

void Stream::enqueue(std::shared_ptr<const Kernel> kernel, const Arguments& arguments) {
  push({std::move(kernel), arguments, nullptr, nullptr});
}

std::shared_ptr<Event> Stream::record() {
  auto event = std::make_shared<Event>();
  event->stream = id_;
  if (backlog() > 0) {
    event->position = push({nullptr, {}, nullptr, event});
  } else {
    event->position = submitted_;
    event->time = Clock::now();
    event->complete = true;
  }
  return event;
}

void Stream::wait_for(std::shared_ptr<Event> event) {
  if (!event->complete) push({nullptr, {}, std::move(event), nullptr});
}

uint64_t Stream::push(Work work) {
  std::lock_guard lock(scheduler.mutex);
  if (served_in_ != scheduler.generation) {
    start_thread("tenplug-stream", [self = shared_from_this()] { self->serve(); });
    served_in_ = scheduler.generation;
  }
  for (const auto& argument : queue_.emplace_back(std::move(work)).arguments) {
    if (!argument.block) continue;
    argument.block->retain();
    ++queued_uses(argument);
    if (argument.slot == Slot::kWritten) argument.block->notes.writing_stream = id_;
  }
  ++scheduler.unfinished;
  scheduler.progress.notify_all();
  return ++submitted_;
}

void Stream::serve() {
  std::unique_lock lock(scheduler.mutex);
  while (scheduler.progress.wait_for(lock, kLinger, [&] { return !queue_.empty(); })) {
    Work& work = queue_.front();
    if (work.awaited) scheduler.progress.wait(lock, [&] { return work.awaited->complete.load(); });
    if (work.kernel) {
      lock.unlock();
      std::exception_ptr error;
      try {
        run(*work.kernel, work.arguments);
      } catch (...) {
        error = std::current_exception();
      }
      lock.lock();
      if (error) scheduler.failures.try_emplace(id_, Failure{finished_ + 1, std::move(error)});
    }
    for (const auto& argument : work.arguments) {
      if (!argument.block) continue;
      --queued_uses(argument);
      argument.block->release();
    }
    ++finished_;
    --scheduler.unfinished;
    if (work.recorded) {
      work.recorded->time = Clock::now();
      work.recorded->complete = true;
    }
    queue_.pop_front();
    scheduler.progress.notify_all();
  }
  served_in_ = 0;
}

bool any_work_queued() { return scheduler.unfinished > 0; }

bool await_progress(const std::function<bool()>& ready, Clock::duration timeout) {
  std::unique_lock lock(scheduler.mutex);
  return scheduler.progress.wait_for(lock, timeout, ready);
}

void rethrow_failure(uint64_t stream, uint64_t position) {
  std::lock_guard lock(scheduler.mutex);
  const auto found = scheduler.failures.find(stream);
  if (found == scheduler.failures.end() || found->second.position > position) return;
  std::rethrow_exception(scheduler.failures.extract(found).mapped().error);
}

void hold_streams() {
  std::unique_lock lock(scheduler.mutex);
  scheduler.progress.wait(lock, [] { return !any_work_queued(); });
  lock.release();
}

void resume_streams_in_parent() { scheduler.mutex.unlock(); }

void resume_streams_in_child() {
  ++scheduler.generation;
  // The old one still counts the parent's threads as waiters, and would wait for them to wake.
  new (&scheduler.progress) std::condition_variable;
  scheduler.mutex.unlock();
}

}  // namespace tenplug::cpu
