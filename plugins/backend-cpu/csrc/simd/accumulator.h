// A machine with one accumulator, several vectors wide, for runs of the cheapest float ops.
//
// Such an op's own loop is bound by its store. With the running value kept in registers, eight of
// them take no longer than one trip through memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "layout/dtype.h"

namespace tenplug::cpu {

// An array, as so many bytes on from one of a list of pointers.
struct Address {
  int base, offset;

  char* among(char* const* bases) const { return bases[base] + offset; }
};

struct Move {
  // From kSubtract on, each op is followed by its twin, in which the accumulator is the second
  // input.
  // clang-format off
  enum Code {
    kEnd, kLoad, kStore, kAdd, kMultiply, kNegative, kAbs, kRelu, kSqrt,
    kSubtract, kSubtractFrom, kDivide, kDivideInto,
    kMaximum, kMaximumSwapped, kMinimum, kMinimumSwapped,
  };
  // clang-format on

  Code code;
  Address operand = {};
  bool number = false;      // Whether all elements of the operand are the same.
  bool prefetches = false;  // Whether to ask for the elements that later rounds will need.

  static std::optional<Code> code_of(std::string_view op);
  static Code swapped(Code code) { return code < kSubtract ? code : static_cast<Code>(code + 1); }
};

// A whole number of accumulators, for every dtype and instruction set.
inline constexpr int kWholeAccumulators = 384;

// Runs `moves`, up to kEnd, on as many whole accumulators as `count` elements fill, and returns how
// many elements those are.
int64_t accumulate(DType dtype, const Move* moves, char* const* bases, int64_t count);

}  // namespace tenplug::cpu
