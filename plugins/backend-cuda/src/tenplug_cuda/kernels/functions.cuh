// The formulas that only floats have. Each is named after its op.
#pragma once

#include "maths.cuh"

namespace tenplug {

// clang-format off
struct Floor { static auto of(auto x) { return floor(x); } };
struct Ceil { static auto of(auto x) { return ceil(x); } };
struct Trunc { static auto of(auto x) { return trunc(x); } };
struct Round { static auto of(auto x) { return rint(x); } };
struct Sqrt { static auto of(auto x) { return sqrt(x); } };
struct Rsqrt { static auto of(auto x) { return rsqrt(x); } };
struct Exp { static auto of(auto x) { return exp(x); } };
struct Expm1 { static auto of(auto x) { return expm1(x); } };
struct Log { static auto of(auto x) { return log(x); } };
struct Log1p { static auto of(auto x) { return log1p(x); } };
struct Log2 { static auto of(auto x) { return log2(x); } };
struct Log10 { static auto of(auto x) { return log10(x); } };
struct Sin { static auto of(auto x) { return sin(x); } };
struct Cos { static auto of(auto x) { return cos(x); } };
struct Tan { static auto of(auto x) { return tan(x); } };
struct Asin { static auto of(auto x) { return asin(x); } };
struct Acos { static auto of(auto x) { return acos(x); } };
struct Atan { static auto of(auto x) { return atan(x); } };
struct Sinh { static auto of(auto x) { return sinh(x); } };
struct Cosh { static auto of(auto x) { return cosh(x); } };
struct Tanh { static auto of(auto x) { return tanh(x); } };
struct Asinh { static auto of(auto x) { return asinh(x); } };
struct Acosh { static auto of(auto x) { return acosh(x); } };
struct Atanh { static auto of(auto x) { return atanh(x); } };
struct Erf { static auto of(auto x) { return erf(x); } };
struct Atan2 { static auto of(auto a, auto b) { return atan2(a, b); } };
struct Hypot { static auto of(auto a, auto b) { return hypot(a, b); } };
struct Copysign { static auto of(auto a, auto b) { return copysign(a, b); } };
struct Nextafter { static auto of(auto a, auto b) { return nextafter(a, b); } };
// clang-format on

struct Logaddexp {
  template <class T>
  static T of(T a, T b) {
    const T gap = a == b ? T{} : fabs(a - b);  // Equal infinities have no difference.
    return fmax(a, b) + log1p(exp(-gap));
  }
};

}  // namespace tenplug
