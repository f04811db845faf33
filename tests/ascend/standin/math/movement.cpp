// Ops that make, move, select or convert elements.
#include <cmath>

#include "base/elementwise.h"

namespace cann {

ACLNN(InplaceFillScalar, aclTensor* selfRef, const aclScalar* value) {
  const Tensor out = op.output("selfRef", selfRef, kAny);
  const Scalar fill = op.scalar("value", value, kAny);
  op.elementwise();
  return [=] {
    if (is_float(out.dtype) || is_float(fill.dtype)) return store(out, Reals{fill.real});
    store(out, Integers{fill.integer});
  };
}

ACLNN(Arange, const aclScalar* start, const aclScalar* end, const aclScalar* step, aclTensor* out) {
  const Scalar first = op.scalar("start", start), stop = op.scalar("end", end);
  const Scalar stride = op.scalar("step", step);
  const Tensor y = op.output("out", out, kFloats | kIndices).ranked(1, 1).contiguous();
  const bool real = is_float(y.dtype);
  const DType working = y.dtype == kF64 ? kF64 : kF32;
  const double from = round_to(working, first.real), by = round_to(working, stride.real);
  const double distance =
      real ? round_to(working, stop.real) - from : double(__int128(stop.integer) - first.integer);
  const double steps = distance / (real ? by : stride.integer);
  CHECK(std::isfinite(steps) && steps > 0, "step does not lead from start to end");
  y.shaped({to_integer(std::ceil(real ? round_to(working, steps) : steps))});
  return [=] {
    if (real) {
      Reals values(y.size());
      for (int64_t i = 0; i < y.size(); ++i) values[i] = from + round_to(working, i * by);
      return store(y, values);
    }
    Integers values(y.size());
    for (int64_t i = 0; i < y.size(); ++i) values[i] = first.integer + i * stride.integer;
    store(y, values);
  };
}

ACLNN(InplaceCopy, aclTensor* selfRef, const aclTensor* src) {
  const Tensor to = op.output("selfRef", selfRef, kAny).ranked(1);
  const Tensor from = op.input("src", src, kAny).ranked(1).broadcast_to(to.shape);
  op.elementwise();
  return [=] { copy(to, from); };
}

ACLNN(Cast, const aclTensor* self, DType dtype, aclTensor* out) {
  const Tensor from = op.input("self", self, kAny);
  const Tensor to = op.output("out", out, dtype).shaped(from.shape);
  if (from.dtype == kBool) from.contiguous();
  op.elementwise();
  return [=] { copy(to, from); };
}

ACLNN(Cat, const aclTensorList* tensors, int64_t dim, aclTensor* out) {
  const std::vector<Tensor> parts = op.input_list("tensors", tensors, kUsual);
  CHECK(!parts.empty(), "tensors is empty");
  const Tensor whole = op.output("out", out, kUsual).ranked(1).contiguous();
  const int axis = whole.axis(dim);
  DType dtype = parts[0].dtype;
  Shape shape = whole.shape;
  int64_t length = 0;
  for (const Tensor& part : parts) {
    length += shape[axis] = part.ranked(whole.rank(), whole.rank()).shape[axis];
    dtype = promote(dtype, part.shaped(shape).dtype);
  }
  shape[axis] = length;
  whole.shaped(shape).holding(dtype);
  return [=] {
    int64_t start = 0;
    for (const Tensor& part : parts) {
      copy(whole.sliced(axis, start, part.shape[axis]), part);
      start += part.shape[axis];
    }
  };
}

ACLNN(SWhere, const aclTensor* condition, const aclTensor* self, const aclTensor* other,
      aclTensor* out) {
  const Tensor chooser = op.input("condition", condition, kBool | kU8);
  const Tensor x = op.input("self", self, kAny), y = op.input("other", other, kAny);
  const DType dtype = promote(x.dtype, y.dtype);
  const Shape shape = broadcast(chooser.shape, broadcast(x.shape, y.shape));
  const Tensor result = op.output("out", out, kAny).shaped(shape).holding(dtype);
  op.elementwise();
  return [=] {
    const Integers truths = load<int64_t>(chooser.broadcast_to(shape));
    const auto choose = [&](auto values, const auto& others) {
      for (size_t i = 0; i < values.size(); ++i) values[i] = truths[i] ? values[i] : others[i];
      return values;
    };
    const Tensor yes = x.broadcast_to(shape), no = y.broadcast_to(shape);
    if (is_float(dtype) && (x.dtype != result.dtype || y.dtype != result.dtype)) {
      store(result, choose(load_reals(yes, dtype), load_reals(no, dtype)));
    } else if (is_float(dtype)) {
      store(result.bits(), choose(load<int64_t>(yes.bits()), load<int64_t>(no.bits())));
    } else {
      store(result, choose(load<int64_t>(yes), load<int64_t>(no)));
    }
  };
}

}  // namespace cann
