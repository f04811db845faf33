#include "base/dtypes.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "runtime/calls.h"

namespace cann {
namespace {

double power_of_two(int exponent) { return std::bit_cast<double>(uint64_t(exponent + 1023) << 52); }

int bias_of(int mantissa) { return (1 << (14 - mantissa)) - 1; }

[[noreturn]] void refuse_to_promote(DType left, DType right) {
  refuse(kNnInvalidParam, "%s and %s have no common type", name_of(left), name_of(right));
}

}  // namespace

const char* name_of(DType dtype) {
  static constexpr const char* kNames[] = {
      "DT_FLOAT",  "DT_FLOAT16", "DT_INT8",  "DT_INT32",  "DT_UINT8",  "",       "DT_INT16",
      "DT_UINT16", "DT_UINT32",  "DT_INT64", "DT_UINT64", "DT_DOUBLE", "DT_BOOL"};
  return dtype == kBF16 ? "DT_BFLOAT16" : kAny.has(dtype) ? kNames[dtype] : "an unknown type";
}

int width_of(DType dtype) {
  if ((kF64 | kI64 | kU64).has(dtype)) return 8;
  if ((kF32 | kI32 | kU32).has(dtype)) return 4;
  return (kI8 | kU8 | kBool).has(dtype) ? 1 : 2;
}

DType promote(DType left, DType right) {
  if (left == right) return left;
  if (kWideUnsigned.has(left) || kWideUnsigned.has(right)) refuse_to_promote(left, right);
  if (left == kBool || right == kBool) return left == kBool ? right : left;
  if (is_float(left) != is_float(right)) return is_float(left) ? left : right;
  if (width_of(left) == width_of(right)) return is_float(left) ? kF32 : kI16;
  return width_of(left) > width_of(right) ? left : right;
}

DType promote_with_scalar(DType tensor, DType scalar) {
  if (is_float(tensor)) return tensor;
  if (is_float(scalar)) {
    if (kWideUnsigned.has(tensor)) refuse_to_promote(tensor, scalar);
    return kF32;
  }
  return tensor == kBool ? promote(tensor, scalar) : tensor;
}

bool can_cast(DType from, DType to) {
  return is_float(to) || (!is_float(from) && (to != kBool || from == kBool));
}

uint16_t narrow(double value, int mantissa) {
  const int bias = bias_of(mantissa), infinity = (2 * bias + 1) << mantissa;
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return sign | infinity | 1 << (mantissa - 1);
  const double size = std::fabs(value);
  const int exponent = std::max(int(std::bit_cast<uint64_t>(size) >> 52) - 1023, 1 - bias);
  if (exponent > bias) return sign | infinity;
  // The leading bit, and a carry out of the rounding, add themselves to the exponent.
  const int units = int(std::rint(size * power_of_two(mantissa - exponent)));
  return sign | (((exponent + bias - 1) << mantissa) + units);
}

double widen(uint16_t bits, int mantissa) {
  const int bias = bias_of(mantissa), exponent = (bits & 0x7fff) >> mantissa;
  const int fraction = bits & ((1 << mantissa) - 1);
  const double sign = bits & 0x8000 ? -1 : 1;
  if (exponent == 2 * bias + 1) return std::copysign(fraction ? NAN : INFINITY, sign);
  const int units = exponent ? fraction + (1 << mantissa) : fraction;
  return sign * units * power_of_two(std::max(exponent, 1) - bias - mantissa);
}

double round_to(DType dtype, double value) {
  if (dtype == kF64) return value;
  if (dtype == kF32) return float(value);
  const int mantissa = dtype == kF16 ? kF16Mantissa : kBF16Mantissa;
  return widen(narrow(value, mantissa), mantissa);
}

int64_t wrap_to(DType dtype, int64_t value) {
  if (dtype == kBool) return value != 0;
  const int spare = 64 - 8 * width_of(dtype);
  const uint64_t high = uint64_t(value) << spare;
  return (kWideUnsigned | kU8).has(dtype) ? int64_t(high >> spare) : int64_t(high) >> spare;
}

int64_t to_integer(double value) {
  if (std::isnan(value)) return 0;
  if (std::fabs(value) < 0x1p63) return int64_t(value);
  return value < 0 ? INT64_MIN : INT64_MAX;
}

}  // namespace cann
