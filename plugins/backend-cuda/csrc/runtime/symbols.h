// Finding a library's functions at run time, with the types that its header gives them.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

// NVIDIA's headers rename some functions, such as cuMemAlloc to cuMemAlloc_v2. These macros expand
// `name` first, so that the symbol that is looked up is the one that is declared.
#define TENPLUG_DECLARE(name) decltype(&::name) name = nullptr;
#define TENPLUG_RESOLVE(name) ::tenplug::cuda::resolve(library, TENPLUG_QUOTE(name), name);
#define TENPLUG_QUOTE(name) #name

namespace tenplug::cuda {

template <class Function>
void resolve(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  if (!function) throw std::runtime_error(std::string("the symbol ") + name + " is missing");
}

}  // namespace tenplug::cuda
