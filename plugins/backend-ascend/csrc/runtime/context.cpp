#include "runtime/context.h"

#include <pthread.h>

#include <utility>

namespace tenplug::ascend {
namespace {

enum class State { kUnstarted, kRunning, kForked, kFinished };

State state = State::kUnstarted;

std::vector<Context*>& contexts() {
  static auto& open = *new std::vector<Context*>;
  return open;
}

// This runs after all Python code, `atexit` handlers included, and before CANN's own destructors.
void shut_down() {
  if (state != State::kRunning) return;
  Context::shutdown_lock().lock();  // For good: a daemon thread must not start another wait.
  state = State::kFinished;
  for (Context* context : contexts()) context->close();
  aclFinalize();
}

void require_running() {
  if (state == State::kRunning) return;
  throw std::runtime_error(state == State::kForked
                               ? "ascend does not work in a forked process: use spawn."
                               : "ascend has been shut down.");
}

}  // namespace

void start() {
  if (state != State::kUnstarted) return require_running();
  // One aclFinalize undoes every aclInit, so it is left to whichever library came first.
  if (const aclError code = aclInit(nullptr); code != ACL_ERROR_REPEAT_INITIALIZE) {
    check(code, "aclInit");
    Py_AtExit(shut_down);
  } else {
    aclGetRecentErrMsg();  // Clears the message, which would be added to the next.
  }
  state = State::kRunning;
  pthread_atfork(nullptr, nullptr, [] { state = State::kForked; });
}

// CANN counts the calls that set a device, so this reset leaves one that is in use as it is.
MemoryInfo visit_device(int index) {
  start();
  MemoryInfo info;
  TENPLUG_ACL(aclrtSetDevice, index);
  try {
    TENPLUG_ACL(aclrtGetMemInfo, ACL_HBM_MEM, &info.free, &info.total);
  } catch (...) {
    aclrtResetDevice(index);
    throw;
  }
  TENPLUG_ACL(aclrtResetDevice, index);
  return info;
}

Context::Context(int index) : index_(index) {
  start();
  TENPLUG_ACL(aclrtSetDevice, index);
  try {
    TENPLUG_ACL(aclrtGetCurrentContext, &handle_);
    // In the other mode, results saturate and NaN becomes 0. It holds for streams made from now on.
    TENPLUG_ACL(aclrtSetDeviceSatMode, ACL_RT_OVERFLOW_MODE_INFNAN);
  } catch (...) {
    aclrtResetDevice(index);
    throw;
  }
  contexts().push_back(this);
}

std::shared_mutex& Context::shutdown_lock() {
  static auto& lock = *new std::shared_mutex;
  return lock;
}

void Context::bind() const {
  require_running();
  TENPLUG_ACL(aclrtSetCurrentContext, handle_);
}

MemoryInfo Context::memory_info() const {
  bind();
  MemoryInfo info;
  TENPLUG_ACL(aclrtGetMemInfo, ACL_HBM_MEM, &info.free, &info.total);
  return info;
}

// Some operators read the option of the context. Others, such as the gradients of convolution and
// embedding, read that of the process.
void Context::set_deterministic(bool deterministic) {
  static bool in_process = false;
  if (deterministic == deterministic_ && deterministic == in_process) return;
  bind();
  TENPLUG_ACL(aclrtCtxSetSysParamOpt, ACL_OPT_DETERMINISTIC, deterministic);
  deterministic_ = deterministic;
  TENPLUG_ACL(aclrtSetSysParamOpt, ACL_OPT_DETERMINISTIC, deterministic);
  in_process = deterministic;
}

aclrtStream Context::create_stream() {
  bind();
  aclrtStream stream;
  TENPLUG_ACL(aclrtCreateStream, &stream);
  return streams_.emplace_back(stream);
}

char* Context::allocate_pinned(size_t bytes) {
  bind();
  void* data;
  TENPLUG_ACL(aclrtMallocHost, &data, bytes);
  return static_cast<char*>(pinned_.emplace_back(data));
}

aclrtEvent Context::create_event(bool timing) {
  bind();
  aclrtEvent event;
  const uint32_t flags = ACL_EVENT_SYNC | (timing ? ACL_EVENT_TIME_LINE : 0);
  TENPLUG_ACL(aclrtCreateEventExWithFlag, &event, flags);
  events_.insert(event);
  return event;
}

void Context::destroy_event(aclrtEvent event) noexcept {
  clean_up([&] {
    TENPLUG_ACL(aclrtDestroyEvent, event);
    events_.erase(event);
  });
}

void* Context::allocate(size_t bytes) {
  bind();
  void* data;
  try {
    TENPLUG_ACL(aclrtMalloc, &data, bytes, ACL_MEM_MALLOC_HUGE_FIRST);
  } catch (const NoRoom&) {
    return nullptr;
  }
  memory_.insert(data);
  return data;
}

void Context::free(void* data) noexcept {
  clean_up([&] {
    TENPLUG_ACL(aclrtSynchronizeDevice);  // aclrtFree does not wait for queued work.
    TENPLUG_ACL(aclrtFree, data);
    memory_.erase(data);
  });
}

template <class Work>
void Context::clean_up(const Work& work) noexcept {
  if (state != State::kRunning) return;
  try {
    bind();
    work();
  } catch (...) {
    if (!postponed_) postponed_ = std::current_exception();
  }
}

void Context::raise_postponed() {
  if (postponed_) std::rethrow_exception(std::exchange(postponed_, nullptr));
}

// Nobody is left to hear of an error.
void Context::close() noexcept {
  aclrtSetCurrentContext(handle_);
  for (aclrtStream stream : streams_) aclrtSynchronizeStream(stream);
  for (aclrtEvent event : events_) aclrtDestroyEvent(event);
  for (aclrtStream stream : streams_) aclrtDestroyStream(stream);
  for (void* data : memory_) aclrtFree(data);
  for (void* data : pinned_) aclrtFreeHost(data);
  aclrtResetDevice(index_);
}

}  // namespace tenplug::ascend
