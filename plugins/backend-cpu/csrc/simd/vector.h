// The vector type that kernels are written in. Its width follows the compiler's target, and this
// is the only file that names an instruction set.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "simd/half.h"

#define TENPLUG_INLINE inline __attribute__((always_inline))
#define TENPLUG_INLINE_LAMBDA __attribute__((always_inline))

namespace tenplug::cpu {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64;
inline constexpr int kVectorRegisters = 32;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
inline constexpr int kVectorRegisters = 16;
#elif defined(TENPLUG_NEON)
inline constexpr int kVectorBytes = 16;
inline constexpr int kVectorRegisters = 32;
#else
inline constexpr int kVectorBytes = 16;
inline constexpr int kVectorRegisters = 16;
#endif

template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();

// GCC drops the attribute from an alias template, but not from a member typedef.
template <class T, int Lanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Lanes * sizeof(T))));
};

template <class T, int Lanes = kLanes<T>>
using Vector = typename VectorOf<T, Lanes>::type;

template <class V>
using Element = std::remove_cvref_t<decltype(std::declval<V>()[0])>;

// What comparing two V gives: integers of the same width, all ones or all zeros.
template <class V>
using Mask = decltype(V() < V());

// Calls `body(std::integral_constant<int, i>())` for each i below Count, without a loop.
template <int Count, class Body>
TENPLUG_INLINE void unroll(Body body) {
  [&]<int... I>(std::integer_sequence<int, I...>) TENPLUG_INLINE_LAMBDA {
    (body(std::integral_constant<int, I>()), ...);
  }(std::make_integer_sequence<int, Count>());
}

template <class T>
TENPLUG_INLINE Vector<T> splat(T value) {
  return value - Vector<T>();  // Unlike adding zero, this keeps -0.
}

template <class T>
TENPLUG_INLINE Mask<Vector<T>> first_lanes(int count) {
  using Index = Element<Mask<Vector<T>>>;
  Mask<Vector<T>> lane = {};
  for (int i = 0; i < kLanes<T>; ++i) lane[i] = i;
  return lane < static_cast<Index>(count);
}

template <Half T>
TENPLUG_INLINE Vector<float> from_halves(Vector<uint16_t, kLanes<float>> halves) {
  using Bits = Vector<int32_t>;
  // Left to itself, GCC 12 extends each half of the vector apart.
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<T, Float16>) return _mm512_maskz_cvtph_ps(-1, (__m256i)halves);
  const Bits bits = (Bits)_mm512_maskz_cvtepu16_epi32(-1, (__m256i)halves);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<T, Float16>) return _mm256_cvtph_ps((__m128i)halves);
  const Bits bits = (Bits)_mm256_cvtepu16_epi32((__m128i)halves);
#else
  const Bits bits = __builtin_convertvector(halves, Bits);
#endif
  return from_half_bits<T, Vector<float>>(bits);
}

// A loop body is written once against these two, and instantiated for whole vectors and for the
// tail. The tail goes through the same arithmetic, so no result depends on an element's position.
// Half precision is loaded as float32.
struct AllLanes {
  template <Half T>
  TENPLUG_INLINE Vector<float> load(const T* from) const {
    Vector<uint16_t, kLanes<float>> halves;
    std::memcpy(&halves, from, sizeof halves);
    return from_halves<T>(halves);
  }

  template <class T>
    requires(!Half<T>)
  TENPLUG_INLINE Vector<Computed<T>> load(const T* from) const {
    Vector<T> value;
    std::memcpy(&value, from, sizeof value);
    return value;
  }

  template <class T>
  TENPLUG_INLINE void store(T* to, Vector<T> value) const {
    typedef T Unaligned __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
    *reinterpret_cast<Unaligned*>(to) = value;
  }

  template <class V>
  TENPLUG_INLINE void add_to(double* totals, V value) const {
    Vector<double, kLanes<Element<V>>> sum;
    std::memcpy(&sum, totals, sizeof sum);
    sum += __builtin_convertvector(value, decltype(sum));
    std::memcpy(totals, &sum, sizeof sum);
  }

