// Optimizer steps, each in one pass over the parameter and its state.
#include "simd/loops.h"
#include "simd/vector.h"

namespace tenplug::cpu {
namespace {

template <class T, bool WithVelocity>
void sgd(char* const* operands, int64_t count, const void* constants) {
  const auto array = [&](int i) { return reinterpret_cast<T*>(operands[i]); };
  const T *param = array(0), *grad = array(1), *velocity = array(2);
  T *new_param = array(WithVelocity ? 3 : 2), *new_velocity = WithVelocity ? array(4) : nullptr;
  const SgdConstants c = *static_cast<const SgdConstants*>(constants);
  const T lr = c.lr, decay = c.weight_decay, momentum = c.momentum, admitted = 1 - c.dampening;

  for_vectors<T>(count, [&](int64_t i, auto lanes) TENPLUG_INLINE_LAMBDA {
    const auto p = lanes.load(param + i);
    auto g = lanes.load(grad + i);
    if (decay != 0) g += decay * p;
    if constexpr (WithVelocity) {
      const auto v = c.first_step ? g : momentum * lanes.load(velocity + i) + admitted * g;
      lanes.store(new_velocity + i, v);
      g = c.nesterov ? g + momentum * v : v;
    }
    lanes.store(new_param + i, p - lr * g);
  });
}

template <class T>
void adam(char* const* operands, int64_t count, const void* constants) {
  const auto array = [&](int i) { return reinterpret_cast<T*>(operands[i]); };
  const T *param = array(0), *grad = array(1), *average = array(2), *square = array(3);
  T *new_param = array(4), *new_average = array(5), *new_square = array(6);
  const AdamConstants& c = *static_cast<const AdamConstants*>(constants);
  const T rate1 = 1 - c.beta1, beta2 = c.beta2, rate2 = 1 - c.beta2, eps = c.eps;
  const T step_size = c.step_size, unbias = c.unbias, decay = c.grad_decay, kept = c.param_kept;

  for_vectors<T>(count, [&](int64_t i, auto lanes) TENPLUG_INLINE_LAMBDA {
    const auto p = lanes.load(param + i);
    auto g = lanes.load(grad + i), m = lanes.load(average + i), v = lanes.load(square + i);
    if (decay != 0) g += decay * p;
    m += rate1 * (g - m);
    v = beta2 * v + rate2 * g * g;
    lanes.store(new_average + i, m);
    lanes.store(new_square + i, v);
    lanes.store(new_param + i, p * kept - step_size * m / (square_root(v) * unbias + eps));
  });
}

}  // namespace

Loop sgd_loop(DType dtype, bool with_velocity) {
  return with_float(
      dtype, [&]<class T>(T) { return Loop{with_velocity ? sgd<T, true> : sgd<T, false>, 2}; });
}

Loop adam_loop(DType dtype) {
  return with_float(dtype, []<class T>(T) { return Loop{adam<T>, kPolynomialCost}; });
}

}  // namespace tenplug::cpu
