// CUDA's maths functions, each under one name for both precisions.
#pragma once

#include "types.cuh"

#define TENPLUG_UNARY(name)                               \
  inline float32 name(float32 x) { return ::name##f(x); } \
  inline float64 name(float64 x) { return ::name(x); }
#define TENPLUG_BINARY(name)                                            \
  inline float32 name(float32 a, float32 b) { return ::name##f(a, b); } \
  inline float64 name(float64 a, float64 b) { return ::name(a, b); }

namespace tenplug {

// clang-format off
TENPLUG_UNARY(fabs) TENPLUG_UNARY(floor) TENPLUG_UNARY(ceil) TENPLUG_UNARY(trunc)
TENPLUG_UNARY(rint) TENPLUG_UNARY(sqrt) TENPLUG_UNARY(rsqrt) TENPLUG_UNARY(erf) TENPLUG_UNARY(erfc)
TENPLUG_UNARY(exp) TENPLUG_UNARY(expm1)
TENPLUG_UNARY(log) TENPLUG_UNARY(log1p) TENPLUG_UNARY(log2) TENPLUG_UNARY(log10)
TENPLUG_UNARY(sin) TENPLUG_UNARY(cos) TENPLUG_UNARY(tan)
TENPLUG_UNARY(asin) TENPLUG_UNARY(acos) TENPLUG_UNARY(atan)
TENPLUG_UNARY(sinh) TENPLUG_UNARY(cosh) TENPLUG_UNARY(tanh)
TENPLUG_UNARY(asinh) TENPLUG_UNARY(acosh) TENPLUG_UNARY(atanh)
TENPLUG_BINARY(fmod) TENPLUG_BINARY(pow) TENPLUG_BINARY(atan2) TENPLUG_BINARY(hypot)
TENPLUG_BINARY(copysign) TENPLUG_BINARY(nextafter) TENPLUG_BINARY(fmax)
inline float32 frexp(float32 x, int* exponent) { return ::frexpf(x, exponent); }
inline float64 frexp(float64 x, int* exponent) { return ::frexp(x, exponent); }
inline float32 ldexp(float32 x, int exponent) { return ::ldexpf(x, exponent); }
inline float64 ldexp(float64 x, int exponent) { return ::ldexp(x, exponent); }

// a * b + c. The compiler is told to fuse none by itself, so that an op gives the same bits alone
// as in a chain.
template <class T>
T multiply_add(T a, T b, T c) {
  // clang-format on
  if constexpr (kSame<T, float32>) {
    return ::fmaf(a, b, c);
  } else if constexpr (kSame<T, float64>) {
    return ::fma(a, b, c);
  } else {
    return static_cast<T>(Word<T>(a) * Word<T>(b) + Word<T>(c));
  }
}

}  // namespace tenplug
