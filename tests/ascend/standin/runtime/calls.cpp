#include "runtime/calls.h"

#include <pthread.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <sstream>

namespace cann {
namespace {

struct Function {
  long calls = 0;
  std::map<long, int> failures;  // By the number of the call.
  std::map<long, int> faults;
};

struct Books {
  Books() {
    read_plans("FAIL", &Function::failures);
    read_plans("FAULT", &Function::faults);
  }

  // Reads "NAME:NTH[:STATUS],...".
  void read_plans(const char* name, std::map<long, int> Function::* plans) {
    std::istringstream entries(option(name));
    for (std::string entry; std::getline(entries, entry, ',');) {
      char function[100] = "";
      long nth = 1;
      int status = 0;
      std::sscanf(entry.c_str(), " %99[^:]:%ld:%d", function, &nth, &status);
      (functions[function].*plans)[nth] = status;
    }
  }

  std::mutex lock;
  std::map<std::string, Function, std::less<>> functions;
  std::map<std::string, long, std::less<>> ledger;
};

bool forked = false;
thread_local char recent_error[1024], given_error[1024];

template <class Map>
auto& entry(Map& map, std::string_view name) {
  const auto found = map.find(name);
  return found != map.end() ? found->second : map[std::string(name)];
}

Function& function_named(std::string_view name) { return entry(forever<Books>().functions, name); }

int usual_failure(std::string_view function) {
  if (function.starts_with("aclrtMalloc")) return kOutOfMemory;
  if (function.starts_with("aclnn")) return kNnInternal;
  return function == "aclInit" ? kInternal : kDriver;
}

// The prefixes that CANN gives its messages, by the part of it that speaks.
const char* message_code(std::string_view function, int status) {
  if (status == kOutOfMemory) return "EL0004";
  if (status == kCoreFault || status == kVectorFault) return "EZ9999";
  return function.starts_with("aclnn") ? "EZ1001" : "EE1001";
}

std::string formatted(const char* format, va_list arguments) {
  char buffer[900];
  std::vsnprintf(buffer, sizeof buffer, format, arguments);
  return buffer;
}

int fail(const char* function, const Refusal& refusal) {
  std::snprintf(recent_error, sizeof recent_error, "%s: %s: %s (emulated)\n",
                message_code(function, refusal.status), function, refusal.why.c_str());
  if (refusal.misuse) complain(function + (": " + refusal.why));
  return refusal.status;
}

}  // namespace

std::string text(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  std::string result = formatted(format, arguments);
  va_end(arguments);
  return result;
}

void refuse(int status, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  Refusal refusal{status, formatted(format, arguments)};
  va_end(arguments);
  throw refusal;
}

void complain(const std::string& message) {
  std::fprintf(stderr, "emulated CANN: %s\n", message.c_str());
}

std::string option(const char* name, const char* otherwise) {
  const char* value = std::getenv(text("CANN_STANDIN_%s", name).c_str());
  return value && *value ? value : otherwise;
}

int64_t number_option(const char* name, int64_t otherwise) {
  const std::string value = option(name);
  return value.empty() ? otherwise : std::atoll(value.c_str());
}

long& live(std::string_view kind) { return entry(forever<Books>().ledger, kind); }

void report_leaks(bool finalized) {
  const std::string wanted = option("LEAKS", "descriptors");
  if (wanted == "none") return;
  const std::lock_guard held(forever<Books>().lock);
  if (!finalized) complain("the process ends without aclFinalize");
  const auto report = [](std::initializer_list<const char*> kinds) {
    for (const char* kind : kinds) {
      if (live(kind)) complain(text("leaked %s: %ld", kind, live(kind)));
    }
  };
  report({"tensors", "scalars", "arrays", "lists", "executors"});
  if (wanted == "all") report({"allocations", "pinned_allocations", "streams", "events"});
}

bool in_forked_child() { return forked; }

bool fault_injected(const char* function) {
  const Function& books = function_named(function);
  return books.faults.contains(books.calls);
}

int enter(const char* function, void (*run)(void*), void* body) {
  [[maybe_unused]] static const int watching =
      pthread_atfork(nullptr, nullptr, [] { forked = true; });
  if (forked) return fail(function, {kDriver, "CANN was in use before this process was forked"});
  const std::lock_guard held(forever<Books>().lock);
  try {
    Function& books = function_named(function);
    if (const auto planned = books.failures.find(++books.calls); planned != books.failures.end()) {
      const int status = planned->second ? planned->second : usual_failure(function);
      throw Refusal{status, "an injected failure", false};
    }
    run(body);
    return kSuccess;
  } catch (const Refusal& refusal) {
    return fail(function, refusal);
  }
}

void* new_handle() {
  // No process can map these addresses.
  static uintptr_t last = uintptr_t{0x00ca} << 48;
  return reinterpret_cast<void*>(last += 64);
}

extern "C" {

const char* aclGetRecentErrMsg() {
  std::copy_n(recent_error, sizeof recent_error, given_error);
  recent_error[0] = '\0';
  return given_error[0] ? given_error : nullptr;
}

long standin_calls(const char* function) {
  const std::lock_guard held(forever<Books>().lock);
  return function_named(function).calls;
}

long standin_live(const char* kind) {
  const std::lock_guard held(forever<Books>().lock);
  return live(kind);
}

void standin_fail(const char* function, long nth, int status) {
  const std::lock_guard held(forever<Books>().lock);
  Function& books = function_named(function);
  books.failures[books.calls + nth] = status;
}

void standin_fault(const char* function, long nth) {
  const std::lock_guard held(forever<Books>().lock);
  Function& books = function_named(function);
  books.faults[books.calls + nth] = 0;
}

}  // extern "C"
}  // namespace cann
