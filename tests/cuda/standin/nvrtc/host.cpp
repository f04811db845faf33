// Builds a program for the host: preprocess, translate, compile, link.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include "cache.h"
#include "hardware.h"
#include "standin.h"
#include "translate.h"

namespace standin {
namespace {

using Command = std::vector<std::string>;

Command operator+(Command command, const Command& more) {
  command.insert(command.end(), more.begin(), more.end());
  return command;
}

class Scratch {
 public:
  Scratch() : folder_(STANDIN_FOLDER "/scratch-XXXXXX") {
    if (!mkdtemp(folder_.data())) throw std::runtime_error("cannot create " + folder_);
  }

  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  std::filesystem::path operator/(const std::string& name) const { return folder_ + "/" + name; }

  // The caller's environment, its streams and its Ctrl-C are no business of the tools.
  void run(const Command& command) const {
    std::vector<char*> arguments;
    for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
    arguments.push_back(nullptr);
    std::string path = "PATH=" + tools().string() + ":/usr/bin:/bin";
    char* environment[]{path.data(), nullptr};
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addchdir_np(&files, folder_.c_str());
    posix_spawn_file_actions_addopen(&files, 2, "log", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    pid_t child;
    const int error =
        posix_spawn(&child, arguments[0], &files, &attributes, arguments.data(), environment);
    posix_spawn_file_actions_destroy(&files);
    if (error) throw std::runtime_error("cannot run " + command[0] + ": " + std::strerror(error));
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    if (status != 0) throw Rejection{NVRTC_ERROR_COMPILATION, read_file(*this / "log")};
  }

  static std::filesystem::path tools() {
    return std::filesystem::path(STANDIN_COMPILER).parent_path();
  }

 private:
  std::string folder_;
};

std::string quoted(const std::string& text) {
  std::ostringstream stream;
  stream << std::quoted(text);
  return stream.str();
}

std::string preprocess(const Scratch& scratch, const Source& source, const Options& options) {
  std::string text = "#line 1 " + quoted(source.name) + "\n" + source.text + "\n";
  for (const std::string& expression : source.expressions) {
    text += "#line 1 \"name expression\"\n";
    text += "extern \"C\" __attribute__((visibility(\"default\"))) const standin::Kernel kernel" +
            lowered_name(expression) + " = standin::Entry<(" + expression + ")>::describe(" +
            quoted(expression) + ");\n";
  }
  write_file(scratch / "program.cu", text);
  for (const auto& [name, contents] : source.headers) write_file(scratch / name, contents);
  scratch.run(Command{STANDIN_COMPILER, "-E", "-w", "-xc++", "-std=" + options.standard,
                      "-nostdinc", "-undef", "-I.", "-include", STANDIN_FOLDER "/device/prelude.h",
                      "-D__CUDACC__", "-D__CUDACC_RTC__", "-D__CUDACC_VER_MAJOR__=13",
                      "-D__CUDA_ARCH__=" + std::to_string(10 * options.architecture), "program.cu",
                      "-opreprocessed"} +
              options.preprocessor);
  return read_file(scratch / "preprocessed");
}

Command code_flags(const Options& options) {
  Command flags{"-std=" + options.standard, "-O" + option("optimize", "1")};
  if (!options.fused_multiply_add) return flags + Command{"-ffp-contract=off"};
#ifdef __x86_64__
  if (__builtin_cpu_supports("fma")) flags.push_back("-mfma");
#endif
  // Contraction is one of the expensive optimisations.
  return flags + Command{"-ffp-contract=fast", "-fexpensive-optimizations"};
}

std::string build(const Scratch& scratch, const std::string& preprocessed, const Command& flags) {
  write_file(scratch / "program.ii", translate(preprocessed));
  scratch.run(Command{STANDIN_COMPILER, "-c", "-pipe", "-fPIC", "-fconcepts", "-fvisibility=hidden",
                      "-fno-exceptions", "-fno-rtti", "-fno-asynchronous-unwind-tables",
                      "-fno-stack-protector", "-fno-math-errno", "-fno-gnu-unique",
                      "-Werror=return-type", "-Wno-attributes", "-fno-diagnostics-show-caret",
#ifdef __aarch64__
                      "-mtls-dialect=trad",
#endif
                      "-fsanitize=alignment,bounds,shift-exponent", "-fno-sanitize-recover=all",
                      "program.ii"} +
              flags);
  scratch.run({Scratch::tools() / "ld", "-shared", "-s", "-znoseparate-code", "-znorelro",
               "-znoexecstack", "program.o", STANDIN_DRIVER, "-oprogram.so"});
  std::string library = read_file(scratch / "program.so");
  const Elf64_Phdr shared = shared_segment(library);
  if (shared.p_filesz > 0) throw std::runtime_error("a __shared__ variable has an initializer");
  if (shared.p_memsz > kMostSharedBytes) {
    throw std::runtime_error("the program uses too much shared data: " +
                             std::to_string(shared.p_memsz) + " bytes, of 49152 at most");
  }
  return library;
}

}  // namespace

std::string lowered_name(const std::string& expression) { return "_Z33k" + digest(expression); }

// Cached twice: the first key is quick to find, and the second outlives changes to unused headers.
std::string compile_for_host(const Source& source, const Options& options) {
  const Command flags = code_flags(options);
  std::string flag_key;
  for (const std::string& flag : flags) flag_key += flag;
  return cached(flag_key + identity(source, options), [&] {
    const Scratch scratch;
    const std::string preprocessed = preprocess(scratch, source, options);
    return cached(flag_key + preprocessed, [&] { return build(scratch, preprocessed, flags); });
  });
}

}  // namespace standin
