#include "api.h"

#include <pthread.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <sstream>

#include "contexts.h"

namespace standin {
namespace {

struct Tally {
  long calls = 0;
  long failing_call = 0;
  int status = 0;
};

struct Books {
  Books() {
    std::istringstream requests(option("fail"));
    for (std::string request; std::getline(requests, request, ',');) {
      char function[128];
      Tally tally{.failing_call = 1};
      std::sscanf(request.c_str(), "%127[^:]:%ld:%d", function, &tally.failing_call, &tally.status);
      tallies[function] = tally;
    }
  }

  std::recursive_mutex lock;
  std::map<std::string, Tally, std::less<>> tallies;
  std::map<std::string, long> held;
};

std::atomic<bool> initialised, forked;

// Functions go by the names in the documents: cuMemAlloc, and not cuMemAlloc_v2.
std::string documented(std::string_view function) {
  return std::string(function.substr(0, function.rfind("_v")));
}

// A child of fork has only the forking thread, and so must not inherit a lock that another holds.
[[gnu::constructor]] void watch_forks() {
  pthread_atfork([] { forever<Books>().lock.lock(); }, [] { forever<Books>().lock.unlock(); },
                 [] {
                   new (&forever<Books>().lock) std::recursive_mutex;
                   forked = forked || initialised;
                 });
}

}  // namespace

std::string option(const std::string& name, const std::string& otherwise) {
  std::string variable = "STANDIN_";
  for (char letter : name) variable += char(std::toupper(letter));
  const char* value = std::getenv(variable.c_str());
  return value && *value ? value : otherwise;
}

long number_option(const std::string& name, long otherwise) {
  return std::stol(option(name, std::to_string(otherwise)));
}

std::string hex(const void* address) {
  char text[24];
  std::snprintf(text, sizeof text, "0x%lx", reinterpret_cast<unsigned long>(address));
  return text;
}

void complain(const std::string& message) {
  std::fprintf(stderr, "emulated CUDA: %s\n", message.c_str());
}

long& live(const std::string& kind) { return forever<Books>().held[kind]; }

int injected_failure(const char* function, int usual) {
  const std::lock_guard guard(forever<Books>().lock);
  Tally& tally = forever<Books>().tallies[documented(function)];
  if (++tally.calls != tally.failing_call) return 0;
  return tally.status ? tally.status : usual;
}

CUresult locked(const char* function, const std::function<void()>& body) {
  if (!initialised || forked) return CUDA_ERROR_NOT_INITIALIZED;
  const std::lock_guard guard(forever<Books>().lock);
  try {
    body();
    return CUDA_SUCCESS;
  } catch (const Refusal& refusal) {
    if (!refusal.why.empty()) complain(documented(function) + ": " + refusal.why);
    return refusal.error;
  }
}

CUresult call(const char* function, const std::function<void()>& body) {
  const bool allocates = std::string_view(function).find("Alloc") != std::string_view::npos;
  const CUresult usual = allocates ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
  if (const int status = injected_failure(function, usual)) return CUresult(status);
  return locked(function, body);
}

extern "C" long standin_calls(const char* function) {
  const std::lock_guard guard(forever<Books>().lock);
  return forever<Books>().tallies[function].calls;
}

extern "C" long standin_live(const char* kind) {
  const std::lock_guard guard(forever<Books>().lock);
  return live(kind);
}

extern "C" void standin_fail(const char* function, int nth_from_now, int status) {
  const std::lock_guard guard(forever<Books>().lock);
  Tally& tally = forever<Books>().tallies[function];
  tally.failing_call = tally.calls + nth_from_now;
  tally.status = status;
}

extern "C" CUresult cuInit(unsigned flags) {
  if (const int status = injected_failure(__func__, CUDA_ERROR_UNKNOWN)) return CUresult(status);
  if (forked) return CUDA_ERROR_NOT_INITIALIZED;
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  const std::lock_guard guard(forever<Books>().lock);
  if (contexts().empty()) return CUDA_ERROR_NO_DEVICE;
  initialised = true;
  return CUDA_SUCCESS;
}

// NVIDIA's own libraries call this without checking that it exists.
extern "C" CUresult cuGetExportTable(const void**, const CUuuid*) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

extern "C" CUresult cuDriverGetVersion(int* version) {
  if (const int status = injected_failure(__func__, CUDA_ERROR_UNKNOWN)) return CUresult(status);
  if (!version) return CUDA_ERROR_INVALID_VALUE;
  *version = number_option("driver", 13000);
  return CUDA_SUCCESS;
}

}  // namespace standin
