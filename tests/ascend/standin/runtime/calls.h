// What every entry point shares: the lock, errors, options, injected failures and the ledger.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cann {

enum Status : int {
  kSuccess = 0,
  kInvalidParam = 100000,
  kUninitialised = 100001,
  kRepeatedInit = 100002,
  kRtInvalidParam = 107000,
  kInvalidDevice = 107001,
  kNoContext = 107002,
  kWrongContext = 107003,
  kNoTimestamp = 107006,
  kNnNullPointer = 161001,
  kNnInvalidParam = 161002,
  kUnsupported = 207000,
  kOutOfMemory = 207001,
  kNoDevice = 207004,
  kNoStreamLeft = 207008,
  kNnRuntime = 361001,
  kInternal = 500000,
  kCoreFault = 507015,
  kVectorFault = 507035,
  kDriver = 507899,
  kNnInternal = 561000,
  kNnNullInside = 561103,
};

// Ends a call with `status`. Misuse, unlike a state of the machine, is also told on stderr.
struct Refusal {
  int status;
  std::string why;
  bool misuse = true;
};

// `%s` takes only C strings.
[[gnu::format(printf, 1, 2)]] std::string text(const char* format, ...);
[[noreturn, gnu::format(printf, 2, 3)]] void refuse(int status, const char* format, ...);
#define REQUIRE(condition, status, ...) ((condition) ? void() : ::cann::refuse(status, __VA_ARGS__))

template <class T>
T& pointee(T* pointer) {
  REQUIRE(pointer, kInvalidParam, "a pointer argument is null");
  return *pointer;
}

void complain(const std::string& message);

std::string option(const char* name, const char* otherwise = "");
int64_t number_option(const char* name, int64_t otherwise);

// The count of one kind of live thing, as `standin_live` gives it.
long& live(std::string_view kind);
void report_leaks(bool finalized);
bool in_forked_child();

// Whether the kernel that the running call queues is to fault.
bool fault_injected(const char* function);

// Never destroyed, because a client may still call while the process exits.
template <class T>
T& forever() {
  static T& only = *new T;
  return only;
}

int enter(const char* function, void (*run)(void*), void* body);

// Runs an entry point's body under the one lock, and turns a refusal into a status.
template <class Body>
int call(const char* function, Body body) {
  return enter(function, [](void* erased) { (*static_cast<Body*>(erased))(); }, &body);
}

// Handles are numbers that are never reused nor dereferenced, so a stale one is always caught.
void* new_handle();

}  // namespace cann
