// Shows a program to NVIDIA's own NVRTC, which needs no GPU.
#include <dlfcn.h>

#include "cache.h"

namespace standin {
namespace {

void* open_real_nvrtc(const std::string& folder) {
  // NVRTC opens its builtins by their bare name, which succeeds once they are loaded.
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with("libnvrtc-builtins.so")) {
      dlopen(entry.path().c_str(), RTLD_NOW);
    }
  }
  void* library = dlopen((folder + "/libnvrtc.so.13").c_str(), RTLD_NOW);
  if (!library) throw std::runtime_error(dlerror());
  return library;
}

#define STANDIN_REAL(function) reinterpret_cast<decltype(&function)>(dlsym(library, #function))

void compile_with(void* library, const Source& source, const Options& options) {
  // Its cache lives in the driver, which it would initialise.
  std::vector<const char*> names, texts, flags{"--no-cache"};
  for (const auto& [name, text] : source.headers) {
    names.push_back(name.c_str());
    texts.push_back(text.c_str());
  }
  for (const std::string& flag : options.as_given) {
    if (flag != flags[0]) flags.push_back(flag.c_str());
  }
  nvrtcProgram program;
  nvrtcResult result = STANDIN_REAL(nvrtcCreateProgram)(
      &program, source.text.c_str(), source.name.c_str(), names.size(), texts.data(), names.data());
  if (result != NVRTC_SUCCESS) throw Rejection{result, "the real NVRTC refuses the program"};
  for (const std::string& expression : source.expressions) {
    STANDIN_REAL(nvrtcAddNameExpression)(program, expression.c_str());
  }
  result = STANDIN_REAL(nvrtcCompileProgram)(program, flags.size(), flags.data());
  std::size_t size = 1;
  STANDIN_REAL(nvrtcGetProgramLogSize)(program, &size);
  std::string log(size, '\0');
  STANDIN_REAL(nvrtcGetProgramLog)(program, log.data());
  STANDIN_REAL(nvrtcDestroyProgram)(&program);
  if (result != NVRTC_SUCCESS)
    throw Rejection{result, "the real NVRTC says:\n" + log.erase(size - 1)};
}

}  // namespace

void compile_for_device(const Source& source, const Options& options, const std::string& folder) {
  const auto bytes = std::filesystem::file_size(folder + "/libnvrtc.so.13");
  cached("NVRTC of " + std::to_string(bytes) + " bytes" + identity(source, options), [&] {
    static void* const library = open_real_nvrtc(folder);
    compile_with(library, source, options);
    return "accepted";
  });
}

}  // namespace standin
