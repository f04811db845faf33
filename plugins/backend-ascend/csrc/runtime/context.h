// CANN's life in this process, and the context of a device with all that was made in it.
#pragma once

#include <exception>
#include <shared_mutex>
#include <unordered_set>
#include <vector>

#include "cann/api.h"
#include "tenplug/interpreter.h"

namespace tenplug::ascend {

// Initialises CANN, which then does not survive `fork`, and has it shut down after the interpreter.
void start();

struct MemoryInfo {
  size_t free = 0;
  size_t total = 0;
};

// Opens the device for the length of the call.
MemoryInfo visit_device(int index);

// A device's default context, which other libraries share. The GIL guards its state.
//
// CANN wants every object destroyed before the process ends, while tensors and events may outlive
// the interpreter. So the context keeps a list of them.
class Context {
 public:
  explicit Context(int index);
  Context(const Context&) = delete;

  // Makes this the calling thread's context. The methods below do that by themselves.
  void bind() const;

  // Runs a call that blocks, without the GIL. CANN is not shut down under it.
  template <class Call>
  void wait(const Call& call) const {
    bind();
    without_gil([&] {
      const std::shared_lock lock(shutdown_lock());
      call();
    });
  }

  MemoryInfo memory_info() const;
  void set_deterministic(bool deterministic);

  // These two last until the end.
  aclrtStream create_stream();
  char* allocate_pinned(size_t bytes);

  aclrtEvent create_event(bool timing);
  void destroy_event(aclrtEvent event) noexcept;

  // Returns null if there is no room.
  void* allocate(size_t bytes);
  void free(void* data) noexcept;

  // Throws an error that one of the `noexcept` methods has met.
  void raise_postponed();

  void close() noexcept;

  static std::shared_mutex& shutdown_lock();

 private:
  template <class Work>
  void clean_up(const Work& work) noexcept;

  const int index_;
  aclrtContext handle_ = nullptr;
  bool deterministic_ = false;
  std::exception_ptr postponed_;
  std::vector<aclrtStream> streams_;
  std::vector<void*> pinned_;
  std::unordered_set<aclrtEvent> events_;
  std::unordered_set<void*> memory_;
};

}  // namespace tenplug::ascend
