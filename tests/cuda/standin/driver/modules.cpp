#include "modules.h"

#include <dlfcn.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "blocks.h"
#include "hardware.h"
#include "image.h"
#include "memory.h"
#include "streams.h"

namespace standin {

unsigned* launch_bound = nullptr;

namespace {

struct Module {
  ~Module() { dlclose(library); }

  Context* context;
  void* library;
  Elf64_Phdr shared;
  std::map<std::string, CUfunction> functions = {};
  bool loaded = true;
};

struct Function {
  std::shared_ptr<Module> module;
  const Kernel* kernel;
  std::vector<std::size_t> offsets = {};
  std::size_t parameter_bytes = 0;
  unsigned most_threads = 0;
};

// Aligned for any parameter.
struct alignas(64) ParameterChunk {
  char bytes[64];
};

auto& module_handles() {
  static auto& handles = *new Handles<CUmodule, Module>("modules");
  return handles;
}

auto& function_handles() {
  static auto& handles = *new Handles<CUfunction, Function>("functions");
  return handles;
}

void check_architecture(const Image& image, int device) {
  if (image.architecture <= device && (image.is_ptx || image.architecture / 10 == device / 10)) {
    return;
  }
  throw Refusal{image.is_ptx ? CUDA_ERROR_INVALID_PTX : CUDA_ERROR_NO_BINARY_FOR_GPU,
                "the image is for architecture " + std::to_string(image.architecture) +
                    " and the device has " + std::to_string(device)};
}

void* open_library(const std::string& contents) {
  // dlopen takes a path that it has seen before for the library that it found there.
  static long opened = 0;
  const std::string path = option("cache", "/tmp") + "/module-" + std::to_string(getpid()) + "-" +
                           std::to_string(++opened) + ".so";
  std::ofstream(path, std::ios::binary) << contents;
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  unlink(path.c_str());
  if (!library) throw Refusal{CUDA_ERROR_INVALID_IMAGE, dlerror()};
  return library;
}

std::vector<void*> arguments_in(const Function& function, std::vector<ParameterChunk>& buffer) {
  std::vector<void*> arguments;
  for (std::size_t offset : function.offsets) arguments.push_back(buffer.data()->bytes + offset);
  return arguments;
}

Function describe(std::shared_ptr<Module> module, const Kernel* kernel) {
  Function function{std::move(module), kernel};
  for (unsigned index = 0; index < kernel->parameter_count; ++index) {
    const auto [size, alignment] = kernel->parameters[index];
    function.offsets.push_back((function.parameter_bytes + alignment - 1) / alignment * alignment);
    function.parameter_bytes = function.offsets.back() + size;
  }
  require(function.parameter_bytes <= kMostParameterBytes, CUDA_ERROR_INVALID_IMAGE,
          "the kernel's parameters take more than 32764 bytes");
  std::vector<ParameterChunk> zeros(function.parameter_bytes / sizeof(ParameterChunk) + 1);
  launch_bound = &function.most_threads;
  kernel->run(arguments_in(function, zeros).data());
  launch_bound = nullptr;
  return function;
}

// Parameters are copied by the launch call, and so may change as soon as it returns.
std::vector<ParameterChunk> copy_parameters(const Function& function, void** each, void** extra) {
  std::vector<ParameterChunk> buffer(function.parameter_bytes / sizeof(ParameterChunk) + 1);
  require(!(each && extra), CUDA_ERROR_INVALID_VALUE, "both kernelParams and extra are given");
  if (each) {
    for (std::size_t index = 0; index < function.offsets.size(); ++index) {
      std::memcpy(buffer.data()->bytes + function.offsets[index], each[index],
                  function.kernel->parameters[index].size);
    }
    return buffer;
  }
  const void* packed = nullptr;
  std::size_t size = 0;
  for (; extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) {
      packed = extra[1];
    } else {
      require(extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE, CUDA_ERROR_INVALID_VALUE, "unknown extra");
      size = *static_cast<std::size_t*>(extra[1]);
    }
  }
  if (size != function.parameter_bytes || (size && !packed)) {
    throw Refusal{size > function.parameter_bytes ? CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
                                                  : CUDA_ERROR_INVALID_VALUE,
                  std::string(function.kernel->name) + " takes " +
                      std::to_string(function.parameter_bytes) + " bytes of parameters, not " +
                      std::to_string(packed ? size : 0)};
  }
  if (size) std::memcpy(buffer.data(), packed, size);
  return buffer;
}

void check_shape(const Function& function, const char* what, uint3 shape, uint3 largest,
                 double most) {
  const auto [x, y, z] = shape;
  const double count = double(x) * y * z;
  if (count > 0 && count <= most && x <= largest.x && y <= largest.y && z <= largest.z) return;
  throw Refusal{CUDA_ERROR_INVALID_VALUE, std::string(function.kernel->name) + " cannot have a " +
                                              what + " of " + spell(shape)};
}

void unload(Module& module) {
  module.loaded = false;
  for (const auto& [name, handle] : module.functions) function_handles().remove(handle);
}

}  // namespace

