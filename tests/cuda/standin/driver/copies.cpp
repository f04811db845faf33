// Copies and fills, as late as the documents allow.
#include <cstring>

#include "memory.h"
#include "streams.h"

namespace standin {
namespace {

char* device_range(CUdeviceptr pointer, std::size_t bytes) {
  char* start = reinterpret_cast<char*>(pointer);
  if (allocation_of(start, bytes)) return start;
  throw Refusal{CUDA_ERROR_INVALID_VALUE,
                "no allocation has " + std::to_string(bytes) + " bytes from " + whereabouts(start)};
}

bool is_pinned(const void* host, std::size_t bytes) {
  require(host, CUDA_ERROR_INVALID_VALUE, "the host pointer is null");
  const Allocation* found = allocation_of(host, 1);
  if (!found) return false;
  require(found->pinned, CUDA_ERROR_INVALID_VALUE, "the host pointer is to device memory");
  return device_range(reinterpret_cast<CUdeviceptr>(host), bytes);
}

// Unlike a kernel, a copy reaches the memory of every device.
void queue_copy(CUstream stream, const char* name, void* to, const void* from, std::size_t bytes) {
  submit(stream, name, [=] {
    for (const Context& context : contexts()) allow_access(context, true);
    std::memcpy(to, from, bytes);
  });
}

}  // namespace

extern "C" CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t bytes,
                                      CUstream stream) {
  return call(__func__, [&] {
    own_stream(stream);
    if (bytes == 0) return;
    char* target = device_range(to, bytes);
    if (is_pinned(from, bytes)) return queue_copy(stream, "an upload", target, from, bytes);
    forbid_in_capture(own_stream(stream), "a copy from pageable memory cannot be replayed");
    // Pageable memory is staged before the call returns.
    submit(stream, "an upload", [=, staged = std::string(static_cast<const char*>(from), bytes)] {
      for (const Context& context : contexts()) allow_access(context, true);
      staged.copy(target, bytes);
    });
  });
}

extern "C" CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t bytes,
                                      CUstream stream) {
  return call(__func__, [&] {
    own_stream(stream);
    if (bytes == 0) return;
    if (!is_pinned(to, bytes)) {
      forbid_in_capture(own_stream(stream), "a copy to pageable memory cannot be replayed");
    }
    queue_copy(stream, "a download", to, device_range(from, bytes), bytes);
  });
}

extern "C" CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes,
                                      CUstream stream) {
  return call(__func__, [&] {
    own_stream(stream);
    if (bytes == 0) return;
    char *target = device_range(to, bytes), *source = device_range(from, bytes);
    require(to + bytes <= from || from + bytes <= to, CUDA_ERROR_INVALID_VALUE,
            "the ranges overlap, so the result is undefined");
    queue_copy(stream, "a copy", target, source, bytes);
  });
}

extern "C" CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                                      CUcontext from_context, std::size_t bytes, CUstream stream) {
  return call(__func__, [&] {
    own_stream(stream);
    if (bytes == 0) return;
    char *target = device_range(to, bytes), *source = device_range(from, bytes);
    require(allocation_of(target, bytes)->context->handle() == to_context &&
                allocation_of(source, bytes)->context->handle() == from_context,
            CUDA_ERROR_INVALID_VALUE, "the memory is not of the contexts named");
    queue_copy(stream, "a copy", target, source, bytes);
  });
}

extern "C" CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, std::size_t bytes,
                                    CUstream stream) {
  return call(__func__, [&] {
    own_stream(stream);
    if (bytes == 0) return;
    char* target = device_range(to, bytes);
    submit(stream, "a fill", [=] { std::memset(memory(target, bytes), value, bytes); });
  });
}

}  // namespace standin
