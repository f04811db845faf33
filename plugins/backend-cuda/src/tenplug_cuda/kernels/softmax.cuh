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

template <class T>
Mass<Wide<T>> mass_of(const Row& row, const T* x) {
  constexpr int L = kLanesOf<T>;
  auto mass = Mass<Wide<T>>::none();
  row.for_lanes<L>([&](int64 column, int count) {
    const auto values = load<L>(x + row.start + column, 1, count);
    const auto before = mass.peak;
    TENPLUG_EACH_LANE(i, L) mass.peak = fmax(mass.peak, values[i]);
    mass.total *= mass.weight(before);
    TENPLUG_EACH_LANE(i, L) if (i < count) mass.total += mass.weight(values[i]);
  });
  mass = row.sum(mass);
  mass.total += mass.peak - mass.peak;  // An infinite peak makes the whole row NaN.
  return mass;
}

template <class T, bool Logarithm>
struct Softmax {
  Rows rows;
  const T* x;
  T* out;

  void operator()(Grid grid) const {
    constexpr int L = kLanesOf<T>;
    rows.for_each(grid, [&](const Row& row) {
      const auto mass = mass_of(row, x);
      const Wide<T> scale = Logarithm ? log(mass.total) : 1 / mass.total;
      row.for_lanes<L>([&](int64 column, int count) {
        const auto values = load<L>(x + row.start + column, 1, count);
        store<L>(out + row.start + column, 1, count, [&](int i) {
          const Wide<T> shifted = values[i] - mass.peak;
          return Logarithm ? shifted - scale : exp(shifted) * scale;
        });
      });
    });
  }
};

template <class T, bool Logarithm>
struct SoftmaxBackward {
  Rows rows;
  const T* grad;
  const T* out;
  T* grad_x;

  void operator()(Grid grid) const {
    constexpr int L = kLanesOf<T>;
    rows.for_each(grid, [&](const Row& row) {
      Wide<T> total = 0;
      row.for_lanes<L>([&](int64 column, int count) {
        const auto g = load<L>(grad + row.start + column, 1, count);
        const auto y = load_or<L>(1, Logarithm ? nullptr : out, row.start + column, count);
        TENPLUG_EACH_LANE(i, L) if (i < count) total = multiply_add(g[i], y[i], total);
      });
      total = row.sum(total);
      row.for_lanes<L>([&](int64 column, int count) {
        const auto g = load<L>(grad + row.start + column, 1, count);
        const auto y = load<L>(out + row.start + column, 1, count);
        store<L>(grad_x + row.start + column, 1, count, [&](int i) {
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
  int64 of(const Row& row) const {
    return classes[row.index] == ignored ? -1 : rule.resolve(classes[row.index]);
  }
};

template <class T>
struct CrossEntropy {
  Rows rows;
  Targets targets;
  const T* logits;
  T* out;

  void operator()(Grid grid) const {
    rows.for_each(grid, [&](const Row& row) {
      const auto mass = mass_of(row, logits);
      if (!row.leads()) return;
      const int64 target = targets.of(row);
      out[row.index] =
          cast<T>(target < 0 ? 0 : mass.peak - widen(logits[row.start + target]) + log(mass.total));
    });
  }
};

template <class T>
struct CrossEntropyBackward {
  Rows rows;
  Targets targets;
  const T* grad;
  const T* logits;
  T* out;

  void operator()(Grid grid) const {
    constexpr int L = kLanesOf<T>;
    rows.for_each(grid, [&](const Row& row) {
      const auto mass = mass_of(row, logits);
      const int64 target = targets.of(row);
      const Wide<T> g = widen(grad[row.index]), scale = 1 / mass.total;
      row.for_lanes<L>([&](int64 column, int count) {
        const auto x = load<L>(logits + row.start + column, 1, count);
        store<L>(out + row.start + column, 1, count, [&](int i) {
          return target < 0 ? 0 : g * (exp(x[i] - mass.peak) * scale - (column + i == target));
        });
      });
    });
  }
};

}  // namespace tenplug
