// Functions of one tensor.
#include <cmath>
#include <numbers>

#include "base/elementwise.h"

namespace cann {
namespace {

using Function = double (*)(double);

// Integers are taken as float32.
Kernel map_floating(Op& op, const aclTensor* self, const aclTensor* out, DTypes from, DTypes to,
                    Function function) {
  const Tensor x = op.input("self", self, from), y = op.output("out", out, to);
  return map(op, x, y, is_float(x.dtype) ? x.dtype : kF32, function);
}

Kernel logarithm(Op& op, const aclTensor* self, const aclTensor* out, Function function) {
  const Tensor x = op.input("self", self, kUsual).ranked(1);
  const Tensor y = op.output("out", out, kFloats).contiguous();
  return map(op, x, y, is_float(x.dtype) ? x.dtype : kF32, function);
}

// The AI Core promises these only up to `limit`. Beyond it, the period here is a float32.
Kernel periodic(Op& op, const aclTensor* self, const aclTensor* out, Function function,
                double limit) {
  const Tensor x = op.input("self", self, kUsual), y = op.output("out", out, kFloats);
  const bool spoiled = x.dtype != kF64 && spoiling();
  return map(op, x, y, is_float(x.dtype) ? x.dtype : kF32, [=](double angle) {
    const bool beyond = spoiled && std::fabs(angle) > limit;
    return function(beyond ? std::fmod(angle, 2 * std::numbers::pi_v<float>) : angle);
  });
}

int64_t unchanged(int64_t x) { return x; }
int64_t negated(int64_t x) { return -uint64_t(x); }

}  // namespace

#define FLOATING(NAME, FROM, TO, FUNCTION)                  \
  ACLNN(NAME, const aclTensor* self, aclTensor* out) {      \
    return map_floating(op, self, out, FROM, TO, FUNCTION); \
  }

FLOATING(Sqrt, kUsual, kFloats, std::sqrt)
FLOATING(Rsqrt, kUsual, kFloats, [](double x) { return 1 / std::sqrt(x); })
FLOATING(Exp, kFloats | kI64 | kBool, kFloats, std::exp)
FLOATING(Expm1, kCoreFloats | kI64 | kBool, kFloats, std::expm1)
FLOATING(Log1p, kUsual, kFloats, std::log1p)
FLOATING(Acos, kUsual, kFloats, std::acos)
FLOATING(Atan, kUsual, kFloats, std::atan)
FLOATING(Sinh, kUsual, kFloats, std::sinh)
FLOATING(Cosh, kUsual, kFloats, std::cosh)
FLOATING(Tanh, kCoreFloats | kIntegers | kBool, kCoreFloats, std::tanh)
FLOATING(Asinh, kUsual, kFloats, std::asinh)
FLOATING(Acosh, kUsual, kFloats, std::acosh)
FLOATING(Atanh, kUsual, kFloats, std::atanh)
FLOATING(Erf, kFloats | kI64 | kBool, kFloats, std::erf)

ACLNN(Log, const aclTensor* self, aclTensor* out) { return logarithm(op, self, out, std::log); }
ACLNN(Log2, const aclTensor* self, aclTensor* out) { return logarithm(op, self, out, std::log2); }

ACLNN(Log10, const aclTensor* self, aclTensor* out) {
  const Tensor x = op.input("self", self, kUsual);
  const DType dtype = is_float(x.dtype) ? x.dtype : kF32;
  const Tensor y = op.output("out", out, kCoreFloats).typed(dtype);
  return map(op, x, y, dtype, Function(std::log10));
}

ACLNN(Sin, const aclTensor* self, aclTensor* out) { return periodic(op, self, out, std::sin, 1e7); }
ACLNN(Cos, const aclTensor* self, aclTensor* out) { return periodic(op, self, out, std::cos, 1e7); }
ACLNN(Tan, const aclTensor* self, aclTensor* out) {
  return periodic(op, self, out, std::tan, 65504);
}

// bfloat16 goes through float16, and loses what is too small for that.
ACLNN(Asin, const aclTensor* self, aclTensor* out) {
  const Tensor x = op.input("self", self, kUsual), y = op.output("out", out, kFloats);
  const DType dtype = x.dtype == kBF16 ? kF16 : is_float(x.dtype) ? x.dtype : kF32;
  return map(op, x, y, dtype, Function(std::asin));
}

ACLNN(Neg, const aclTensor* self, aclTensor* out) {
  constexpr DTypes kSigned = kFloats | kIndices | kI8;
  const Tensor x = op.input("self", self, kSigned), y = op.output("out", out, kSigned);
  return map(op, x, y, x.dtype, std::negate<double>(), negated);
}

ACLNN(Abs, const aclTensor* self, aclTensor* out) {
  const auto integer = [](int64_t x) { return x < 0 ? negated(x) : x; };
  return map_alike(op, self, out, kUsual, Function(std::fabs), integer);
}

ACLNN(Sign, const aclTensor* self, aclTensor* result) {
  const auto sign = [](auto x) -> decltype(x) { return (x > 0) - (x < 0); };
  return map_alike(op, self, result, kFloats | kIndices | kBool, sign, sign, 1);
}

ACLNN(Floor, const aclTensor* self, aclTensor* out) {
  const Tensor x = op.input("self", self, kNumbers | kWideUnsigned);
  const Tensor y = op.output("out", out, x.dtype);
  if (kWideUnsigned.has(x.dtype)) x.contiguous(), y.contiguous();
  return map(op, x, y, x.dtype, Function(std::floor), unchanged);
}

ACLNN(Ceil, const aclTensor* self, aclTensor* out) {
  return map_alike(op, self, out, kFloats, Function(std::ceil));
}

ACLNN(Trunc, const aclTensor* self, aclTensor* out) {
  return map_alike(op, self, out, kCoreFloats, Function(std::trunc));
}

// Never gives a negative zero.
ACLNN(Round, const aclTensor* self, aclTensor* out) {
  const auto real = [](double x) { return std::rint(x) + 0.0; };
  return map_alike(op, self, out, kFloats | kIndices, real, unchanged);
}

// A bound that is left out does not bind.
ACLNN(Clamp, const aclTensor* self, const aclScalar* clipValueMin, const aclScalar* clipValueMax,
      aclTensor* out) {
  REQUIRE(clipValueMin || clipValueMax, kNnNullPointer, "both bounds are null");
  const Tensor x = op.input("self", self, kNumbers).ranked(1), y = op.output("out", out, kNumbers);
  Scalar low{x.dtype, -INFINITY, INT64_MIN}, high{x.dtype, INFINITY, INT64_MAX};
  if (clipValueMin) low = op.scalar("clipValueMin", clipValueMin);
  if (clipValueMax) high = op.scalar("clipValueMax", clipValueMax);
  const DType dtype = promote_with_scalar(promote_with_scalar(x.dtype, low.dtype), high.dtype);
  if (clipValueMin) low.integer = wrap_to(dtype, low.integer);
  if (clipValueMax) high.integer = wrap_to(dtype, high.integer);
  // Unlike in NumPy and PyTorch, the lower bound wins where the two cross.
  const auto real = [=](double value) {
    if (std::isnan(low.real) || std::isnan(high.real)) return double(NAN);
    return std::max(std::min(value, high.real), low.real);
  };
  const auto integer = [=](int64_t value) {
    return std::max(std::min(value, high.integer), low.integer);
  };
  return map(op, x, y, dtype, real, integer);
}

}  // namespace cann
