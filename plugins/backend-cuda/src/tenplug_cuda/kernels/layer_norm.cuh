// Layer normalisation on contiguous rows. Without a `mean`, it is RMS normalisation.
#pragma once

#include "maths.cuh"
#include "rows.cuh"

namespace tenplug {

template <class T>
struct LayerNorm {
  using W = Wide<T>;

  Rows rows;
  float64 eps;
  const T* x;
  const T* weight;
  const T* bias;
  T* out;
  W* mean;
  W* rstd;

  void operator()(Grid grid) const {
    constexpr int L = kLanesOf<T>;
    rows.for_each(grid, [&](const Row& row) {
      // Returns the means of x - centre and of its square.
      const auto moments = [&](W centre) {
        Pair<W> sums = {};
        row.for_lanes<L>([&](int64 column, int count) {
          const auto values = load<L>(x + row.start + column, 1, count);
          TENPLUG_EACH_LANE(i, L) {
            const W offset = i < count ? values[i] - centre : 0;
            sums = {sums.first + offset, multiply_add(offset, offset, sums.second)};
          }
        });
        sums = row.sum(sums);
        return Pair<W>{sums.first / rows.width, sums.second / rows.width};
      };
      // The second pass finds the rounding error of the first, which rstd would magnify.
      const W centre = mean ? moments(0).first : 0;
      const Pair<W> around = moments(centre);
      const W error = mean ? around.first : 0;
      const W scale = 1 / sqrt(greatest(around.second - error * error, W{}) + W(eps));
      if (row.leads()) {
        if (mean) mean[row.index] = centre + error;
        rstd[row.index] = scale;
      }
      row.for_lanes<L>([&](int64 column, int count) {
        const auto values = load<L>(x + row.start + column, 1, count);
        const auto w = load_or<L>(1, weight, column, count), b = load_or<L>(0, bias, column, count);
        store<L>(out + row.start + column, 1, count, [&](int i) {
          return multiply_add((values[i] - centre - error) * scale, w[i], b[i]);
        });
      });
    });
  }
};

// The gradient of the input.
template <class T>
struct LayerNormBackward {
  using W = Wide<T>;

  Rows rows;
  const T* grad;
  const T* x;
  const T* weight;
  const W* mean;
  const W* rstd;
  T* grad_x;

  void operator()(Grid grid) const {
    constexpr int L = kLanesOf<T>;
    rows.for_each(grid, [&](const Row& row) {
      const W centre = mean ? mean[row.index] : 0, scale = rstd[row.index];
      // Calls `use` with the gradient of the normalised row, and with that row.
      const auto for_lanes = [&](auto use) {
        row.for_lanes<L>([&](int64 column, int count) {
          auto g = load<L>(grad + row.start + column, 1, count);
          auto unit = load<L>(x + row.start + column, 1, count);
          const auto w = load_or<L>(1, weight, column, count);
          TENPLUG_EACH_LANE(i, L) g[i] *= w[i], unit[i] = (unit[i] - centre) * scale;
          use(column, count, g, unit);
        });
      };
      Pair<W> sums = {};
      for_lanes([&](int64, int count, const auto& g, const auto& unit) {
        TENPLUG_EACH_LANE(i, L) if (i < count) sums = sums + Pair<W>{g[i], g[i] * unit[i]};
      });
      sums = row.sum(sums);
      const W level = mean ? sums.first / rows.width : 0, slope = sums.second / rows.width;
      for_lanes([&](int64 column, int count, const auto& g, const auto& unit) {
        store<L>(grad_x + row.start + column, 1, count,
                 [&](int i) { return scale * (g[i] - level - unit[i] * slope); });
      });
    });
  }
};

// A reducer: the gradients of the weight and the bias, either of which may be null.
template <class T>
struct AffineGradients {
  using W = Wide<T>;
  using State = Pair<W>;

  T* grad_weight;
  T* grad_bias;

  static State identity() { return {}; }
  static State lift(int64, W grad, W x, W mean, W rstd) { return {grad * (x - mean) * rstd, grad}; }
  static State combine(State a, State b) { return a + b; }

  void finish(int64 feature, State sums) const {
    if (grad_weight) grad_weight[feature] = cast<T>(sums.first);
    if (grad_bias) grad_bias[feature] = cast<T>(sums.second);
  }
};

}  // namespace tenplug
