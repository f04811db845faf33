// The dtypes, under tenplug's names. No kernel includes a header of the toolkit or of the standard
// library: NVRTC would have to find them, and they double the time that it takes.
#pragma once

namespace tenplug {

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;

struct float16 {
  uint16 bits;
};

struct bfloat16 {
  uint16 bits;
};

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

template <bool Condition, class Then, class Else>
struct Choice {
  using Type = Then;
};
template <class Then, class Else>
struct Choice<false, Then, Else> {
  using Type = Else;
};
template <bool Condition, class Then, class Else>
using If = typename Choice<Condition, Then, Else>::Type;

template <class T>
constexpr bool kHalf = kSame<T, float16> || kSame<T, bfloat16>;
template <class T>
concept Float = kSame<T, float32> || kSame<T, float64>;
template <class T>
constexpr bool kSigned = T(-1) < T(0);

// What a dtype is computed in.
template <class T>
using Wide = If<kHalf<T>, float32, T>;

// The unsigned integer that holds a T. Its arithmetic wraps, where a T's might be undefined.
template <class T>
using Word = If<sizeof(T) == 8, uint64, uint32>;
template <class T>
using Wrapping = If<Float<T>, T, Word<T>>;

template <class T>
Wide<T> widen(T x) {
  if constexpr (kSame<T, float16>) {
    float32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return copysignf(wide, __uint_as_float(uint32{x.bits} << 16));  // `cvt` drops that of a NaN.
  } else if constexpr (kSame<T, bfloat16>) {
    return __uint_as_float(uint32{x.bits} << 16);
  } else {
    return x;
  }
}

// Returns `x` with its last bit set if any are lost, so that rounding that again is as good as
// rounding `x` once.
template <class T>
float32 round_to_odd(T x) {
  if constexpr (kSame<T, float32> || sizeof(T) < 4) {
    return x;
  } else {
    float64 wide = x;
    if constexpr (kSame<T, int64> || kSame<T, uint64>) {
      constexpr T kLost = 0x7ff;  // By a float64, at most.
      if (::fabs(wide) >= 0x1p53 && (x & kLost)) wide = (x & ~kLost) | (kLost + 1);
    }
    const float32 nearest = wide;
    const bool over = ::fabs(float64{nearest}) > ::fabs(wide), inexact = nearest != wide;
    return __uint_as_float((__float_as_uint(nearest) - over) | inexact);
  }
}

// `x`, which is not of half precision, as a T.
template <class T, class From>
T cast(From x) {
  if constexpr (kHalf<T>) {
    uint16 bits;
    const float32 single = round_to_odd(x);
    if constexpr (kSame<T, bfloat16>) {
      asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(single));
    } else {
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(single));
    }
    return {bits};
  } else {
    return static_cast<T>(x);
  }
}

template <class T>
Word<T> bits_of(T x) {
  if constexpr (kSame<T, float32>) {
    return __float_as_uint(x);
  } else if constexpr (kSame<T, float64>) {
    return __double_as_longlong(x);
  } else {
    return x;
  }
}

template <class T>
T from_bits(uint64 bits) {
  if constexpr (kSame<T, float32>) {
    return __uint_as_float(static_cast<uint32>(bits));
  } else if constexpr (kSame<T, float64>) {
    return __longlong_as_double(bits);
  } else {
    return static_cast<T>(bits);
  }
}

// Infinity, for a float.
template <class T>
T highest() {
  if constexpr (Float<T>) {
    return __uint_as_float(0x7f800000);
  } else {
    return static_cast<T>(~uint64{0} >> (64 - 8 * sizeof(T) + kSigned<T>));
  }
}

template <class T>
T lowest() {
  if constexpr (Float<T>) {
    return -highest<T>();
  } else {
    return kSigned<T> ? static_cast<T>(-1 - highest<T>()) : T{};
  }
}

template <class T>
T least(T a, T b) {
  return b < a ? b : a;
}

template <class T>
T greatest(T a, T b) {
  return a < b ? b : a;
}

}  // namespace tenplug
