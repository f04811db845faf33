// Elementary functions of vectors. float32 has polynomials, fitted by tools/fit_polynomials.py and
// good to 3 ulp; float64 goes to the C library lane by lane.
#pragma once

#include <cmath>
#include <numbers>

#include "simd/vector.h"

namespace tenplug::cpu {

using Floats = Vector<float>;
using Doubles = Vector<double>;

// Coefficients come lowest power first.
template <class... Rest>
TENPLUG_INLINE Floats polynomial(Floats x, float lowest, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(lowest);
  } else {
    return polynomial(x, rest...) * x + lowest;
  }
}

// Ties go to even.
template <class V>
TENPLUG_INLINE V round_nearest(V x) {
  // From here on every number is whole, so adding it rounds the fraction away.
  constexpr Element<V> kWhole = 1 / std::numeric_limits<Element<V>>::epsilon();
  const V size = magnitude(x);
  return size < kWhole ? times_sign((size + kWhole) - kWhole, x) : x;
}

template <class V>
TENPLUG_INLINE V round_down(V x) {
  const V nearest = round_nearest(x);
  return nearest > x ? nearest - 1 : nearest;
}

// log(2) in two parts. The first is so short that its product with an exponent is exact.
inline constexpr float kLog2High = 0x1.62e4p-1f;
inline constexpr float kLog2Low = std::numbers::ln2 - double{kLog2High};

// The power of two that is nearest to exp(x).
struct PowerOfTwo {
  static constexpr float kRounder = 0x1.8p23f + 127;
  Floats biased;  // Its low bits hold the exponent as a float32 stores it.

  TENPLUG_INLINE explicit PowerOfTwo(Floats x)
      : biased(x * std::numbers::log2e_v<float> + kRounder) {}

  TENPLUG_INLINE Floats exponent() const { return biased - kRounder; }

  // Only for an exponent of a normal number, and for the one below those, which gives zero.
  TENPLUG_INLINE Floats value() const { return (Floats)((Vector<uint32_t>)biased << 23); }

  TENPLUG_INLINE Floats rest_of(Floats x) const {
    return (x - exponent() * kLog2High) - exponent() * kLog2Low;
  }
};

// exp(x) = power * (1 + fraction).
struct Exponential {
  PowerOfTwo power;
  Floats fraction;

  TENPLUG_INLINE explicit Exponential(Floats x) : power(x) {
    const Floats r = power.rest_of(x);
    fraction =
        r + r * r * polynomial(r, 0.5f, 0.16666545f, 0.041666403f, 0.008366396f, 0.001394065f);
  }

  TENPLUG_INLINE Floats value() const { return times_power_of_two(fraction + 1, power.exponent()); }
};

// Beyond these, exp rounds to zero and to infinity.
inline constexpr float kExpUnderflow = -104;
inline constexpr float kExpOverflow = 89;

// Within the first of zero, exp is a normal number. At the second, `PowerOfTwo` is zero.
inline constexpr float kExpNormal = 87.3f;
inline constexpr float kExpFlushed = -88;

// For x up to kExpNormal, in two thirds of the time of `exp`, and the same time for any x. It is
// good to 3 ulp down to -30, and to 5 below. From -87.7 on it gives zero, since underflow traps to
// microcode on many processors, and masked scores would all take that path.
TENPLUG_INLINE Floats exp_flushed(Floats x) {
  x = at_least(x, kExpFlushed);
  const PowerOfTwo power(x);
  const Floats r =
      kFusesMultiplyAdd ? x - power.exponent() * std::numbers::ln2_v<float> : power.rest_of(x);
  return power.value() *
         polynomial(r, 1.0f, 0.9999997f, 0.4999915f, 0.16667649f, 0.041897826f, 0.008289571f);
}

TENPLUG_INLINE Floats exp(Floats x) {
  if (!kScalesInOneStep && !any_lane<Floats>(magnitude(x) > kExpNormal)) [[likely]] {
    const Exponential parts(x);
    return (parts.fraction + 1) * parts.power.value();  // The same bits as below.
  }
  const auto vanishes = x < kExpUnderflow;
  return vanishes ? Floats() : Exponential(vanishes ? Floats() : at_most(x, kExpOverflow)).value();
}

TENPLUG_INLINE Floats expm1(Floats x) {
  constexpr float kMinusOneBelow = -18;
  const Exponential parts(at_most(at_least(x, kMinusOneBelow), kExpOverflow));
  // Halved throughout, since 2**exponent may overflow where the result does not.
  const Floats half = times_power_of_two(splat(0.5f), parts.power.exponent());
  const Floats result = (half * parts.fraction + (half - 0.5f)) * 2;
  return parts.power.exponent() == 0 ? (x == 0 ? x : parts.fraction) : result;
}

TENPLUG_INLINE Floats log(Floats x) {
  using Bits = Vector<uint32_t>;
  constexpr uint32_t kRootHalfBits = 0x3f3504f3;
  const auto denormal = x < std::numeric_limits<float>::min();
  // x = 2**exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const Bits bits = (Bits)(denormal ? x * 0x1p23f : x) - kRootHalfBits;
  const Floats f = (Floats)((bits & 0x7fffff) + kRootHalfBits) - 1;
  const Floats exponent =
      __builtin_convertvector(((Vector<int32_t>)bits >> 23) - (denormal & 23), Floats);
  const Floats curve =
      polynomial(f, -0.49999988f, 0.33333322f, -0.25001547f, 0.2000246f, -0.16610757f, 0.14170967f,
                 -0.13216038f, 0.12970108f, -0.077738255f);
  const Floats result = exponent * kLog2High + (f + (f * f * curve + exponent * kLog2Low));
  const Floats outside = x == 0 ? splat(-kInfinity<float>) : splat(NAN);
  return x > 0 ? (x < kInfinity<float> ? result : x) : outside;
}

