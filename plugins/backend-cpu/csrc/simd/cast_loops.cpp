// Conversions between every two dtypes.
#include <bit>

#include "simd/half.h"
#include "simd/make_loop.h"

namespace tenplug::cpu {
namespace {

constexpr uint32_t kInfinityBits = 0x7f800000;

uint32_t bits_of(float x) { return std::bit_cast<uint32_t>(x); }
float from_bits(uint32_t bits) { return std::bit_cast<float>(bits); }

// Drops the low `Count` bits, rounding to nearest even.
template <int Count>
uint32_t round_off(uint32_t bits) {
  return (bits + (1u << (Count - 1)) - 1 + (bits >> Count & 1)) >> Count;
}

template <class T>
Computed<T> value_of(T x) {
  return widen(x);
}

uint8_t value_of(Bool x) { return static_cast<uint8_t>(x) != 0; }

// A float32 that rounds to the same half-precision number as `x`. Plain rounding could land on a
// tie that `x` is not on, so an inexact result is made odd.
template <class T>
float round_to_odd(T x) {
  const float nearest = static_cast<float>(x);
  if constexpr (sizeof(T) <= 2 || std::is_same_v<T, float>) return nearest;
  const double exact = static_cast<double>(x);
  const uint32_t truncated = bits_of(nearest) - (std::abs(nearest) > std::abs(exact));
  return from_bits(truncated | (nearest != exact));
}

BFloat16 to_bfloat16(float x) {
  const uint32_t bits = bits_of(x);
  return static_cast<BFloat16>(x != x ? bits >> 16 | 0x40 : round_off<16>(bits));
}

Float16 to_float16(float x) {
  const uint32_t size = bits_of(x) & 0x7fffffff;
  // Beside 0.5 a float32 steps by 2**-24, as denormal float16 do, so the addition rounds for us.
  const uint32_t denormal = bits_of(from_bits(size) + 0.5f) - bits_of(0.5f);
  const uint32_t normal = std::min(round_off<13>(size - kFloat16Rebias), 0x7c00u);
  const uint32_t result = size > kInfinityBits       ? 0x7e00
                          : size < bits_of(0x1p-14f) ? denormal
                                                     : normal;
  return static_cast<Float16>((bits_of(x) >> 16 & 0x8000) | result);
}

template <class To, class From>
To narrow(From x) {
  if constexpr (std::is_same_v<To, Bool>) {
    return static_cast<Bool>(x != 0);
  } else if constexpr (std::is_same_v<To, Float16>) {
    return to_float16(round_to_odd(x));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return to_bfloat16(round_to_odd(x));
  } else {
    return static_cast<To>(x);
  }
}

// Every op on half precision starts with this one, so it gets the processor's own instructions.
template <Half T>
void widen_array(char* const* operands, int64_t count, const void*) {
  const T* from = reinterpret_cast<const T*>(operands[0]);
  float* to = reinterpret_cast<float*>(operands[1]);
  for_vectors<float>(count,
                     [&](int64_t i, auto lanes) { lanes.store(to + i, lanes.load(from + i)); });
}

}  // namespace

Loop cast_loop(DType from, DType to) {
  if (is_half(from) && to == DType::kFloat32) {
    return {from == DType::kFloat16 ? widen_array<Float16> : widen_array<BFloat16>};
  }
  return with_type(from, [&]<class From>(From) {
    return with_type(to, []<class To>(To) {
      return element_loop<To, From>([](From x) { return narrow<To>(value_of(x)); });
    });
  });
}

}  // namespace tenplug::cpu
