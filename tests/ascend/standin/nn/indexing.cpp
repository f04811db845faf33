// Ops that read or write elements by index.
#include <algorithm>
#include <utility>

#include "base/op.h"

namespace cann {
namespace {

void require_in_range(int64_t index, int64_t least, int64_t length) {
  REQUIRE(index >= least && index < length, kVectorFault, "the index %ld is outside [%ld, %ld)",
          index, least, length);
}

// Refuses an index that is longer than `other` on any axis but `exempt`.
void check_fits(const Tensor& index, const Tensor& other, int exempt) {
  other.ranked(index.rank(), index.rank());
  for (int axis = 0; axis < index.rank(); ++axis) {
    CHECK(axis == exempt || index.shape[axis] <= other.shape[axis],
          "index has the shape %s, which does not fit %s of the shape %s",
          show(index.shape).c_str(), other.name, show(other.shape).c_str());
  }
}

// The part of `tensor` that `index` covers, with `axis` whole if asked and always last.
Tensor covered(Tensor tensor, const Tensor& index, int axis, bool whole_axis) {
  for (int other = 0; other < index.rank(); ++other) {
    if (other != axis || !whole_axis) tensor.shape[other] = index.shape[other];
  }
  return tensor.with_last({axis});
}

enum Reduction { kReplace, kAdd, kMultiply };

// Which of two writes to one place lasts is not promised. Here it is the first.
template <class T>
void scatter_rows(const Tensor& target, const Integers& indices, const Tensor& source,
                  Reduction reduction) {
  std::vector<T> results = load<T>(target);
  const std::vector<T> updates = load<T>(source);
  const int64_t length = target.length(target.rank() - 1),
                per_row = source.length(source.rank() - 1);
  for (size_t turn = 0; turn < indices.size(); ++turn) {
    const size_t i = spoiling() ? indices.size() - 1 - turn : turn;
    require_in_range(indices[i], 0, length);
    T& result = results[i / per_row * length + indices[i]];
    result = reduction == kReplace ? updates[i]
             : reduction == kAdd   ? result + updates[i]
                                   : result * updates[i];
  }
  store(target, results);
}

Kernel scatter(Op& op, const Tensor& x, int64_t dim, const aclTensor* index, const Tensor& src,
               const Tensor& out, Reduction reduction) {
  const Tensor where = op.input("index", index, kIndices);
  const int axis = x.axis(dim);
  check_fits(where, x, axis);
  check_fits(where, src.typed(x.dtype), -1);
  out.like(x);
  op.allow_in_place(x);
  return [=] {
    copy(out, x);
    const Tensor target = covered(out, where, axis, true),
                 source = covered(src, where, axis, false);
    const Integers indices = load<int64_t>(where.with_last({axis}));
    if (reduction == kReplace) {
      scatter_rows<int64_t>(target.bits(), indices, source.bits(), reduction);
    } else if (is_float(x.dtype)) {
      scatter_rows<double>(target, indices, source, reduction);
    } else {
      scatter_rows<int64_t>(target, indices, source, reduction);
    }
  };
}

}  // namespace

ACLNN(Flip, const aclTensor* self, const aclIntArray* dims, aclTensor* out) {
  Tensor x = op.input("self", self, kUsual).ranked(1);
  const Tensor y = op.output("out", out, kUsual).like(x).contiguous();
  bool flipped[kMostAxes] = {};
  for (const int64_t dim : op.integers("dims", dims)) {
    const int axis = x.axis(dim);
    CHECK(!std::exchange(flipped[axis], true), "the axis %ld is repeated", dim);
    x.offset += (x.shape[axis] - 1) * x.strides[axis];
    x.strides[axis] *= -1;
  }
  return [=] { copy(y, x); };
}

ACLNN(Gather, const aclTensor* self, int64_t dim, const aclTensor* index, aclTensor* out) {
  const Tensor x = op.input("self", self, kAny), where = op.input("index", index, kIndices);
  const Tensor y = op.output("out", out, x.dtype).shaped(where.shape);
  const int axis = x.axis(dim);
  check_fits(where, x, axis);
  const int64_t length = x.length(axis), per_row = where.length(axis);
  CHECK(length > 0 || where.size() == 0, "self is empty along the axis %ld", dim);
  return [=] {
    const Integers values = load<int64_t>(covered(x, where, axis, true).bits());
    Integers results = load<int64_t>(where.with_last({axis}));
    for (size_t i = 0; i < results.size(); ++i) {
      require_in_range(results[i], -length, length);
      results[i] = values[i / per_row * length + (results[i] + length) % length];
    }
    store(y.with_last({axis}).bits(), results);
  };
}

ACLNN(Scatter, const aclTensor* self, int64_t dim, const aclTensor* index, const aclTensor* src,
      int64_t reduce, aclTensor* out) {
  CHECK(reduce >= kReplace && reduce <= kMultiply, "reduce is %ld, not 0, 1 or 2", reduce);
  return scatter(op, op.input("self", self, kUsual), dim, index, op.input("src", src, kUsual),
                 op.output("out", out, kUsual), Reduction(reduce));
}

ACLNN(ScatterAdd, const aclTensor* self, int64_t dim, const aclTensor* index, const aclTensor* src,
      aclTensor* out) {
  return scatter(op, op.input("self", self, kUsual), dim, index,
                 op.input("src", src, kUsual).contiguous(),
                 op.output("out", out, kUsual).contiguous(), kAdd);
}

// A negative index is a fault, but one that is too large silently gives rubbish.
ACLNN(Embedding, const aclTensor* weight, const aclTensor* indices, const aclTensor* out) {
  const Tensor table = op.input("weight", weight, kUsual).ranked(2, 2);
  const Tensor rows = op.input("indices", indices, kIndices);
  const int64_t width = table.shape[1];
  Shape shape = rows.shape;
  shape.push_back(width);
  const Tensor y = op.output("out", out, table.dtype).shaped(shape);
  return [=] {
    Integers results;
    for (const int64_t row : load<int64_t>(rows)) {
      if (row < 0) require_in_range(row, 0, table.shape[0]);
      const Integers values = row < table.shape[0] ? load<int64_t>(table.sliced(0, row, 1).bits())
                                                   : Integers(width, kSpoiled);
      results.insert(results.end(), values.begin(), values.end());
    }
    store(y.bits(), results);
  };
}

ACLNN(EmbeddingDenseBackward, const aclTensor* grad, const aclTensor* indices, uint64_t numWeights,
      uint64_t paddingIdx, bool scaleGradByFreq, const aclTensor* out) {
  const Tensor dy = op.input("grad", grad, kCoreFloats).ranked(2);
  const Tensor rows =
      op.input("indices", indices, kIntegers | kBool | kF16 | kF32 | kF64).ranked(1);
  const int64_t count = numWeights, width = dy.shape.back();
  CHECK(numWeights <= INT32_MAX, "numWeights is %lu, which is too many", numWeights);
  CHECK(rows.size() == product(dy.shape, 0, dy.rank() - 1), "grad has no row for each index");
  const Tensor table = op.output("out", out, dy.dtype).shaped({count, width}).contiguous();
  return [=] {
    const Integers chosen = load<int64_t>(rows);
    const Reals grads = load<double>(dy);
    Reals sums(table.size()), uses(count);
    for (const int64_t row : chosen) {
      require_in_range(row, 0, count);
      ++uses[row];
    }
    for (size_t i = 0; i < grads.size(); ++i) {
      const int64_t row = chosen[i / width];
      if (uint64_t(row) == paddingIdx) continue;
      sums[row * width + i % width] += grads[i] / (scaleGradByFreq ? uses[row] : 1);
    }
    store(table, sums);
  };
}

}  // namespace cann
