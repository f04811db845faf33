// Batch normalisation: a reduction finds a few coefficients for each channel, and a map applies
// them.
#pragma once

#include "maths.cuh"
#include "rows.cuh"

namespace tenplug {

// A reducer, by Chan's pairwise update. It sees each channel less its first element, so that a
// large mean costs no digits.
template <class X, class T>
struct ChannelMoments {
  using W = Wide<T>;

  struct State {
    W count, mean, squares;
  };

  float64 eps;
  int64 channel_stride;
  const X* x;
  const T* weight;
  const T* bias;
  W* mean;
  W* variance;
  W* scale;
  W* shift;

  static State identity() { return {}; }
  static State lift(int64, W x, W first) { return {1, x - first, 0}; }

  static State combine(State a, State b) {
    const W count = a.count + b.count, share = b.count / greatest<W>(count, 1);
    const W gap = b.mean - a.mean, squares = a.squares + b.squares;
    return {count, multiply_add(gap, share, a.mean),
            multiply_add(gap * (a.count * share), gap, squares)};
  }

  void finish(int64 channel, State state) const {
    const W first = widen(x[channel * channel_stride]), rounded = first + state.mean;
    const W spread = state.squares / state.count;
    const W factor = (weight ? widen(weight[channel]) : 1) / sqrt(spread + W(eps));
    mean[channel] = rounded;
    variance[channel] = spread;
    scale[channel] = factor;
    shift[channel] = (bias ? widen(bias[channel]) : 0) + (rounded - first - state.mean) * factor;
  }
};

struct BatchNorm {
  template <class T>
  static T of(T x, T mean, T scale, T shift) {
    return multiply_add(x - mean, scale, shift);
  }
};

// A reducer: the gradients of the weight and the bias, and what that of the input is made from.
template <class T>
struct ChannelGradients {
  using W = Wide<T>;
  using State = Pair<W>;

  float64 eps;
  int64 count;  // Of elements in a channel.
  const T* weight;
  const W* variance;
  T* grad_weight;
  T* grad_bias;
  W* scale;
  W* level;
  W* slope;

  static State identity() { return {}; }
  static State lift(int64, W x, W grad, W mean) { return {grad * (x - mean), grad}; }
  static State combine(State a, State b) { return a + b; }

  void finish(int64 channel, State sums) const {
    const W rstd = 1 / sqrt(variance[channel] + W(eps));
    if (grad_weight) grad_weight[channel] = cast<T>(sums.first * rstd);
    if (grad_bias) grad_bias[channel] = cast<T>(sums.second);
    scale[channel] = weight ? widen(weight[channel]) * rstd : rstd;
    level[channel] = sums.second / count;
    slope[channel] = sums.first / count * rstd * rstd;
  }
};

struct BatchNormBackward {
  template <class T>
  static T of(T x, T grad, T mean, T scale, T level, T slope) {
    return scale * (grad - level - (x - mean) * slope);
  }
};

}  // namespace tenplug
