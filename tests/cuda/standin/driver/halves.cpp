// The conversions of PTX's cvt instruction, to and from 16-bit floats.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "device/abi.h"

namespace standin {

unsigned short narrow(double value, int fraction_bits) {
  if (std::isnan(value)) return 0x7fff;
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int infinity = (2 * bias + 1) << fraction_bits;
  const int sign = std::signbit(value) << 15;
  const int exponent = int(std::bit_cast<std::uint64_t>(value) >> 52 & 0x7ff) - 1023;
  if (exponent > bias) return sign | infinity;
  // Count in units of the last place. The leading bit, and any carry, add to the exponent.
  const int binade = std::max(exponent, 1 - bias);
  const auto scale = std::bit_cast<double>(std::uint64_t(1023 + fraction_bits - binade) << 52);
  const int units = std::lrint(std::fabs(value) * scale);
  return sign | (((binade + bias - 1) << fraction_bits) + units);
}

float widen_half(unsigned short bits) {
  const unsigned exponent = bits >> 10 & 31, fraction = bits & 1023;
  if (exponent == 31 && fraction) return std::bit_cast<float>(0x7fffffffu);
  const float size = exponent == 31 ? INFINITY
                     : exponent == 0
                         ? fraction * 0x1p-24f
                         : std::bit_cast<float>((exponent + 112) << 23 | fraction << 13);
  return bits >> 15 ? -size : size;
}

}  // namespace standin
