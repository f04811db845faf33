// Reading half precision as float32, which is exact.
#pragma once

#include <bit>

#include "layout/dtype.h"

namespace tenplug::cpu {

// The difference between the exponent biases, in the place of a float32's exponent.
inline constexpr int32_t kFloat16Rebias = (127 - 15) << 23;

// `Bits` is int32_t and `Real` is float, or each is a vector of them.
template <Half T, class Real, class Bits>
inline __attribute__((always_inline)) Real from_half_bits(Bits bits) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return std::bit_cast<Real>(bits << 16);
  } else {
    const Bits size = bits & 0x7fff, normal = (size << 13) + kFloat16Rebias;
    // Beside 0.5 a float32 steps by 2**-24, as denormal float16 do.
    const Real denormal = std::bit_cast<Real>(size + std::bit_cast<int32_t>(0.5f)) - 0.5f;
    const Bits finite = size < 0x400 ? std::bit_cast<Bits>(denormal) : normal;
    const Bits result = size < 0x7c00 ? finite : normal + kFloat16Rebias;
    return std::bit_cast<Real>((bits ^ size) << 16 | result);
  }
}

template <class T>
Computed<T> widen(T x) {
  if constexpr (Half<T>) {
    return from_half_bits<T, float>(static_cast<int32_t>(x));
  } else {
    return x;
  }
}

}  // namespace tenplug::cpu
