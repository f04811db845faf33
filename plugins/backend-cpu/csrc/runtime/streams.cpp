#include "runtime/streams.h"

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/threads.h"

namespace tenplug::cpu {
namespace {

// How long an idle stream keeps its thread. Ending it is all the closing that a stream needs.
constexpr std::chrono::seconds kLinger{1};

// An error that nobody has been told of, and the first work of one stream that it stopped.
struct Failure {
  uint64_t number;
  std::exception_ptr error;
  uint64_t stream = 0;
  uint64_t position = 0;
};

// One lock serves every stream: it is held only to push and pop, and lets one wait cover work on
// any number of them.
struct Scheduler {
  std::mutex mutex;
  std::condition_variable progress;
  std::atomic<uint64_t> unfinished = 0;
  std::atomic<uint64_t> streams_created = 0;
  uint64_t generation = 1;  // Goes up in the child of a fork, where no thread survives.
  uint64_t errors_raised = 0;
  std::vector<Failure> failures;
};

// Never destroyed: streams may still be working when the process exits.
Scheduler& scheduler = *new Scheduler;

std::atomic<int>& queued_uses(const Argument<Block>& argument) {
  auto& notes = argument.block->notes;
  return argument.slot == Slot::kWritten ? notes.queued_writes : notes.queued_reads;
}

// From here to `report`, the caller holds the lock.
template <class Matches>
std::optional<Failure> find_failure(const Matches& matches) {
  const auto found = std::find_if(scheduler.failures.begin(), scheduler.failures.end(), matches);
  return found == scheduler.failures.end() ? std::nullopt : std::optional(*found);
}

std::optional<Failure> failure_of(const Block& block) {
  return find_failure([&](const Failure& f) { return f.number == block.notes.spoiled_by; });
}

std::optional<Failure> failure_among(Arguments arguments) {
  for (const auto& argument : arguments) {
    if (auto failure = argument.block ? failure_of(*argument.block) : std::nullopt) return failure;
  }
  return std::nullopt;
}

void note(const Failure& failure, Arguments arguments) {
  for (const auto& argument : arguments) {
    if (argument.block && argument.slot == Slot::kWritten) {
      argument.block->notes.spoiled_by = failure.number;
    }
  }
  const auto same = [&](const Failure& other) {
    return other.number == failure.number && other.stream == failure.stream;
  };
  if (!find_failure(same)) scheduler.failures.push_back(failure);
}

[[noreturn]] void report(const Failure& failure) {
  std::erase_if(scheduler.failures, [&](const Failure& f) { return f.number == failure.number; });
  std::rethrow_exception(failure.error);
}

}  // namespace

Stream::Stream() : id_(++scheduler.streams_created) {}

void Stream::enqueue(std::shared_ptr<const Kernel> kernel, Arguments arguments) {
  push({std::move(kernel), {arguments.begin(), arguments.end()}, nullptr, nullptr});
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
    std::optional<Failure> failure = failure_among(work.arguments);
    if (work.kernel && !failure) {
      lock.unlock();
      std::exception_ptr error;
      try {
        run(*work.kernel, work.arguments);
      } catch (...) {
        error = std::current_exception();
      }
      lock.lock();
      if (error) failure = Failure{++scheduler.errors_raised, std::move(error)};
    }
    if (failure) note({failure->number, failure->error, id_, finished_ + 1}, work.arguments);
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

void rethrow_failure_before(const Event& event) {
  std::lock_guard lock(scheduler.mutex);
  const auto covered = [&](const Failure& failure) {
    return failure.stream == event.stream && failure.position <= event.position;
  };
  const auto first = find_failure(covered);
  if (!first) return;
  std::erase_if(scheduler.failures, covered);  // One wait answers for all the work before it.
  report(*first);
}

void rethrow_failure_of(const Block& block) {
  std::lock_guard lock(scheduler.mutex);
  if (const auto failure = failure_of(block)) report(*failure);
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
