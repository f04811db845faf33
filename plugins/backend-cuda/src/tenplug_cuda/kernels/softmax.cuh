// Softmax, its logarithm and cross-entropy, on contiguous rows. Each reads a row twice at most.
#pragma once

#include "indices.cuh"
#include "maths.cuh"
#include "rows.cuh"

namespace tenplug {

// The sum of exp(x) as `total * exp(peak)`, which cannot overflow.
template <class T>
struct Mass {
  T peak, total;

  static Mass none() { return {lowest<T>(), 0}; }

  // exp(x - peak), also where both are -inf.
  T weight(T x) const { return x == peak ? 1 : exp(x - peak); }

  Mass operator+(Mass other) const {
    Mass sum = {fmax(peak, other.peak), 0};
    sum.total = total * sum.weight(peak) + other.total * sum.weight(other.peak);
    return sum;
  }
};

// `x` gives the parts of the row.
template <class T, class Row, class Parts>
Mass<T> mass_of(const Row& row, const Parts& x) {
  constexpr int L = Row::kLanes;
  auto mass = Mass<T>::none();
  if constexpr (Row::kHeld) {
    row.for_parts([&](Part part) {
      TENPLUG_EACH_LANE(i, L) mass.peak = fmax(mass.peak, x(part)[i]);
    });
    mass.peak = across_team(row.team, mass.peak, [](T a, T b) { return fmax(a, b); });
    row.for_parts([&](Part part) {
      TENPLUG_EACH_LANE(i, L) mass.total += exp(x(part)[i] - mass.peak);
    });
    mass.total = row.sum(mass.total);
  } else {
    row.for_parts([&](Part part) {
      const auto values = x(part);
      const T before = mass.peak;
      TENPLUG_EACH_LANE(i, L) mass.peak = fmax(mass.peak, values[i]);
      mass.total *= mass.weight(before);
      TENPLUG_EACH_LANE(i, L) if (i < part.count) mass.total += mass.weight(values[i]);
    });
    mass = row.sum(mass);
  }
  mass.total += mass.peak - mass.peak;  // An infinite peak makes the whole row NaN.
  return mass;
}

template <class Rows, class T, bool Logarithm>
struct Softmax {
  Rows rows;
  const T* x;
  T* out;

  void operator()(Grid grid) const {
    rows.for_each(grid, [&](const auto& row) {
      const auto xs = row.of(x);
      const auto mass = mass_of<Wide<T>>(row, xs);
      const Wide<T> scale = Logarithm ? log(mass.total) : 1 / mass.total;
      row.for_parts([&](Part part) {
        const auto values = xs(part);
        row.write(out, part, [&](int i) {
          const Wide<T> shifted = values[i] - mass.peak;
          return Logarithm ? shifted - scale : exp(shifted) * scale;
        });
      });
    });
  }
};

template <class Rows, class T, bool Logarithm>
struct SoftmaxBackward {
  Rows rows;
  const T* grad;
  const T* out;
  T* grad_x;

  void operator()(Grid grid) const {
    rows.for_each(grid, [&](const auto& row) {
      const auto grads = row.of(grad), outs = row.of(out);
      Wide<T> total = 0;
      row.for_parts([&](Part part) {
        const auto g = grads(part), y = Logarithm ? g.all(1) : outs(part);
        TENPLUG_EACH_LANE(i, Rows::kLanes) {
          if (i < part.count) total = multiply_add(g[i], y[i], total);
        }
      });
      total = row.sum(total);
      row.for_parts([&](Part part) {
        const auto g = grads(part), y = outs(part);
        row.write(grad_x, part, [&](int i) {
          return Logarithm ? g[i] - exp(y[i]) * total : y[i] * (g[i] - total);
        });
      });
    });
  }
};

struct Targets {
  IndexRule rule;
  int64 ignored;
  const int64* classes;

  // Returns -1 for a row that does not count.
  int64 of(int64 row) const { return classes[row] == ignored ? -1 : rule.resolve(classes[row]); }
};

template <class Rows, class T, class Out>
struct CrossEntropy {
  Rows rows;
  Targets targets;
  const T* logits;
  Out* out;

  void operator()(Grid grid) const {
    rows.for_each(grid, [&](const auto& row) {
      const auto mass = mass_of<Wide<T>>(row, row.of(logits));
      if (!row.leads()) return;
      const int64 target = targets.of(row.index);
      out[row.index] = cast<Out>(
          target < 0 ? 0 : mass.peak - widen(logits[row.start + target]) + log(mass.total));
    });
  }
};

template <class Rows, class Grad, class T, class Out>
struct CrossEntropyBackward {
  Rows rows;
  Targets targets;
  const Grad* grad;
  const T* logits;
  Out* out;

  void operator()(Grid grid) const {
    rows.for_each(grid, [&](const auto& row) {
      const auto xs = row.of(logits);
      const auto mass = mass_of<Wide<T>>(row, xs);
      const int64 target = targets.of(row.index);
      const Wide<T> g = widen(grad[row.index]), scale = 1 / mass.total;
      row.for_parts([&](Part part) {
        const auto x = xs(part);
        const int lane = least<uint64>(target - part.column, Rows::kLanes);
        row.write(out, part, [&](int i) {
          return target < 0 ? 0 : g * (exp(x[i] - mass.peak) * scale - (i == lane));
        });
      });
    });
  }
};

}  // namespace tenplug
