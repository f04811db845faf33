#include "contexts.h"

#include <algorithm>

#include "memory.h"
#include "modules.h"
#include "streams.h"

namespace standin {
namespace {

// A plain array, which outlives the destructors that run as a thread or the process ends.
constexpr int kDeepestStack = 256;
thread_local Context* context_stack[kDeepestStack];
thread_local int context_depth = 0;

Context& from_handle(CUcontext handle) {
  for (Context& context : contexts()) {
    if (context.handle() == handle) return context;
  }
  throw Refusal{CUDA_ERROR_INVALID_CONTEXT, hex(handle) + " is not a context"};
}

Context& active(Context& context) {
  require(context.retained, CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context is not retained");
  return context;
}

Context& top() {
  require(context_depth, CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  return active(*context_stack[context_depth - 1]);
}

void push(Context& context) {
  require(context_depth < kDeepestStack, CUDA_ERROR_UNKNOWN, "contexts are pushed but not popped");
  context_stack[context_depth++] = &context;
}

}  // namespace

Context& current() {
  top().check_not_ruined();
  return top();
}

CUresult current_device(int* device) {
  return locked("a library call", [&] { *device = current().device; });
}

extern "C" CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return call(__func__, [&] {
    Context& context = context_of(device);
    out(handle) = context.handle();
    if (context.retained++ == 0) open_streams(context);
    ++live("contexts");
  });
}

extern "C" CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return call(__func__, [&] {
    Context& context = context_of(device);
    require(context.retained, CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    --live("contexts");
    if (--context.retained > 0) return;
    close_streams(context);
    unload_modules(context);
    free_memory(context);
    context.sticky = CUDA_SUCCESS;
  });
}

extern "C" CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* is_active) {
  return call(__func__, [&] {
    out(is_active) = context_of(device).retained > 0;
    out(flags) = 0;
  });
}

extern "C" CUresult cuCtxPushCurrent(CUcontext handle) {
  return call(__func__, [&] { push(from_handle(handle)); });
}

extern "C" CUresult cuCtxPopCurrent(CUcontext* handle) {
  return call(__func__, [&] {
    require(context_depth, CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    Context& popped = *context_stack[--context_depth];
    if (handle) *handle = popped.handle();
  });
}

extern "C" CUresult cuCtxSetCurrent(CUcontext handle) {
  return call(__func__, [&] {
    Context* context = handle ? &from_handle(handle) : nullptr;
    context_depth = std::max(context_depth - 1, 0);
    if (context) push(*context);
  });
}

extern "C" CUresult cuCtxGetCurrent(CUcontext* handle) {
  return call(__func__, [&] {
    out(handle) = context_depth ? context_stack[context_depth - 1]->handle() : nullptr;
  });
}

extern "C" CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext handle) {
  return call(__func__, [&] { out(device) = (handle ? from_handle(handle) : top()).device; });
}

extern "C" CUresult cuCtxGetDevice(CUdevice* device) {
  return call(__func__, [&] { out(device) = top().device; });
}

extern "C" CUresult cuCtxSynchronize_v2(CUcontext handle) {
  return call(__func__, [&] { synchronize(handle ? active(from_handle(handle)) : current()); });
}

extern "C" CUresult cuCtxSynchronize() {
  return call(__func__, [&] { synchronize(current()); });
}

}  // namespace standin
