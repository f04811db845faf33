// Functions of two tensors, or of a tensor and a scalar. Integers wrap, as the library is compiled
// with -fwrapv.
#include <cmath>

#include "base/elementwise.h"

namespace cann {
namespace {

// Two inputs of `dtypes` and their common type.
struct Pair {
  Pair(Op& op, const aclTensor* self, const aclTensor* other, DTypes dtypes)
      : x(op.input("self", self, dtypes)),
        y(op.input("other", other, dtypes)),
        dtype(promote(x.dtype, y.dtype)) {}
  Tensor x, y;
  DType dtype;
};

Kernel arithmetic(Op& op, const aclTensor* self, const aclTensor* other, const aclTensor* out,
                  DTypes dtypes, RealZip real, IntegerZip integer) {
  const Pair in(op, self, other, dtypes);
  return zip(op, in.x, in.y, op.output("out", out, dtypes), in.dtype, real, integer);
}

Scalar read_alpha(Op& op, const aclScalar* handle, DType dtype) {
  const Scalar alpha = op.scalar("alpha", handle);
  CHECK(can_cast(alpha.dtype, dtype == kBool ? kI64 : dtype), "alpha is %s, but the sum is %s",
        name_of(alpha.dtype), name_of(dtype));
  return alpha;
}

// A scalar reaches a kernel as float32, unless that computes in float64.
double as_operand(double value, DType dtype) { return dtype == kF64 ? value : float(value); }

Kernel add_multiple(Op& op, const aclTensor* self, const aclTensor* other, const aclScalar* scale,
                    const aclTensor* out, int sign) {
  const Pair in(op, self, other, kUsual);
  const Scalar alpha = read_alpha(op, scale, in.dtype);
  return zip(
      op, in.x, in.y, op.output("out", out, kUsual), in.dtype,
      [factor = sign * as_operand(alpha.real, in.dtype)](double x, double y) {
        return x + factor * y;
      },
      [factor = sign * alpha.integer](int64_t x, int64_t y) { return x + factor * y; });
}

// An integer that went through float32, as the documents warn that a scalar may.
int64_t through_float(int64_t value) { return spoiling() ? to_integer(float(value)) : value; }

template <class Holds>
Kernel compare(Op& op, const aclTensor* self, const aclTensor* other, const aclTensor* out,
               DTypes dtypes, Holds holds) {
  const Pair in(op, self, other, dtypes);
  const Tensor result = op.output("out", out, kUsual);
  check_broadcast(in.x, in.y, result, in.dtype);
  op.elementwise();
  const Tensor x = in.x.broadcast_to(result.shape), y = in.y.broadcast_to(result.shape);
  return [=, dtype = in.dtype] {
    Integers truths(result.size());
    if (is_float(dtype)) {
      const Reals left = load_reals(x, dtype), right = load_reals(y, dtype);
      for (size_t i = 0; i < truths.size(); ++i) truths[i] = holds(left[i], right[i]);
    } else {
      const Integers left = load_integers(x, dtype), right = load_integers(y, dtype);
      const int64_t flip = dtype == kU64 ? INT64_MIN : 0;
      for (size_t i = 0; i < truths.size(); ++i) truths[i] = holds(left[i] ^ flip, right[i] ^ flip);
    }
    store(result, truths);
  };
}

Kernel logical(Op& op, const aclTensor* self, const aclTensor* other, const aclTensor* out,
               IntegerZip combine) {
  const Pair in(op, self, other, kUsual);
  return zip(op, in.x, in.y, op.output("out", out, kUsual), kBool, {}, combine);
}

int64_t floor_quotient(int64_t x, int64_t y) {
  if (y == 0) return spoiling() ? kSpoiled : 0;
  if (y == -1) return -x;
  return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  int64_t result = 1;
  for (; exponent; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
  return result;
}

// A count outside the width of the type has no promised result, but a negative one to the right is
// 0.
Kernel shift(Op& op, const aclTensor* self, const aclTensor* other, const aclTensor* out,
             bool left) {
  const Pair in(op, self, other, kIntegers | kWideUnsigned);
  const Tensor result = op.output("out", out, kIntegers | kWideUnsigned);
  if (!left) result.shaped(in.x.shape);
  return zip(op, in.x, in.y, result, in.dtype, {}, [=, dtype = in.dtype](int64_t x, int64_t count) {
    if (count < 0 && dtype != kU64 && !left) return x;
    const bool negative = x < 0 && dtype != kU64;
    if (count < 0 || count >= 8 * width_of(dtype)) {
      return spoiling() ? kSpoiled : -int64_t(negative && !left);
    }
    return left ? x << count : negative ? x >> count : int64_t(uint64_t(x) >> count);
  });
}

}  // namespace

ACLNN(Add, const aclTensor* self, const aclTensor* other, const aclScalar* alpha, aclTensor* out) {
  return add_multiple(op, self, other, alpha, out, +1);
}

ACLNN(Sub, const aclTensor* self, const aclTensor* other, const aclScalar* alpha, aclTensor* out) {
  return add_multiple(op, self, other, alpha, out, -1);
}

ACLNN(Adds, const aclTensor* self, const aclScalar* other, const aclScalar* alpha, aclTensor* out) {
  const Tensor x = op.input("self", self, kUsual);
  const Scalar term = op.scalar("other", other);
  const DType dtype = promote_with_scalar(x.dtype, term.dtype);
  const Scalar factor = read_alpha(op, alpha, dtype);
  const double real = as_operand(term.real, dtype) * as_operand(factor.real, dtype);
  const int64_t integer = through_float(term.integer) * factor.integer;
  return map(
      op, x, op.output("out", out, kUsual), dtype, [=](double value) { return value + real; },
      [=](int64_t value) { return value + integer; });
}

ACLNN(Muls, const aclTensor* self, const aclScalar* other, aclTensor* out) {
  const Tensor x = op.input("self", self, kUsual);
  const Scalar factor = op.scalar("other", other);
  const DType dtype = promote_with_scalar(x.dtype, factor.dtype);
  return map(
      op, x, op.output("out", out, kUsual), dtype,
      [real = as_operand(factor.real, dtype)](double value) { return value * real; },
      [=](int64_t value) { return through_float(value) * through_float(factor.integer); });
}

#define BINARY(NAME) ACLNN(NAME, const aclTensor* self, const aclTensor* other, aclTensor* out)

BINARY(Mul) {
  return arithmetic(op, self, other, out, kUsual, std::multiplies(), std::multiplies());
}

BINARY(Div) {
  const Pair in(op, self, other, kUsual);
  const DType dtype = is_float(in.dtype) ? in.dtype : kF32;
  return zip(op, in.x, in.y, op.output("out", out, kFloats), dtype, std::divides());
}

// The floor of the rounded quotient, so 1 // 0.1 is 10, where NumPy and PyTorch give 9.
BINARY(FloorDivide) {
  const Pair in(op, self, other, kUsual);
  const auto real = [dtype = in.dtype](double x, double y) {
    return std::floor(round_to(dtype, x / y));
  };
  return zip(op, in.x, in.y, op.output("out", out, kNumbers), in.dtype, real, floor_quotient);
}

BINARY(RemainderTensorTensor) {
  const Pair in(op, self, other, kUsual);
  CHECK((kFloats | kIndices).has(in.dtype), "there is no remainder of %s", name_of(in.dtype));
  const auto real = [](double x, double y) {
    const double rest = std::fmod(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
  };
  // int32 is promised only within the range that float32 holds exactly.
  const auto integer = [dtype = in.dtype](int64_t x, int64_t y) {
    if (y == 0) return x;
    if (dtype == kI32) x = through_float(x);
    return x - floor_quotient(x, y) * y;
  };
  return zip(op, in.x, in.y, op.output("out", out, kNumbers), in.dtype, real, integer);
}

ACLNN(PowTensorTensor, const aclTensor* self, const aclTensor* exponent, aclTensor* out) {
  const Pair in(op, self, exponent, kUsual);
  CHECK(in.dtype != kBool, "self and exponent cannot both be DT_BOOL");
  const auto real = [](double x, double y) { return std::pow(x, y); };
  return zip(op, in.x, in.y, op.output("out", out, kAny), in.dtype, real, integer_power);
}

BINARY(Atan2) {
  const Pair in(op, self, other, kUsual);
  const auto real = [](double y, double x) { return std::atan2(y, x); };
  const DType dtype = is_float(in.dtype) ? in.dtype : kF32;
  return zip(op, in.x, in.y, op.output("out", out, kFloats), dtype, real);
}

BINARY(Maximum) {
  const auto larger = [](auto x, auto y) { return x > y || x != x ? x : y; };
  return arithmetic(op, self, other, out, kUsual, larger, larger);
}

BINARY(Minimum) {
  const auto smaller = [](auto x, auto y) { return x < y || x != x ? x : y; };
  return arithmetic(op, self, other, out, kUsual, smaller, smaller);
}

BINARY(EqTensor) { return compare(op, self, other, out, kUsual, std::equal_to()); }
BINARY(NeTensor) { return compare(op, self, other, out, kUsual, std::not_equal_to()); }
BINARY(LtTensor) { return compare(op, self, other, out, kAny, std::less()); }
BINARY(LeTensor) { return compare(op, self, other, out, kUsual | kU16, std::less_equal()); }

BINARY(LogicalAnd) { return logical(op, self, other, out, std::bit_and()); }
BINARY(LogicalOr) { return logical(op, self, other, out, std::bit_or()); }

BINARY(BitwiseAndTensor) {
  return arithmetic(op, self, other, out, kIntegers | kBool | kU16, {}, std::bit_and());
}

BINARY(BitwiseOrTensor) {
  return arithmetic(op, self, other, out, kIntegers | kBool | kWideUnsigned, {}, std::bit_or());
}

BINARY(BitwiseXorTensor) {
  return arithmetic(op, self, other, out, kIntegers | kBool, {}, std::bit_xor());
}

ACLNN(LeftShift, const aclTensor* self, const aclTensor* shiftBits, aclTensor* out) {
  return shift(op, self, shiftBits, out, true);
}

ACLNN(RightShift, const aclTensor* input, const aclTensor* shiftBits, aclTensor* out) {
  return shift(op, input, shiftBits, out, false);
}

}  // namespace cann
