// The formulas of arithmetic, comparisons and bits. Each is named after its op.
#pragma once

#include "maths.cuh"

namespace tenplug {

// clang-format off
struct Negative { template <class T> static T of(T x) { return -Wrapping<T>(x); } };
struct Add { template <class T> static T of(T a, T b) { return Wrapping<T>(a) + Wrapping<T>(b); } };
struct Subtract {
  template <class T> static T of(T a, T b) { return Wrapping<T>(a) - Wrapping<T>(b); }
};
struct Multiply {
  template <class T> static T of(T a, T b) { return Wrapping<T>(a) * Wrapping<T>(b); }
};
struct Divide { template <class T> static T of(T a, T b) { return a / b; } };

struct Equal { template <class T> static bool of(T a, T b) { return a == b; } };
struct NotEqual { template <class T> static bool of(T a, T b) { return a != b; } };
struct Less { template <class T> static bool of(T a, T b) { return a < b; } };
struct LessEqual { template <class T> static bool of(T a, T b) { return a <= b; } };

struct Where { template <class T> static T of(bool chosen, T a, T b) { return chosen ? a : b; } };
struct Maximum { template <class T> static T of(T a, T b) { return a > b || a != a ? a : b; } };
struct Minimum { template <class T> static T of(T a, T b) { return a < b || a != a ? a : b; } };
struct Clip {
  template <class T> static T of(T x, T low, T high) {
    return Minimum::of(Maximum::of(x, low), high);
  }
};

struct BitwiseAnd { template <class T> static T of(T a, T b) { return a & b; } };
struct BitwiseOr { template <class T> static T of(T a, T b) { return a | b; } };
struct BitwiseXor { template <class T> static T of(T a, T b) { return a ^ b; } };
// clang-format on

template <class T>
bool is_negative(T x) {
  if constexpr (kSigned<T>) {
    return x < 0;
  } else {
    return false;
  }
}

struct BitwiseLeftShift {
  template <class T>
  static T of(T a, T b) {
    return Word<T>(b) < 8 * sizeof(T) ? Word<T>(a) << b : 0;
  }
};

struct BitwiseRightShift {
  template <class T>
  static T of(T a, T b) {
    return Word<T>(b) < 8 * sizeof(T) ? T(a >> b) : T(-int{is_negative(a)});
  }
};

struct Abs {
  template <class T>
  static T of(T x) {
    if constexpr (Float<T>) {
      return fabs(x);
    } else {
      return is_negative(x) ? Negative::of(x) : x;
    }
  }
};

struct Sign {
  template <class T>
  static T of(T x) {
    return x != x ? x : T(int{x > T{}} - int{is_negative(x)});
  }
};

struct Remainder {
  template <class T>
  static T of(T a, T b) {
    T rest;
    if constexpr (Float<T>) {
      rest = fmod(a, b);
      if (rest == 0) return copysign(T{}, b);
    } else {
      if (b == T{} || (kSigned<T> && b == T(-1))) return 0;
      rest = a % b;
    }
    return rest != T{} && is_negative(rest) != is_negative(b) ? T(rest + b) : rest;
  }
};

struct FloorDivide {
  template <class T>
  static T of(T a, T b) {
    if constexpr (Float<T>) {
      // floor(a / b) would be too large where the quotient rounds up to a whole number.
      if (b == 0) return a / b;
      const T rest = fmod(a, b);
      const T quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
      if (quotient == 0) return copysign(T{}, a / b);
      const T whole = floor(quotient);
      return quotient - whole > T(0.5) ? whole + 1 : whole;
    } else {
      if (b == T{}) return 0;
      if (kSigned<T> && b == T(-1)) return Negative::of(a);
      return a / b - (a % b != 0 && is_negative(a) != is_negative(b));
    }
  }
};

struct Pow {
  template <class T>
  static T of(T base, T exponent) {
    if constexpr (Float<T>) {
      return exponent == 2 ? base * base : pow(base, exponent);
    } else {
      if (is_negative(exponent) && base != T(1) && base != T(-1)) return 0;
      Word<T> result = 1, square = base;
      for (Word<T> bits = exponent; bits; bits >>= 1, square *= square) {
        if (bits & 1) result *= square;
      }
      return result;
    }
  }
};

}  // namespace tenplug
