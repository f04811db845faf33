// The libraries' element types. All arithmetic is in double, with each rounding made on purpose.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace standin {

enum class Element { kHalf, kBFloat16, kFloat, kDouble, kInt32, kBoolean };

inline bool is_half(Element type) { return type == Element::kHalf || type == Element::kBFloat16; }

inline int64_t size_of(Element type) {
  constexpr int64_t kSizes[] = {2, 2, 4, 8, 4, 1};
  return kSizes[static_cast<int>(type)];
}

// Rounds to nearest even, with `digits` significant bits down to 2^(smallest - 1) and fewer below.
inline double with_digits(double x, int digits, int smallest = -125) {
  if (!std::isfinite(x)) return x;
  int exponent;
  std::frexp(x, &exponent);
  const int unit = std::max(exponent, smallest) - digits;
  return std::ldexp(std::nearbyint(std::ldexp(x, -unit)), unit);
}

inline double as_tf32(double x) { return with_digits(x, 11); }

inline double rounded(double x, Element type) {
  switch (type) {
    case Element::kHalf:
      x = with_digits(x, 11, -13);
      return std::abs(x) > 65504 ? x * INFINITY : x;
    case Element::kBFloat16:
      return static_cast<float>(with_digits(x, 8));
    case Element::kFloat:
      return static_cast<float>(x);
    default:
      return x;
  }
}

inline double read(const void* data, int64_t index, Element type) {
  switch (type) {
    case Element::kHalf:
      return static_cast<const _Float16*>(data)[index];
    case Element::kBFloat16:
      return std::bit_cast<float>(uint32_t{static_cast<const uint16_t*>(data)[index]} << 16);
    case Element::kFloat:
      return static_cast<const float*>(data)[index];
    case Element::kDouble:
      return static_cast<const double*>(data)[index];
    case Element::kInt32:
      return static_cast<const int32_t*>(data)[index];
    default:
      return static_cast<const uint8_t*>(data)[index];
  }
}

// For floating types.
inline void write(void* data, int64_t index, Element type, double x) {
  const float single = rounded(x, type);
  const auto bits = std::bit_cast<uint32_t>(single);
  if (type == Element::kHalf) static_cast<_Float16*>(data)[index] = single;
  if (type == Element::kBFloat16) static_cast<uint16_t*>(data)[index] = bits >> 16;
  if (type == Element::kFloat) static_cast<float*>(data)[index] = single;
  if (type == Element::kDouble) static_cast<double*>(data)[index] = x;
}

inline double dot(const double* a, const double* b, int64_t count) {
  double sums[4] = {};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    for (int j = 0; j < 4; ++j) sums[j] += a[i + j] * b[i + j];
  }
  for (; i < count; ++i) sums[0] += a[i] * b[i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

}  // namespace standin