TENPLUG_INLINE Floats log1p(Floats x) {
  const Floats sum = x + 1;
  // What rounding took from the sum, to first order. It is NaN where the logarithm is infinite.
  const Floats lost = (x - (sum - 1)) / sum;
  return sum == 1 ? x : log(sum) + (lost == lost ? lost : Floats());
}

TENPLUG_INLINE Floats tanh(Floats x) {
  constexpr float kOneAbove = 10;
  const Floats grown = expm1(at_most(magnitude(x), kOneAbove) * 2);
  return times_sign(grown / (grown + 2), x);
}

// The standard normal distribution at x.
template <class V>
struct Normal {
  V below;  // The probability of a smaller value, accurate far into the negative tail.
  V density;
};

inline constexpr double kNormalPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

TENPLUG_INLINE Normal<Floats> normal(Floats x) {
  const Floats bell = exp_flushed(x * x * -0.5f);
  const Floats t = 1 / (magnitude(x) + 3.25f);
  const Floats ratio = polynomial(t, 0.39890075f, 1.3006425f, 3.6686826f, 12.464529f, -7.067187f,
                                  192.2749f, -550.23413f, 442.1998f);
  const Floats step = (Floats)(~((Mask<Floats>)x >> 31) & (Mask<Floats>)splat(1.0f));
  return {step - times_sign(t, x) * ratio * bell, bell * static_cast<float>(kNormalPeak)};
}

TENPLUG_INLINE Floats erf(Floats x) {
  const Floats size = magnitude(x);
  const Floats near =
      size + size * polynomial(x * x, 0.12837917f, -0.3761263f, 0.11283618f, -0.026855126f,
                               0.005190734f, -0.00080307614f, 7.920368e-05f);
  const Floats far = 1 - 2 * normal(size * -std::numbers::sqrt2_v<float>).below;
  return times_sign(size < 1 ? near : far, x);
}

// sin(x + QuarterTurns * pi / 2).
template <int QuarterTurns>
TENPLUG_INLINE Floats shifted_sine(Floats x) {
  using Wide = Vector<double, kLanes<float>>;
  // pi / 2 in two parts. The first has 33 bits, so its product with up to 2**20 turns is exact.
  constexpr double kQuarterHigh = 0x1.921fb544p0;
  constexpr double kQuarterLow = 0x1.0b4611a626331p-34;
  constexpr float kLargestReduced = 0x1p20f;
  constexpr double kRounder = 0x1.8p52;
  const auto huge = magnitude(x) > kLargestReduced;
  const Wide wide = __builtin_convertvector(huge ? Floats() : x, Wide);
  const Wide turns = (wide * (2 * std::numbers::inv_pi) + kRounder) - kRounder;
  const Floats r =
      __builtin_convertvector((wide - turns * kQuarterHigh) - turns * kQuarterLow, Floats);
  const auto quadrant = __builtin_convertvector(turns, Vector<int32_t>) + QuarterTurns;

  const Floats s = r * r;
  const Floats sine = r * (1 + s * polynomial(s, -0.16666655f, 0.008332192f, -0.00019518791f));
  const Floats cosine = polynomial(s, 1.0f, -0.5f, 0.041666646f, -0.0013887301f, 2.4430661e-05f);
  Floats result = (quadrant & 1) != 0 ? cosine : sine;
  result = (quadrant & 2) != 0 ? -result : result;
  if (!any_lane<Floats>(huge)) return result;
  return huge ? each_lane(x, [](float v) { return QuarterTurns ? std::cos(v) : std::sin(v); })
              : result;
}

TENPLUG_INLINE Floats sin(Floats x) { return shifted_sine<0>(x); }
TENPLUG_INLINE Floats cos(Floats x) { return shifted_sine<1>(x); }

inline Doubles in_libm(Doubles x, double (*function)(double)) { return each_lane(x, function); }

inline Doubles exp(Doubles x) { return in_libm(x, std::exp); }
inline Doubles exp_flushed(Doubles x) { return exp(x); }
inline Doubles expm1(Doubles x) { return in_libm(x, std::expm1); }
inline Doubles log(Doubles x) { return in_libm(x, std::log); }
inline Doubles log1p(Doubles x) { return in_libm(x, std::log1p); }
inline Doubles tanh(Doubles x) { return in_libm(x, std::tanh); }
inline Doubles erf(Doubles x) { return in_libm(x, std::erf); }
inline Doubles sin(Doubles x) { return in_libm(x, std::sin); }
inline Doubles cos(Doubles x) { return in_libm(x, std::cos); }

inline Normal<Doubles> normal(Doubles x) {
  return {in_libm(x / -std::numbers::sqrt2, std::erfc) / 2, exp(x * x / -2) * kNormalPeak};
}

}  // namespace tenplug::cpu