  template <class V>
  TENPLUG_INLINE V pad(V value, Element<V>) const {
    return value;
  }
};

struct SomeLanes {
  int count;

  // The other lanes are zero, and their memory is not touched.
  template <Half T>
  TENPLUG_INLINE Vector<float> load(const T* from) const {
    Vector<uint16_t, kLanes<float>> halves = {};
    std::memcpy(&halves, from, count * sizeof(T));
    return from_halves<T>(halves);
  }

  template <class T>
    requires(!Half<T>)
  TENPLUG_INLINE Vector<Computed<T>> load(const T* from) const {
#if defined(__AVX512F__)
    return (Vector<T>)_mm512_maskz_loadu_epi32(words<T>(), from);
#elif defined(__AVX2__)
    return (Vector<T>)_mm256_maskload_epi32(reinterpret_cast<const int*>(from),
                                            (__m256i)first_lanes<T>(count));
#else
    Vector<T> value = {};
    unroll<kLanes<T>>([&](int i) TENPLUG_INLINE_LAMBDA {
      if (i < count) value[i] = from[i];
    });
    return value;
#endif
  }

  template <class T>
  TENPLUG_INLINE void store(T* to, Vector<T> value) const {
#if defined(__AVX512F__)
    _mm512_mask_storeu_epi32(to, words<T>(), (__m512i)value);
#elif defined(__AVX2__)
    _mm256_maskstore_epi32(reinterpret_cast<int*>(to), (__m256i)first_lanes<T>(count),
                           (__m256i)value);
#else
    unroll<kLanes<T>>([&](int i) TENPLUG_INLINE_LAMBDA {
      if (i < count) to[i] = value[i];
    });
#endif
  }

  template <class V>
  TENPLUG_INLINE void add_to(double* totals, V value) const {
    for (int i = 0; i < count; ++i) totals[i] += value[i];
  }

  // `value` with `filler` in the other lanes.
  template <class V>
  TENPLUG_INLINE V pad(V value, Element<V> filler) const {
    return first_lanes<Element<V>>(count) ? value : splat(filler);
  }

 private:
  template <class T>
  unsigned words() const {
    static_assert(sizeof(T) % 4 == 0);
    return (1u << (count * sizeof(T) / 4)) - 1;
  }
};

inline constexpr AllLanes kAllLanes;

// Calls `body(i, lanes)` for each vector of T in [0, count).
template <class T, class Body>
TENPLUG_INLINE void for_vectors(int64_t count, Body body) {
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) body(i, kAllLanes);
  if (i < count) body(i, SomeLanes{static_cast<int>(count - i)});
}

// Lane i of the result is lane `Pick(i)` of a and b laid end to end.
template <auto Pick, class V>
TENPLUG_INLINE V shuffle(V a, V b) {
  return [&]<int... I>(std::integer_sequence<int, I...>) TENPLUG_INLINE_LAMBDA {
    return __builtin_shufflevector(a, b, Pick(I)...);
  }(std::make_integer_sequence<int, kLanes<Element<V>>>());
}

template <int Distance>
constexpr int partner_lane(int lane) {
  return lane ^ Distance;
}

// Combines the lanes pairwise into one.
template <class V, class Combine, int Distance = kLanes<Element<V>> / 2>
TENPLUG_INLINE Element<V> fold(V v, Combine combine) {
  v = combine(v, shuffle<partner_lane<Distance>>(v, v));
  if constexpr (Distance > 1) return fold<V, Combine, Distance / 2>(v, combine);
  return v[0];
}

template <class V>
TENPLUG_INLINE Element<V> sum_lanes(V v) {
  return fold(v, [](V a, V b) { return a + b; });
}

template <class V>
TENPLUG_INLINE bool any_lane(Mask<V> mask) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask((__m512i)mask);
#elif defined(__AVX2__)
  return _mm256_movemask_ps((__m256)mask);
#elif defined(__x86_64__)
  return _mm_movemask_ps((__m128)mask);
#else
  return fold(mask, [](Mask<V> a, Mask<V> b) { return a | b; });
#endif
}