void unload_modules(Context& context) {
  module_handles().remove_if([&](Module& module) {
    if (module.context == &context) unload(module);
    return !module.loaded;
  });
}

extern "C" CUresult cuModuleLoadData(CUmodule* handle, const void* data) {
  return call(__func__, [&] {
    Context& context = current();
    CUmodule& result = out(handle);
    require(data, CUDA_ERROR_INVALID_VALUE, "the image is null");
    const std::optional<Image> image = Image::unpack(static_cast<const char*>(data));
    if (!image) throw Refusal{CUDA_ERROR_INVALID_IMAGE};
    check_architecture(*image, context.architecture);
    result = module_handles().add(std::shared_ptr<Module>(
        new Module{&context, open_library(image->library), shared_segment(image->library)}));
  });
}

extern "C" CUresult cuModuleUnload(CUmodule handle) {
  return call(__func__, [&] {
    Module& module = *module_handles().at(handle);
    require(module.context == &current(), CUDA_ERROR_INVALID_CONTEXT,
            "the module is not of the current context");
    unload(module);
    module_handles().remove(handle);
  });
}

extern "C" CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  return call(__func__, [&] {
    current();
    CUfunction& result = out(function);
    const auto& module = module_handles().at(handle);
    require(name, CUDA_ERROR_INVALID_VALUE, "the name is null");
    if (!module->functions.contains(name)) {
      const void* symbol = dlsym(module->library, (std::string("kernel") + name).c_str());
      if (!symbol) throw Refusal{CUDA_ERROR_NOT_FOUND};
      const auto made =
          std::make_shared<Function>(describe(module, static_cast<const Kernel*>(symbol)));
      module->functions[name] = function_handles().add(made);
    }
    result = module->functions[name];
  });
}

extern "C" CUresult cuFuncGetParamInfo(CUfunction handle, std::size_t index, std::size_t* offset,
                                       std::size_t* size) {
  return call(__func__, [&] {
    const Function& function = *function_handles().at(handle);
    if (index >= function.offsets.size()) throw Refusal{CUDA_ERROR_INVALID_VALUE};
    out(offset) = function.offsets[index];
    if (size) *size = function.kernel->parameters[index].size;
  });
}

extern "C" CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction handle) {
  return call(__func__, [&] {
    current();
    const Function& function = *function_handles().at(handle);
    const std::map<CUfunction_attribute, int> known{
        {CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function.most_threads},
        {CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function.module->shared.p_memsz},
        {CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES, 0},
        {CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, 0},
        {CU_FUNC_ATTRIBUTE_NUM_REGS, 32},
        {CU_FUNC_ATTRIBUTE_BINARY_VERSION, function.module->context->architecture},
    };
    require(known.contains(which), CUDA_ERROR_INVALID_VALUE, "the attribute is not emulated");
    out(value) = known.at(which);
  });
}

extern "C" CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y,
                                   unsigned grid_z, unsigned block_x, unsigned block_y,
                                   unsigned block_z, unsigned dynamic_shared, CUstream stream,
                                   void** parameters, void** extra) {
  return call(__func__, [&] {
    const std::shared_ptr<Function> function = function_handles().at(handle);
    require(function->module->context == &current(), CUDA_ERROR_INVALID_HANDLE,
            "the function is not of the current context");
    const uint3 grid{grid_x, grid_y, grid_z}, block{block_x, block_y, block_z};
    check_shape(*function, "grid", grid, kLargestGrid, 0x1p63);
    check_shape(*function, "block", block, kLargestBlock, function->most_threads);
    require(dynamic_shared == 0, CUDA_ERROR_INVALID_VALUE, "dynamic shared memory is not emulated");
    submit(stream, function->kernel->name,
           [=, buffer = copy_parameters(*function, parameters, extra)]() mutable {
             const Module& module = *function->module;
             if (!module.loaded) fault(CUDA_ERROR_LAUNCH_FAILED, "its module was unloaded first");
             run_grid({function->kernel, arguments_in(*function, buffer).data(), grid, block,
                       module.shared.p_memsz, module.shared.p_align});
           });
  });
}

}  // namespace standin
