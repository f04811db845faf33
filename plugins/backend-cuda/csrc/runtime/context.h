// A device's primary context, which other libraries share, so that they can use our pointers.
#pragma once

#include <exception>
#include <utility>

#include "runtime/driver.h"

namespace tenplug::cuda {

// Retained until the process ends: at exit, the driver may be gone before we are.
class Context {
 public:
  explicit Context(int index) {
    driver.start();
    CUdevice device;
    TENPLUG_CU(cuDeviceGet, &device, index);
    TENPLUG_CU(cuDevicePrimaryCtxRetain, &handle_, device);
  }
  Context(const Context&) = delete;

  CUcontext handle() const { return handle_; }

  // Runs `work` for a caller that must not throw. `raise_postponed` then reports its error.
  template <class Work>
  void clean_up(const Work& work) noexcept;

  void raise_postponed() {
    if (postponed_) std::rethrow_exception(std::exchange(postponed_, nullptr));
  }

 private:
  CUcontext handle_ = nullptr;
  std::exception_ptr postponed_;
};

// Makes a context current for the length of a scope, and leaves the thread as it was found.
class Current {
 public:
  explicit Current(const Context& context) {
    if (driver.forked) driver.start();  // This throws.
    CUcontext found;
    TENPLUG_CU(cuCtxGetCurrent, &found);
    pushed_ = found != context.handle();
    if (pushed_) TENPLUG_CU(cuCtxPushCurrent, context.handle());
  }
  Current(const Current&) = delete;

  ~Current() noexcept(false) {
    if (!pushed_) return;
    CUcontext popped;
    const CUresult result = driver.cuCtxPopCurrent(&popped);
    if (std::uncaught_exceptions() == 0) check(result, "cuCtxPopCurrent");
  }

 private:
  bool pushed_;
};

template <class Work>
void Context::clean_up(const Work& work) noexcept {
  if (driver.forked) return;
  try {
    const Current current(*this);
    work();
  } catch (...) {
    if (!postponed_) postponed_ = std::current_exception();
  }
}

}  // namespace tenplug::cuda
