// NVRTC's entry points.
#include <algorithm>
#include <fstream>
#include <utility>

#include "image.h"
#include "program.h"
#include "standin.h"

struct _nvrtcProgram {
  standin::Source source;
  bool attempted = false, has_cubin = false;
  std::string log;
  std::optional<standin::Image> image;
  std::map<std::string, std::string> lowered_names;
};

namespace standin {
namespace {

// Those of NVRTC 13.0.
constexpr int kArchitectures[]{75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};

bool is_any(const std::string& word, std::initializer_list<const char*> choices) {
  return std::ranges::any_of(choices, [&](const char* choice) { return word == choice; });
}

bool parse_option(const std::string& given, Options& options) {
  const std::size_t equals = given.find('=');
  const std::string name = given.substr(0, equals);
  const std::string value = equals == std::string::npos ? "" : given.substr(equals + 1);
  if (is_any(name, {"--gpu-architecture", "-arch"})) {
    options.virtual_architecture = value.starts_with("compute_");
    options.architecture = std::atoi(value.c_str() + value.find('_') + 1);
    return (options.virtual_architecture || value.starts_with("sm_")) &&
           std::ranges::count(kArchitectures, options.architecture);
  }
  if (is_any(name, {"--std", "-std"})) {
    options.standard = value;
    return is_any(value, {"c++17", "c++20"});
  }
  if (is_any(name, {"--fmad", "-fmad"})) {
    options.fused_multiply_add = value == "true";
    return is_any(value, {"true", "false"});
  }
  if (is_any(name, {"--define-macro", "--include-path"})) {
    options.preprocessor.push_back((name == "--define-macro" ? "-D" : "-I") + value);
    return !value.empty();
  }
  if (given.starts_with("-D") || given.starts_with("-U") || given.starts_with("-I")) {
    options.preprocessor.push_back(given);
    return given.size() > 2;
  }
  return is_any(given, {"-default-device", "--device-as-default-execution-space", "-lineinfo",
                        "--generate-line-info", "-w", "--disable-warnings", "-minimal", "--minimal",
                        "--ftz=false", "--prec-div=true", "--prec-sqrt=true", "--device-int128",
                        "-device-int128", "--extra-device-vectorization", "--no-cache"}) ||
         is_any(name, {"--diag-suppress", "-diag-suppress"});
}

void compile(_nvrtcProgram& program, const std::vector<std::string>& given) {
  Options options;
  options.as_given = given;
  for (const std::string& each : given) {
    if (parse_option(each, options)) continue;
    throw Rejection{NVRTC_ERROR_INVALID_OPTION, "invalid, or not emulated: " + each};
  }
  const Source& source = program.source;
  for (const std::string& expression : source.expressions) {
    program.lowered_names[expression] = lowered_name(expression);
    if (const std::string path = option("names"); !path.empty()) {
      std::ofstream(path, std::ios::app) << expression + "\n";
    }
  }
  if (const std::string folder = option("real_nvrtc"); !folder.empty()) {
    compile_for_device(source, options, folder);
  }
  program.image = Image{false, options.architecture, compile_for_host(source, options)};
  program.has_cubin = !options.virtual_architecture;
}

// Checks what all calls on a program check. `places` are pointers that must not be null.
template <class Body>
nvrtcResult with(const char* function, nvrtcProgram program,
                 std::initializer_list<const void*> places, Body body) {
  if (const int status = injected_failure(function, NVRTC_ERROR_INTERNAL_ERROR)) {
    return nvrtcResult(status);
  }
  if (!program) return NVRTC_ERROR_INVALID_PROGRAM;
  if (std::ranges::count(places, nullptr)) return NVRTC_ERROR_INVALID_INPUT;
  return body();
}

nvrtcResult give_size(const std::string& bytes, std::size_t* size) {
  *size = bytes.size();
  return NVRTC_SUCCESS;
}

nvrtcResult give(const std::string& bytes, char* place) {
  bytes.copy(place, bytes.size());
  return NVRTC_SUCCESS;
}

std::string cubin_of(nvrtcProgram program) {
  return program->has_cubin ? program->image->pack() : "";
}

std::string ptx_of(nvrtcProgram program) {
  if (!program->image) return {'\0'};
  return Image{true, program->image->architecture, program->image->library}.pack() + '\0';
}

}  // namespace

extern "C" {

const char* nvrtcGetErrorString(nvrtcResult result) {
#define STANDIN_NAME(name) \
  if (result == name) return #name;
  STANDIN_NAME(NVRTC_SUCCESS)
  STANDIN_NAME(NVRTC_ERROR_OUT_OF_MEMORY)
  STANDIN_NAME(NVRTC_ERROR_PROGRAM_CREATION_FAILURE)
  STANDIN_NAME(NVRTC_ERROR_INVALID_INPUT)
  STANDIN_NAME(NVRTC_ERROR_INVALID_PROGRAM)
  STANDIN_NAME(NVRTC_ERROR_INVALID_OPTION)
  STANDIN_NAME(NVRTC_ERROR_COMPILATION)
  STANDIN_NAME(NVRTC_ERROR_BUILTIN_OPERATION_FAILURE)
  STANDIN_NAME(NVRTC_ERROR_NO_NAME_EXPRESSIONS_AFTER_COMPILATION)
  STANDIN_NAME(NVRTC_ERROR_NO_LOWERED_NAMES_BEFORE_COMPILATION)
  STANDIN_NAME(NVRTC_ERROR_NAME_EXPRESSION_NOT_VALID)
  STANDIN_NAME(NVRTC_ERROR_INTERNAL_ERROR)
  return "NVRTC_ERROR unknown";
}

nvrtcResult nvrtcVersion(int* major, int* minor) {
  if (!major || !minor) return NVRTC_ERROR_INVALID_INPUT;
  *major = 13;
  *minor = 0;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  if (!count) return NVRTC_ERROR_INVALID_INPUT;
  *count = std::size(kArchitectures);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* architectures) {
  if (!architectures) return NVRTC_ERROR_INVALID_INPUT;
  std::ranges::copy(kArchitectures, architectures);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* text, const char* name,
                               int header_count, const char* const* headers,
                               const char* const* header_names) {
  if (const int status = injected_failure(__func__, NVRTC_ERROR_PROGRAM_CREATION_FAILURE)) {
    return nvrtcResult(status);
  }
  if (!program) return NVRTC_ERROR_INVALID_PROGRAM;
  if (!text || header_count < 0 || (header_count > 0 && !(headers && header_names))) {
    return NVRTC_ERROR_INVALID_INPUT;
  }
  Source source{name && *name ? name : "default_program", text, {}, {}};
  for (int index = 0; index < header_count; ++index) {
    source.headers.emplace(header_names[index], headers[index]);
  }
  (*program = new _nvrtcProgram)->source = std::move(source);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  return with(__func__, program ? *program : nullptr, {}, [&] {
    delete std::exchange(*program, nullptr);
    return NVRTC_SUCCESS;
  });
}

nvrtcResult nvrtcAddNameExpression(nvrtcProgram program, const char* expression) {
  return with(__func__, program, {expression}, [&] {
    if (program->attempted) return NVRTC_ERROR_NO_NAME_EXPRESSIONS_AFTER_COMPILATION;
    auto& expressions = program->source.expressions;
    if (!std::ranges::count(expressions, expression)) expressions.push_back(expression);
    return NVRTC_SUCCESS;
  });
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  return with(__func__, program, {}, [&] {
    if (count < 0 || (count > 0 && !options)) return NVRTC_ERROR_INVALID_INPUT;
    program->attempted = true;
    try {
      compile(*program, {options, options + count});
      return NVRTC_SUCCESS;
    } catch (const Rejection& rejection) {
      program->log = rejection.log;
      return rejection.result;
    } catch (const std::exception& error) {
      program->log = program->source.name + ": error: " + error.what();
      return NVRTC_ERROR_COMPILATION;
    }
  });
}

nvrtcResult nvrtcGetLoweredName(nvrtcProgram program, const char* expression, const char** name) {
  return with(__func__, program, {expression, name}, [&] {
    if (!program->image) return NVRTC_ERROR_NO_LOWERED_NAMES_BEFORE_COMPILATION;
    const auto found = program->lowered_names.find(expression);
    if (found == program->lowered_names.end()) return NVRTC_ERROR_NAME_EXPRESSION_NOT_VALID;
    *name = found->second.c_str();
    return NVRTC_SUCCESS;
  });
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, std::size_t* size) {
  return with(__func__, program, {size}, [&] { return give_size(program->log + '\0', size); });
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  return with(__func__, program, {log}, [&] { return give(program->log + '\0', log); });
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, std::size_t* size) {
  return with(__func__, program, {size}, [&] { return give_size(cubin_of(program), size); });
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  return with(__func__, program, {cubin}, [&] { return give(cubin_of(program), cubin); });
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, std::size_t* size) {
  return with(__func__, program, {size}, [&] { return give_size(ptx_of(program), size); });
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* ptx) {
  return with(__func__, program, {ptx}, [&] { return give(ptx_of(program), ptx); });
}

}  // extern "C"
}  // namespace standin
