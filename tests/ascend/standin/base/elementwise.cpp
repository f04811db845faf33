#include "base/elementwise.h"

namespace cann {
namespace {

// How many axes are left once neighbours that broadcast alike are merged.
int merged_axes(const Tensor& x, const Tensor& y, const Shape& shape) {
  const auto stretched = [&](const Tensor& tensor, int axis) {
    const int own = axis - (int(shape.size()) - tensor.rank());
    return own < 0 || tensor.shape[own] == 1;
  };
  int axes = 0, previous = -1;
  for (int axis = 0; axis < int(shape.size()); ++axis) {
    if (shape[axis] == 1) continue;
    const int pattern = stretched(x, axis) + 2 * stretched(y, axis);
    axes += pattern != previous;
    previous = pattern;
  }
  return axes;
}

}  // namespace

void check_broadcast(const Tensor& x, const Tensor& y, const Tensor& out, DType dtype) {
  out.shaped(broadcast(x.shape, y.shape));
  CHECK(!(kF64 | kI16 | kU16 | kU64).has(dtype) || merged_axes(x, y, out.shape) < 6,
        "a broadcast of %s must merge into fewer than 6 axes", name_of(dtype));
}

void store_as(const Tensor& out, DType dtype, Reals values) {
  if (out.dtype != dtype) {
    for (double& value : values) value = round_to(dtype, value);
  }
  store(out, values);
}

void store_as(const Tensor& out, DType dtype, Integers values) {
  if (out.dtype != dtype) {
    for (int64_t& value : values) value = wrap_to(dtype, value);
  }
  store(out, values);
}

Kernel map(Op& op, const Tensor& x, const Tensor& out, DType dtype, RealMap real,
           IntegerMap integer) {
  op.elementwise();
  out.shaped(x.shape).holding(dtype);
  return [=] {
    if (is_float(dtype)) {
      Reals values = load_reals(x, dtype);
      for (double& value : values) value = real(value);
      return store_as(out, dtype, std::move(values));
    }
    Integers values = load_integers(x, dtype);
    for (int64_t& value : values) value = integer(value);
    store_as(out, dtype, std::move(values));
  };
}

Kernel zip(Op& op, const Tensor& x, const Tensor& y, const Tensor& out, DType dtype, RealZip real,
           IntegerZip integer) {
  op.elementwise();
  check_broadcast(x, y, out.holding(dtype), dtype);
  return [=, x = x.broadcast_to(out.shape), y = y.broadcast_to(out.shape)] {
    if (is_float(dtype)) {
      Reals values = load_reals(x, dtype);
      const Reals others = load_reals(y, dtype);
      for (size_t i = 0; i < values.size(); ++i) values[i] = real(values[i], others[i]);
      return store_as(out, dtype, std::move(values));
    }
    Integers values = load_integers(x, dtype);
    const Integers others = load_integers(y, dtype);
    for (size_t i = 0; i < values.size(); ++i) values[i] = integer(values[i], others[i]);
    store_as(out, dtype, std::move(values));
  };
}

Kernel map_alike(Op& op, const aclTensor* self, const aclTensor* out, DTypes dtypes, RealMap real,
                 IntegerMap integer, int least_rank) {
  const Tensor x = op.input("self", self, dtypes).ranked(least_rank);
  return map(op, x, op.output("out", out, x.dtype), x.dtype, real, integer);
}

}  // namespace cann
