// NVIDIA's C++ frontend, over the libraries that we have loaded. It takes half a minute to compile,
// so only cudnn_plans.cpp includes this.
#pragma once

#include <dlfcn.h>

#include <string_view>

namespace tenplug::cuda::cudnn {

inline void* runtime_library = nullptr;

inline void* loaded(std::string_view name) {
  return name == "libcudart.so.13" ? runtime_library : nullptr;
}

}  // namespace tenplug::cuda::cudnn

#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define CUDNN_FRONTEND_SKIP_JSON_LIB

// Left to itself, the frontend opens the runtimes of both CUDA 12 and 13, and throws if a machine
// has both.
#define dlopen(name, flags) ::tenplug::cuda::cudnn::loaded(name)
#include <cudnn_frontend.h>
#undef dlopen
