// Sums and maxima along one contiguous row.
#pragma once

#include "simd/elementary.h"

namespace tenplug::cpu {

// Each lane adds this many terms in the row's own precision before the total moves to a double.
inline constexpr int64_t kTermsPerLane = 64;

// The sum of the vectors `term(i, lanes)` over [0, count).
template <class T, class Term>
TENPLUG_INLINE double sum_row(int64_t count, Term term) {
  constexpr int64_t kBlock = kTermsPerLane * kLanes<T>;
  double total = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    Vector<T> sum = {};
    for_vectors<T>(std::min(kBlock, count - first),
                   [&](int64_t i, auto lanes)
                       TENPLUG_INLINE_LAMBDA { sum += lanes.pad(term(first + i, lanes), 0); });
    total += sum_lanes(sum);
  }
  return total;
}

// Passes over NaN, which the exponentials that follow bring back.
template <class T>
TENPLUG_INLINE T peak_of_row(const T* x, int64_t count) {
  const auto larger = [](Vector<T> a, Vector<T> b) { return b > a ? b : a; };
  Vector<T> peak = splat(-kInfinity<T>);
  for_vectors<T>(count, [&](int64_t i, auto lanes) TENPLUG_INLINE_LAMBDA {
    peak = larger(peak, lanes.pad(lanes.load(x + i), -kInfinity<T>));
  });
  return fold(peak, larger);
}

// Writes exp(x - peak) to `out`, which may be `x`, and returns the sum.
template <class T>
TENPLUG_INLINE double exponentiate_row(const T* x, T peak, T* out, int64_t count) {
  return sum_row<T>(count, [&](int64_t i, auto lanes) TENPLUG_INLINE_LAMBDA {
    const Vector<T> value = exp_nonpositive(lanes.load(x + i) - peak);
    lanes.store(out + i, value);
    return value;
  });
}

template <class T>
TENPLUG_INLINE void scale_row(T* x, T factor, int64_t count) {
  for_vectors<T>(count,
                 [&](int64_t i, auto lanes) { lanes.store(x + i, lanes.load(x + i) * factor); });
}

}  // namespace tenplug::cpu
