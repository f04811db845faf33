// Layer normalisation on contiguous rows. Without a `mean`, it is RMS normalisation.
#pragma once

#include "maths.cuh"
#include "rows.cuh"

namespace tenplug {

// The weight and the bias are of the op's dtype, T. In a graph, a cast may be fused on either side.
template <class Rows, class T, class X, class Out>
struct LayerNorm {
  using W = Wide<T>;

  Rows rows;
  float64 eps;
  const X* x;
  const T* weight;
  const T* bias;
  Out* out;
  W* mean;
  W* rstd;

  void operator()(Grid grid) const {
    constexpr int L = Rows::kLanes;
    rows.for_each(grid, [&](const auto& row) {
      const auto xs = row.of(x);
      W centre = 0;
      if (mean) {
        row.for_parts([&](Part part) {
          const auto values = xs(part);
          TENPLUG_EACH_LANE(i, L) if (i < part.count) centre += values[i];
        });
        centre = row.sum(centre) / rows.width;
      }
      // The second pass also finds the rounding error of the first, which rstd would magnify.
      Pair<W> sums = {};
      row.for_parts([&](Part part) {
        const auto values = xs(part);
        TENPLUG_EACH_LANE(i, L) {
          const W offset = i < part.count ? values[i] - centre : 0;
          sums = {sums.first + offset, multiply_add(offset, offset, sums.second)};
        }
      });
      sums = row.sum(sums);
      const W error = mean ? sums.first / rows.width : 0;
      const W scale = 1 / sqrt(greatest(sums.second / rows.width - error * error, W{}) + W(eps));
      if (row.leads()) {
        if (mean) mean[row.index] = centre + error;
        rstd[row.index] = scale;
      }
      row.for_parts([&](Part part) {
        const auto values = xs(part);
        const auto w = row.shared(weight, part, 1), b = row.shared(bias, part, 0);
        row.write(out, part, [&](int i) {
          return multiply_add((values[i] - centre - error) * scale, w[i], b[i]);
        });
      });
    });
  }
};

// The gradient of the input, added to `others` unless that is null, as round a residual block.
template <class Rows, class T, class Grad, class X, class Out>
struct LayerNormBackward {
  using W = Wide<T>;

  Rows rows;
  const Grad* grad;
  const X* x;
  const T* weight;
  const W* mean;
  const W* rstd;
  const T* others;
  Out* grad_x;

  void operator()(Grid grid) const {
    constexpr int L = Rows::kLanes;
    rows.for_each(grid, [&](const auto& row) {
      const W centre = mean ? mean[row.index] : 0, scale = rstd[row.index];
      const auto grads = row.of(grad);
      const auto xs = row.of(x);
      // Calls `use` with the gradient of the normalised row, and with that row.
      const auto for_parts = [&](auto use) {
        row.for_parts([&](Part part) {
          auto g = grads(part), unit = xs(part);
          const auto w = row.shared(weight, part, 1);
          TENPLUG_EACH_LANE(i, L) g[i] *= w[i], unit[i] = (unit[i] - centre) * scale;
          use(part, g, unit);
        });
      };
      Pair<W> sums = {};
      for_parts([&](Part part, const auto& g, const auto& unit) {
        TENPLUG_EACH_LANE(i, L) if (i < part.count) sums = sums + Pair<W>{g[i], g[i] * unit[i]};
      });
      sums = row.sum(sums);
      const W level = mean ? sums.first / rows.width : 0, slope = sums.second / rows.width;
      for_parts([&](Part part, const auto& g, const auto& unit) {
        const auto rest = row.shared(others ? others + row.start : nullptr, part, -W{});
        row.write(grad_x, part, [&](int i) {
          return widen(cast<T>(scale * (g[i] - level - unit[i] * slope))) + rest[i];
        });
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
  static State lift(int64, W x, W grad, W mean, W rstd) { return {grad * (x - mean) * rstd, grad}; }
  static State combine(State a, State b) { return a + b; }

  void finish(int64 feature, State sums) const {
    if (grad_weight) grad_weight[feature] = cast<T>(sums.first);
    if (grad_bias) grad_bias[feature] = cast<T>(sums.second);
  }
};

}  // namespace tenplug
