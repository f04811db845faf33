// The inner loops of elementwise ops. They see only contiguous arrays: ops/map.h does the rest.
#pragma once

#include <cstdint>
#include <string_view>

#include "layout/dtype.h"

namespace tenplug::cpu {

// Work per element (see `Kernel::work`) of a polynomial, and of a division or a call to libm.
inline constexpr int kPolynomialCost = 4;
inline constexpr int kScalarCost = 32;

struct Loop {
  // `operands` are the inputs, then the outputs. An output may be the same array as an input.
  void (*run)(char* const* operands, int64_t count, const void* constants) = nullptr;
  int cost = 1;
};

// Each returns a loop whose `run` is null if it does not know the op.
Loop float_loop(std::string_view op, DType dtype);
Loop integer_loop(std::string_view op, DType dtype);
Loop comparison_loop(std::string_view op, DType dtype);

Loop where_loop(DType dtype);
Loop cast_loop(DType from, DType to);

// Operands: param, grad, [velocity]; new param, [new velocity].
struct SgdConstants {
  double lr, weight_decay, momentum, dampening;
  bool first_step, nesterov;
};
Loop sgd_loop(DType dtype, bool with_velocity);

// Operands: param, grad, average, square; new param, new average, new square.
struct AdamConstants {
  double beta1, beta2, eps;
  double step_size, unbias;       // The corrections of the average, with lr, and of the root.
  double grad_decay, param_kept;  // Weight decay acts through one or the other.
};
Loop adam_loop(DType dtype);

}  // namespace tenplug::cpu
