// CANN's types and functions, which are found at run time, and its errors as exceptions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <span>
#include <stdexcept>
#include <string>

// Calls a function of CANN's, and throws if it fails.
#define TENPLUG_ACL(name, ...) ::tenplug::ascend::check(::tenplug::ascend::name(__VA_ARGS__), #name)

namespace tenplug::ascend {

#define TYPE(name, meaning) using name = meaning;
#define OPAQUE(name) struct name;
#define ENUM(name) enum name : int {};
#define CONSTANT(type, name, value) inline constexpr auto name = static_cast<type>(value);
#define FUNCTION(result, name, ...) inline result (*name)(__VA_ARGS__) = nullptr;
#include "cann/declarations.h"

using Libraries = std::span<void* const>;

// Returns the address of a symbol in the first library that has it, or null.
void* find_symbol(Libraries libraries, const std::string& name);

// Finds every function above, or throws and names one that is missing.
void load_functions(Libraries libraries);

// Python sees a MemoryError.
class NoRoom : public std::bad_alloc {
 public:
  explicit NoRoom(std::string message) : message_(std::move(message)) {}

  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

// Throws NoRoom or std::runtime_error, with what CANN has to say about it.
[[noreturn]] void fail(int code, const std::string& call);

inline void check(int code, const char* call) {
  if (code != ACL_SUCCESS) fail(code, call);
}

}  // namespace tenplug::ascend
