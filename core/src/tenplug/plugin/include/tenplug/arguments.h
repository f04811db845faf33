// The arguments of one launch, free of Python objects.
#pragma once

#include <cstdint>
#include <span>

namespace tenplug {

// What a launch takes in one position. A signature is a string of these.
enum class Slot : char {
  kAbsent = '-',
  kRead = 'r',
  kWritten = 'w',
  kInteger = 'i',  // Stored in 64 bits, whose first bytes are the same number in a narrower type.
  kFloat = 'f',
  kDouble = 'd',
  kComplexFloat = 'F',
  kComplexDouble = 'D',
};

inline constexpr int kMaxArguments = 16;  // Of one launch. A replay takes any number of buffers.

template <class Block>
struct Argument {
  Slot slot;
  Block* block;  // Null unless this is a buffer.
  union {
    char* data;
    uint64_t integer;
    float single;
    double real;
    float singles[2];  // The real part, then the imaginary one.
    double reals[2];
  };

  // A number has an address too, so a host kernel reads it as a tensor whose strides are zero.
  char* address() {
    return block || slot == Slot::kAbsent ? data : reinterpret_cast<char*>(&integer);
  }
};

template <class Block>
using Arguments = std::span<Argument<Block>>;

}  // namespace tenplug