template <class V, class Function>
TENPLUG_INLINE V each_lane(V v, Function function) {
  for (int i = 0; i < kLanes<Element<V>>; ++i) v[i] = function(v[i]);
  return v;
}

// These two take scalars as well, and return NaN if either operand is NaN.
template <class V>
TENPLUG_INLINE V maximum(V a, V b) {
  return a != a ? a : a > b ? a : b;
}

template <class V>
TENPLUG_INLINE V minimum(V a, V b) {
  return a != a ? a : a < b ? a : b;
}

// A NaN stays, in one instruction.
template <class V>
TENPLUG_INLINE V at_least(V x, Element<V> low) {
  return splat(low) > x ? splat(low) : x;
}

template <class V>
TENPLUG_INLINE V at_most(V x, Element<V> high) {
  return splat(high) < x ? splat(high) : x;
}

template <class V>
TENPLUG_INLINE Mask<V> sign_bits(V x) {
  return (Mask<V>)x & (Mask<V>)splat(Element<V>(-0.0));
}

template <class V>
TENPLUG_INLINE V magnitude(V x) {
  return (V)((Mask<V>)x & ~(Mask<V>)splat(Element<V>(-0.0)));
}

// `x` negated where `sign` is negative.
template <class V>
TENPLUG_INLINE V times_sign(V x, V sign) {
  return (V)((Mask<V>)x ^ sign_bits(sign));
}

template <class V>
TENPLUG_INLINE V square_root(V x) {
  [[maybe_unused]] constexpr bool kSingle = sizeof(Element<V>) == 4;
#if defined(__AVX512F__)
  return kSingle ? (V)_mm512_maskz_sqrt_ps(-1, (__m512)x) : (V)_mm512_maskz_sqrt_pd(-1, (__m512d)x);
#elif defined(__AVX2__)
  return kSingle ? (V)_mm256_sqrt_ps((__m256)x) : (V)_mm256_sqrt_pd((__m256d)x);
#elif defined(__x86_64__)
  return kSingle ? (V)_mm_sqrt_ps((__m128)x) : (V)_mm_sqrt_pd((__m128d)x);
#else
  return each_lane(x, [](auto lane) { return std::sqrt(lane); });
#endif
}

// Whether a * b + c is rounded once.
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
inline constexpr bool kFusesMultiplyAdd = true;
#else
inline constexpr bool kFusesMultiplyAdd = false;
#endif

// sum += a * b. Given the choice, GCC 12 moves sums about in an unrolled loop until it runs out of
// AVX2's registers, and on Arm fuses only some of the products that follow a partial load.
template <class V>
TENPLUG_INLINE void add_product(V& sum, V a, V b) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (sizeof(Element<V>) == 4) {
    V result = sum;
    asm("vfmadd231ps %2, %1, %0" : "+x"(result) : "x"(a), "x"(b));
    sum = result;
    return;
  }
#elif defined(__aarch64__)
  if constexpr (sizeof(Element<V>) == 4) {
    sum = (V)vfmaq_f32((float32x4_t)sum, (float32x4_t)a, (float32x4_t)b);
  } else {
    sum = (V)vfmaq_f64((float64x2_t)sum, (float64x2_t)a, (float64x2_t)b);
  }
  return;
#endif
  sum += a * b;
}

// Whether `times_power_of_two` is one instruction.
inline constexpr bool kScalesInOneStep = kVectorBytes == 64;

// x * 2**n, rounded once, for whole n of up to twice the exponent's range.
TENPLUG_INLINE Vector<float> times_power_of_two(Vector<float> x, Vector<float> n) {
#if defined(__AVX512F__)
  return _mm512_maskz_scalef_ps(-1, x, n);
#else
  // Added to this, a whole number appears in the low bits, from where a shift makes it an exponent.
  constexpr float kShifter = 0x1.8p23f + 254;
  const auto biased = (Vector<uint32_t>)(n + kShifter);
  const auto half = biased >> 1;
  return x * (Vector<float>)(half << 23) * (Vector<float>)((biased - half) << 23);
#endif
}

}  // namespace tenplug::cpu
