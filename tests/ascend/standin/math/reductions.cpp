// Ops that combine or order the elements along axes.
#include <algorithm>
#include <bit>
#include <numeric>

#include "base/elementwise.h"

namespace cann {
namespace {

// A view of the input whose rows are each reduced to one element of the output.
struct Rows {
  // No axes means all of them, as in PyTorch.
  Rows(const Tensor& x, const Shape& dims, bool keep, const Tensor& out) {
    Shape axes, reduced;
    for (const int64_t dim : dims) {
      CHECK(!std::count(axes.begin(), axes.end(), x.axis(dim)), "the axis %ld is repeated", dim);
      axes.push_back(x.axis(dim));
    }
    for (int axis = 0; axis < x.rank(); ++axis) {
      const bool gone = dims.empty() || std::count(axes.begin(), axes.end(), axis);
      if (gone) length *= x.shape[axis];
      if (!gone || keep) reduced.push_back(gone ? 1 : x.shape[axis]);
    }
    count = out.shaped(reduced).size();
    view = x.with_last(axes);
  }

  Tensor view;
  int64_t count, length = 1;
};

// Calls `use` with the elements of `x` as they are in `dtype`.
template <class Use>
void with_values(const Tensor& x, DType dtype, Use use) {
  if (is_float(dtype)) return use(load_reals(x, dtype));
  use(load_integers(x, dtype));
}

template <class Combine>
Kernel fold(const Rows& rows, const Tensor& out, int identity, Combine combine) {
  return [=] {
    with_values(rows.view, out.dtype, [&]<class T>(const std::vector<T>& values) {
      std::vector<T> results(rows.count);
      for (int64_t row = 0; row < rows.count; ++row) {
        const T* first = values.data() + row * rows.length;
        results[row] = std::accumulate(first, first + rows.length, T(identity), combine);
      }
      store(out, results);
    });
  };
}

enum class Extreme { kLargest, kSmallest };
enum class Wanted { kValue, kIndex };

// The first of equals, and the first NaN if there is one.
Kernel find_extreme(const Rows& rows, const Tensor& out, Extreme extreme, Wanted wanted) {
  CHECK(rows.length > 0, "an axis to be reduced is empty");
  return [=] {
    with_values(rows.view, rows.view.dtype, [&]<class T>(const std::vector<T>& values) {
      std::vector<T> results(rows.count);
      for (int64_t row = 0; row < rows.count; ++row) {
        const T *first = values.data() + row * rows.length, *best = first;
        for (const T* next = first; next < first + rows.length && *best == *best; ++next) {
          if (extreme == Extreme::kLargest ? !(*next <= *best) : !(*next >= *best)) best = next;
        }
        results[row] = wanted == Wanted::kValue ? *best : T(best - first);
      }
      store(out, results);
    });
  };
}

Kernel extreme_values(Op& op, const aclTensor* self, const aclIntArray* dim, bool keep,
                      const aclTensor* out, Extreme extreme) {
  const Tensor x = op.input("self", self, kUsual), y = op.output("out", out, x.dtype);
  return find_extreme({x, op.integers("dim", dim), keep, y}, y, extreme, Wanted::kValue);
}

Kernel extreme_indices(Op& op, const aclTensor* self, int64_t dim, bool keep, const aclTensor* out,
                       Extreme extreme) {
  const Tensor x = op.input("self", self, kNumbers), y = op.output("out", out, kIndices);
  return find_extreme({x, {dim}, keep, y}, y, extreme, Wanted::kIndex);
}

template <class Combine>
Kernel scan(Op& op, const Tensor& x, int64_t dim, const Tensor& out, Combine combine) {
  const int axis = x.axis(dim);
  out.shaped(x.shape);
  op.allow_in_place(x);
  return [=] {
    with_values(x.with_last({axis}), out.dtype, [&](auto values) {
      for (auto row = values.begin(); row < values.end(); row += x.length(axis)) {
        std::partial_sum(row, row + x.length(axis), row, combine);
      }
      store(out.with_last({axis}), values);
    });
  };
}

// NaN is the largest. A sort that need not be stable puts equals in reverse.
void sort_rows(Integers& order, const Integers& keys, int64_t length, bool stable) {
  const bool reversed = !stable && spoiling();
  for (size_t start = 0; start < order.size(); start += length) {
    const auto row = order.begin() + start;
    std::iota(row, row + length, 0);
    std::sort(row, row + length, [&](int64_t left, int64_t right) {
      if (keys[start + left] != keys[start + right])
        return keys[start + left] < keys[start + right];
      return reversed ? right < left : left < right;
    });
  }
}

// Integers that are ordered as the elements are.
Integers sort_keys(const Tensor& x) {
  if (!is_float(x.dtype)) return load<int64_t>(x);
  Integers keys;
  for (const double value : load<double>(x)) {
    const int64_t size = std::bit_cast<int64_t>(value) & INT64_MAX;
    keys.push_back(value != value ? INT64_MAX : value < 0 ? -size : size);
  }
  return keys;
}

}  // namespace

ACLNN(ReduceSum, const aclTensor* self, const aclIntArray* dims, bool keepDims, DType dtype,
      aclTensor* out) {
  const Tensor x = op.input("self", self, kUsual), y = op.output("out", out, kUsual).typed(dtype);
  return fold({x, op.integers("dims", dims), keepDims, y}, y, 0, std::plus());
}

ACLNN(ProdDim, const aclTensor* self, int64_t dim, bool keepDim, DType dtype, aclTensor* out) {
  const Tensor x = op.input("self", self, kUsual), y = op.output("out", out, kUsual).typed(dtype);
  return fold({x, {dim}, keepDim, y}, y.holding(x.dtype), 1, std::multiplies());
}

ACLNN(Amax, const aclTensor* self, const aclIntArray* dim, bool keepDim, aclTensor* out) {
  return extreme_values(op, self, dim, keepDim, out, Extreme::kLargest);
}

ACLNN(Amin, const aclTensor* self, const aclIntArray* dim, bool keepDim, aclTensor* out) {
  return extreme_values(op, self, dim, keepDim, out, Extreme::kSmallest);
}

ACLNN(ArgMax, const aclTensor* self, int64_t dim, bool keepdim, aclTensor* out) {
  return extreme_indices(op, self, dim, keepdim, out, Extreme::kLargest);
}

ACLNN(ArgMin, const aclTensor* self, int64_t dim, bool keepdim, aclTensor* out) {
  return extreme_indices(op, self, dim, keepdim, out, Extreme::kSmallest);
}

ACLNN(Cumsum, const aclTensor* self, int64_t dim, DType dtype, aclTensor* out) {
  const Tensor x = op.input("self", self, kNumbers);
  const Tensor y = op.output("out", out, kNumbers).typed(dtype).holding(x.dtype);
  return scan(op, x, dim, y, std::plus());
}

ACLNN(Cumprod, const aclTensor* input, const aclScalar* dim, DType dtype, aclTensor* out) {
  const Tensor x = op.input("input", input, kNumbers | kWideUnsigned);
  const Tensor y = op.output("out", out, kNumbers | kWideUnsigned);
  y.typed(dtype == kUndefined ? x.dtype : dtype);
  return scan(op, x, op.scalar("dim", dim, kI32).integer, y, std::multiplies());
}

ACLNN(Sort, const aclTensor* self, bool stable, int64_t dim, bool descending, aclTensor* valuesOut,
      aclTensor* indicesOut) {
  const Tensor x = op.input("self", self, kCoreFloats | kIntegers | kBool).ranked(1);
  const Tensor sorted = op.output("valuesOut", valuesOut, x.dtype).shaped(x.shape);
  const Tensor indices = op.output("indicesOut", indicesOut, kI64).shaped(x.shape);
  const int axis = x.axis(dim);
  const int64_t length = x.shape[axis];
  CHECK(x.dtype != kBF16 || length != 1, "DT_BFLOAT16 cannot be sorted along an axis of 1");
  return [=] {
    const Tensor rows = x.with_last({axis});
    Integers keys = sort_keys(rows), order(keys.size()), moved(keys.size());
    for (int64_t& key : keys) key = descending ? ~key : key;
    sort_rows(order, keys, length, stable);
    const Integers bits = load<int64_t>(rows.bits());
    for (size_t i = 0; i < moved.size(); ++i) moved[i] = bits[i - i % length + order[i]];
    store(sorted.with_last({axis}).bits(), moved);
    store(indices.with_last({axis}), order);
  };
}

}  // namespace cann
