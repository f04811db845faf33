#include "runtime/driver.h"

#include <pthread.h>

namespace tenplug::cuda {
namespace {

// After one of these, every later call in the context fails too.
bool is_sticky(CUresult result) {
  switch (result) {
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
      return true;
    default:
      return false;
  }
}

}  // namespace

Driver driver;

void Driver::load(void* library) { TENPLUG_DRIVER_FUNCTIONS(TENPLUG_RESOLVE) }

void Driver::start() {
  if (forked) throw std::runtime_error("cuda does not work in a forked process: use spawn.");
  [[maybe_unused]] static const int once =
      pthread_atfork(nullptr, nullptr, [] { driver.forked = true; });
  TENPLUG_CU(cuInit, 0);
}

void fail(CUresult result, const char* call) {
  std::string message = std::string("cuda: ") + call + " failed with ";
  const char *name = nullptr, *meaning = nullptr;
  if (driver.cuGetErrorName(result, &name) == CUDA_SUCCESS &&
      driver.cuGetErrorString(result, &meaning) == CUDA_SUCCESS) {
    message += std::string(name) + " (" + meaning + ").";
  } else {
    message += "error " + std::to_string(result) + ".";
  }
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw NoRoom(message);
  if (is_sticky(result)) {
    message +=
        " An earlier kernel has crashed, and this process cannot use the device again."
        " CUDA_LAUNCH_BLOCKING=1 shows which one.";
  }
  if (result == CUDA_ERROR_NOT_INITIALIZED) {
    message += " If this process was forked after any library had started CUDA, use spawn instead.";
  }
  throw DriverError(result, message);
}

}  // namespace tenplug::cuda
