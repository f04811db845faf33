// The names and descriptions of errors.
#include "api.h"

namespace standin {
namespace {

struct ErrorText {
  CUresult error;
  const char *name, *description;
};

#define STANDIN_ERROR(name, description) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, description}
constexpr ErrorText kErrors[]{
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    STANDIN_ERROR(INVALID_VALUE, "invalid argument"),
    STANDIN_ERROR(OUT_OF_MEMORY, "out of memory"),
    STANDIN_ERROR(NOT_INITIALIZED, "initialization error"),
    STANDIN_ERROR(DEINITIALIZED, "driver shutting down"),
    STANDIN_ERROR(STUB_LIBRARY, "CUDA driver is a stub library"),
    STANDIN_ERROR(DEVICE_UNAVAILABLE, "device busy or unavailable"),
    STANDIN_ERROR(NO_DEVICE, "no CUDA-capable device is detected"),
    STANDIN_ERROR(INVALID_DEVICE, "invalid device ordinal"),
    STANDIN_ERROR(INVALID_IMAGE, "device kernel image is invalid"),
    STANDIN_ERROR(INVALID_CONTEXT, "invalid device context"),
    STANDIN_ERROR(NO_BINARY_FOR_GPU, "no kernel image is available for execution on the device"),
    STANDIN_ERROR(INVALID_PTX, "a PTX JIT compilation failed"),
    STANDIN_ERROR(UNSUPPORTED_PTX_VERSION, "the PTX is from an unsupported toolchain"),
    STANDIN_ERROR(INVALID_HANDLE, "invalid resource handle"),
    STANDIN_ERROR(NOT_FOUND, "named symbol not found"),
    STANDIN_ERROR(NOT_READY, "device not ready"),
    STANDIN_ERROR(ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    STANDIN_ERROR(LAUNCH_OUT_OF_RESOURCES, "too many resources requested for launch"),
    STANDIN_ERROR(CONTEXT_IS_DESTROYED, "context is destroyed"),
    STANDIN_ERROR(ASSERT, "device-side assert triggered"),
    STANDIN_ERROR(ILLEGAL_INSTRUCTION, "an illegal instruction was encountered"),
    STANDIN_ERROR(MISALIGNED_ADDRESS, "misaligned address"),
    STANDIN_ERROR(LAUNCH_FAILED, "unspecified launch failure"),
    STANDIN_ERROR(NOT_SUPPORTED, "operation not supported"),
    STANDIN_ERROR(SYSTEM_DRIVER_MISMATCH, "the display driver and the CUDA driver do not match"),
    STANDIN_ERROR(ILLEGAL_STATE, "the operation cannot be performed in the present state"),
    STANDIN_ERROR(STREAM_CAPTURE_UNSUPPORTED, "operation not permitted when stream is capturing"),
    STANDIN_ERROR(STREAM_CAPTURE_INVALIDATED, "an earlier error has invalidated the capture"),
    STANDIN_ERROR(STREAM_CAPTURE_ISOLATION, "dependency created on uncaptured work"),
    STANDIN_ERROR(STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capturing stream"),
    STANDIN_ERROR(CAPTURED_EVENT, "the event was last recorded in a capturing stream"),
    STANDIN_ERROR(UNKNOWN, "unknown error"),
};

CUresult look_up(CUresult error, const char* ErrorText::* field, const char** text) {
  if (!text) return CUDA_ERROR_INVALID_VALUE;
  *text = nullptr;
  for (const ErrorText& entry : kErrors) {
    if (entry.error == error) *text = entry.*field;
  }
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

extern "C" CUresult cuGetErrorName(CUresult error, const char** text) {
  return look_up(error, &ErrorText::name, text);
}

extern "C" CUresult cuGetErrorString(CUresult error, const char** text) {
  return look_up(error, &ErrorText::description, text);
}

}  // namespace standin
