// Sums and maxima along one contiguous row.
#pragma once

#include "simd/elementary.h"
#include "simd/prefetch.h"

namespace tenplug::cpu {

// Each lane adds this many terms in the row's own precision before the total moves to a double.
inline constexpr int64_t kTermsPerLane = 64;

// Combines the vectors `term(i, lanes)` over [0, count) into one. A cheap term should take several
// `Ways`, whose running values do not wait for each other.
template <class T, int Ways, class Term, class Combine>
TENPLUG_INLINE Vector<T> combine_row(int64_t count, T identity, Term term, Combine combine) {
  Vector<T> running[Ways];
  unroll<Ways>([&](int k) TENPLUG_INLINE_LAMBDA { running[k] = splat(identity); });
  int64_t done = 0;
  if (Ways > 1 && count >= Ways * kLanes<T>) {
    for (; done + Ways * kLanes<T> <= count; done += Ways * kLanes<T>) {
      unroll<Ways>([&](int k) TENPLUG_INLINE_LAMBDA {
        running[k] = combine(running[k], term(done + k * kLanes<T>, kAllLanes));
      });
    }
    unroll<Ways - 1>(
        [&](int k) TENPLUG_INLINE_LAMBDA { running[0] = combine(running[0], running[k + 1]); });
  }
  for_vectors<T>(count - done, [&](int64_t i, auto lanes) TENPLUG_INLINE_LAMBDA {
    running[0] = combine(running[0], lanes.pad(term(done + i, lanes), identity));
  });
  return running[0];
}

inline constexpr int kCheapWays = 4;

// The sum of the vectors `term(i, lanes)` over [0, count).
template <class T, int Ways = 1, class Term>
TENPLUG_INLINE double sum_row(int64_t count, Term term) {
  constexpr int64_t kBlock = kTermsPerLane * kLanes<T>;
  double total = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    total += sum_lanes(combine_row<T, Ways>(
        std::min(kBlock, count - first), 0,
        [&](int64_t i, auto lanes) TENPLUG_INLINE_LAMBDA { return term(first + i, lanes); },
        [](Vector<T> a, Vector<T> b) TENPLUG_INLINE_LAMBDA { return a + b; }));
  }
  return total;
}

// Passes over NaN, which the exponentials that follow bring back.
template <class T>
TENPLUG_INLINE T peak_of_row(const T* x, int64_t count) {
  const auto larger = [](Vector<T> a, Vector<T> b) { return b > a ? b : a; };
  const auto element = [&](int64_t i, auto lanes)
                           TENPLUG_INLINE_LAMBDA { return lanes.load(x + i); };
  return fold(combine_row<T, kCheapWays>(count, -kInfinity<T>, element, larger), larger);
}

// Writes exp(x - peak) to `out`, which may be `x`, and returns the sum. With `Streaming`, the
// memory fetches the row after `x` meanwhile.
template <bool Streaming = false, class T>
TENPLUG_INLINE double exponentiate_row(const T* x, T peak, T* out, int64_t count) {
  return sum_row<T>(count, [&](int64_t i, auto lanes) TENPLUG_INLINE_LAMBDA {
    if constexpr (Streaming) {
      prefetch(x + i, count * sizeof(T));
      prefetch(out + i, kStreamingDistance);
    }
    const Vector<T> value = exp_flushed(lanes.load(x + i) - peak);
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
