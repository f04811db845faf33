// The arithmetic of Winograd's F(4x4, 3x3), on one channel in each lane.
//
// Along one axis, a filter is evaluated as a polynomial at six points, six pixels are taken to the
// dual basis, and six products then combine into four results, where a direct sum takes twelve.
// The filter's gradient is the same with the roles of filter and results exchanged.
#pragma once

#include <array>

#include "simd/vector.h"

namespace tenplug::cpu::winograd {

inline constexpr int kTaps = 3, kResults = 4, kPoints = kTaps + kResults - 1;

// The points are 0, a, -a, b, -b and infinity. These a and b give a quarter of the largest error
// of the customary 1 and 2, and their powers are exact in float32.
inline constexpr float kA = 0.625f, kB = 1.5f;
inline constexpr float kA2 = kA * kA, kB2 = kB * kB;

template <size_t Count>
using Line = std::array<Vector<float>, Count>;

// From the coefficients of a polynomial to its values at the points.
struct Evaluate {
  template <size_t Count>
  TENPLUG_INLINE Line<kPoints> operator()(const Line<Count>& c) const {
    const Vector<float> even_a = c[0] + kA2 * c[2], even_b = c[0] + kB2 * c[2];
    Vector<float> odd_a = c[1], odd_b = c[1];
    if constexpr (Count > 3) odd_a += kA2 * c[3], odd_b += kB2 * c[3];
    return {c[0],
            even_a + kA * odd_a,
            even_a - kA * odd_a,
            even_b + kB * odd_b,
            even_b - kB * odd_b,
            c[Count - 1]};
  }
};

// Weighs pixels by the coefficients of the polynomial that vanishes at all points but one.
struct ToDualBasis {
  TENPLUG_INLINE Line<kPoints> operator()(const Line<kPoints>& d) const {
    const Vector<float> even_a = d[4] - kB2 * d[2], odd_a = d[3] - kB2 * d[1];
    const Vector<float> even_b = d[4] - kA2 * d[2], odd_b = d[3] - kA2 * d[1];
    return {d[4] - (kA2 + kB2) * d[2] + kA2 * kB2 * d[0],
            even_a + kA * odd_a,
            even_a - kA * odd_a,
            even_b + kB * odd_b,
            even_b - kB * odd_b,
            d[5] - (kA2 + kB2) * d[3] + kA2 * kB2 * d[1]};
  }
};

// From the products to the results. Lagrange's denominators stand here, to keep `Evaluate` cheap.
template <size_t Count>
struct Combine {
  TENPLUG_INLINE Line<Count> operator()(const Line<kPoints>& m) const {
    constexpr double kAtA = 0.5 / kA2 / (kA2 - kB2), kAtB = 0.5 / kB2 / (kB2 - kA2);
    const auto weigh = [](double weight, Vector<float> x) { return float(weight) * x; };
    const Vector<float> even_a = m[1] + m[2], odd_a = m[1] - m[2];
    const Vector<float> even_b = m[3] + m[4], odd_b = m[3] - m[4];
    Line<Count> y;
    y[0] = weigh(1.0 / kA2 / kB2, m[0]) + weigh(kAtA, even_a) + weigh(kAtB, even_b);
    y[1] = weigh(kAtA * kA, odd_a) + weigh(kAtB * kB, odd_b);
    y[2] = weigh(kAtA * kA2, even_a) + weigh(kAtB * kB2, even_b);
    if constexpr (Count > 3) y[3] = weigh(kAtA * kA2 * kA, odd_a) + weigh(kAtB * kB2 * kB, odd_b);
    y[Count - 1] += m[5];
    return y;
  }
};

// Applies `along` down and then across a square of `From` x `From` vectors. `load(i)` and
// `store(i, vector)` number the places of a square row by row.
template <int From, class Along, class Load, class Store>
TENPLUG_INLINE void transform(Along along, Load load, Store store) {
  constexpr int kTo = std::tuple_size_v<decltype(along(Line<From>()))>;
  Line<From> halfway[kTo];
  unroll<From>([&](int x) TENPLUG_INLINE_LAMBDA {
    Line<From> column;
    unroll<From>([&](int y) TENPLUG_INLINE_LAMBDA { column[y] = load(y * From + x); });
    const Line<kTo> done = along(column);
    unroll<kTo>([&](int y) TENPLUG_INLINE_LAMBDA { halfway[y][x] = done[y]; });
  });
  unroll<kTo>([&](int y) TENPLUG_INLINE_LAMBDA {
    const Line<kTo> done = along(halfway[y]);
    unroll<kTo>([&](int x) TENPLUG_INLINE_LAMBDA { store(y * kTo + x, done[x]); });
  });
}

// Notices any NaN or infinity among the vectors that it is shown.
class FiniteCheck {
 public:
  // Less itself, a finite number leaves no bit set.
  TENPLUG_INLINE void see(Vector<float> x) { seen_ |= (Mask<Vector<float>>)(x - x); }
  TENPLUG_INLINE bool passed() const { return !any_lane<Vector<float>>(seen_ != 0); }

 private:
  Mask<Vector<float>> seen_ = {};
};

}  // namespace tenplug::cpu::winograd
