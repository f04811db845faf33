// Element types, under CANN's numbers, and the rules that combine them. Complex ones are not
// played.
#pragma once

#include <cstdint>

namespace cann {

enum DType : int {
  kUndefined = -1,
  kF32 = 0,
  kF16 = 1,
  kI8 = 2,
  kI32 = 3,
  kU8 = 4,
  kI16 = 6,
  kU16 = 7,
  kU32 = 8,
  kI64 = 9,
  kU64 = 10,
  kF64 = 11,
  kBool = 12,
  kBF16 = 27,
};

struct DTypes {
  constexpr DTypes(DType only) : bits(only >= 0 && only < 32 ? 1u << only : 0) {}
  constexpr bool has(DType dtype) const { return bits & DTypes(dtype).bits; }
  uint32_t bits;
};

constexpr DTypes operator|(DTypes left, DTypes right) { return left.bits |= right.bits, left; }
constexpr DTypes operator|(DType left, DType right) { return DTypes(left) | DTypes(right); }

// The floats of the AI Core. float64 runs on the AI CPU, where it runs at all.
constexpr DTypes kCoreFloats = kF16 | kBF16 | kF32;
constexpr DTypes kFloats = kCoreFloats | kF64;
constexpr DTypes kIndices = kI32 | kI64;
constexpr DTypes kIntegers = kIndices | kI8 | kI16 | kU8;
constexpr DTypes kWideUnsigned = kU16 | kU32 | kU64;
constexpr DTypes kNumbers = kFloats | kIntegers;
constexpr DTypes kUsual = kNumbers | kBool;
constexpr DTypes kAny = kUsual | kWideUnsigned;

const char* name_of(DType dtype);
int width_of(DType dtype);
constexpr bool is_float(DType dtype) { return kFloats.has(dtype); }

// The type in which two tensors, or a tensor and a scalar, are combined. Refuses if there is none.
DType promote(DType left, DType right);
DType promote_with_scalar(DType tensor, DType scalar);

// Whether an op will store a result of type `from` in an output of type `to`.
bool can_cast(DType from, DType to);

// Between double and the floats of 16 bits, of which `mantissa` are the fraction.
uint16_t narrow(double value, int mantissa);
double widen(uint16_t bits, int mantissa);
constexpr int kF16Mantissa = 10, kBF16Mantissa = 7;

// The nearest value of a float type.
double round_to(DType dtype, double value);
// The value that an integer type keeps.
int64_t wrap_to(DType dtype, int64_t value);
// Toward zero. NaN gives 0, and values beyond 64 bits saturate.
int64_t to_integer(double value);

}  // namespace cann
