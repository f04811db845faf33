// Optimizer steps, each in one pass. `Batch` runs those of many parameters in one launch.
#pragma once

#include "lanes.cuh"
#include "launch.cuh"
#include "maths.cuh"
#include "nest.cuh"

namespace tenplug {

// The N tensors of a step, inputs first, as its nest has them.
template <class Nest, class T, int N>
struct StepTensors {
  Nest nest;
  T* data[N];

  // Calls `update(read, write)` for each item. Both take the number of a tensor.
  template <class Update>
  void for_each(Grid grid, Update update) const {
    grid.for_threads(nest.count, [&](int64 item) {
      const auto place = nest.locate(item);
      update([&](int k) { return nest.read(k, data[k], place); },
             [&](int k, const auto& values) {
               nest.write(k, data[k], place, [&](int i) { return values[i]; });
             });
    });
  }
};

template <class Nest, class T>
struct SgdStep {
  using W = Wide<T>;

  enum { kParam, kGrad, kVelocity, kNewParam, kNewVelocity, kTensors };

  StepTensors<Nest, T, kTensors> tensors;  // The velocities may be null.
  const W* lr;
  const W* step;
  float64 weight_decay, momentum, dampening;
  int64 nesterov;

  void operator()(Grid grid) const {
    constexpr int L = Nest::kLanes;
    const W rate = *lr, decay = weight_decay, kept = momentum, admitted = 1 - dampening;
    const bool first = step && *step == 1;
    tensors.for_each(grid, [&](auto read, auto write) {
      auto p = read(kParam), g = read(kGrad);
      TENPLUG_EACH_LANE(i, L) if (decay != 0) g[i] += decay * p[i];
      if (tensors.data[kVelocity]) {
        auto v = read(kVelocity);
        TENPLUG_EACH_LANE(i, L) {
          v[i] = first ? g[i] : kept * v[i] + admitted * g[i];
          g[i] = nesterov ? g[i] + kept * v[i] : v[i];
        }
        write(kNewVelocity, v);
      }
      TENPLUG_EACH_LANE(i, L) p[i] -= rate * g[i];
      write(kNewParam, p);
    });
  }
};

template <class Nest, class T>
struct AdamStep {
  using W = Wide<T>;

  enum { kParam, kGrad, kAverage, kSquare, kNewParam, kNewAverage, kNewSquare, kTensors };

  StepTensors<Nest, T, kTensors> tensors;
  const W* lr;
  const W* step;
  float64 beta1, beta2, eps, weight_decay;
  int64 decoupled;

  void operator()(Grid grid) const {
    constexpr int L = Nest::kLanes;
    const W rate1 = 1 - beta1, rate2 = 1 - beta2, kept2 = beta2, floor = eps;
    // 1 - beta**step, of which float32 would lose five digits for a beta of 0.999.
    const auto correction = [&](W rate) { return -expm1(*step * log1p(-rate)); };
    const W step_size = *lr / correction(rate1), unbias = 1 / sqrt(correction(rate2));
    const W decay = decoupled ? 0 : weight_decay, kept = decoupled ? 1 - *lr * W(weight_decay) : 1;

    tensors.for_each(grid, [&](auto read, auto write) {
      auto p = read(kParam), g = read(kGrad), m = read(kAverage), v = read(kSquare);
      TENPLUG_EACH_LANE(i, L) {
        if (decay != 0) g[i] += decay * p[i];
        m[i] += rate1 * (g[i] - m[i]);
        v[i] = kept2 * v[i] + rate2 * g[i] * g[i];
        p[i] = p[i] * kept - step_size * m[i] / (sqrt(v[i]) * unbias + floor);
      }
      write(kNewParam, p);
      write(kNewAverage, m);
      write(kNewSquare, v);
    });
  }
};

}  // namespace tenplug
