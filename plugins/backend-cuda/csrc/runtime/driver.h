// The driver API, and its errors as exceptions.
#pragma once

#include <cuda.h>

#include <new>
#include <stdexcept>
#include <string>

#include "runtime/symbols.h"

// clang-format off
#define TENPLUG_DRIVER_FUNCTIONS(X)                                                        \
  X(cuInit) X(cuGetErrorName) X(cuGetErrorString)                                          \
  X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceTotalMem)                \
  X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain)                                      \
  X(cuCtxGetCurrent) X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuCtxSynchronize)            \
  X(cuCtxGetStreamPriorityRange)                                                           \
  X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemHostGetDevicePointer)                \
  X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemGetInfo)                                \
  X(cuStreamCreateWithPriority) X(cuStreamQuery) X(cuStreamSynchronize)                    \
  X(cuStreamWaitEvent)                                                                     \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery)                      \
  X(cuEventSynchronize) X(cuEventElapsedTime)                                              \
  X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuGraphInstantiate) X(cuGraphLaunch)     \
  X(cuGraphDestroy) X(cuGraphExecDestroy)                                                  \
  X(cuModuleLoadData) X(cuModuleGetFunction) X(cuFuncGetParamInfo) X(cuLaunchKernel)
// clang-format on

// Calls a function of the driver, and throws if it fails.
#define TENPLUG_CU(name, ...) \
  ::tenplug::cuda::check(::tenplug::cuda::driver.name(__VA_ARGS__), #name)

namespace tenplug::cuda {

struct Driver {
  TENPLUG_DRIVER_FUNCTIONS(TENPLUG_DECLARE)

  // Set in the child of a process that has started the driver, where no call may be made.
  bool forked = false;

  void load(void* library);

  // Initialises the driver, after which it does not survive `fork`.
  void start();
};

extern Driver driver;

class DriverError : public std::runtime_error {
 public:
  DriverError(CUresult code, const std::string& message) : runtime_error(message), code(code) {}

  const CUresult code;
};

// Python sees a MemoryError.
class NoRoom : public std::bad_alloc {
 public:
  explicit NoRoom(std::string message) : message_(std::move(message)) {}

  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

// Throws NoRoom or DriverError.
[[noreturn]] void fail(CUresult result, const char* call);

inline void check(CUresult result, const char* call) {
  if (result != CUDA_SUCCESS) fail(result, call);
}

// Returns the answer of cuStreamQuery or cuEventQuery.
inline bool is_ready(CUresult result, const char* call) {
  if (result == CUDA_ERROR_NOT_READY) return false;
  check(result, call);
  return true;
}

}  // namespace tenplug::cuda
