#include "ops/matmul.h"

#include <algorithm>

#include "runtime/pool.h"
#include "simd/gemm.h"

namespace tenplug::cpu {
namespace {

// Counted from the end: -1 is the last.
Axis axis_of(const Layout& layout, int axis) {
  return Axis(layout.shape.end()[axis], layout.strides.end()[axis]);
}

// Signed and unsigned products have the same bits. Bool sums with `or`.
template <class T, bool Logical>
void multiply_integers(const Product& p, Operands args) {
  const int64_t rows = p.rows(), depth = p.depth(), columns = p.columns();
  parallel_for(p.batch.size() * rows, p.work() * kMultiplyAddsPerWork,
               [&](int64_t begin, int64_t end) {
                 for (int64_t position = begin; position < end; ++position) {
                   const Offsets at = p.batch.offsets(position / rows);
                   const auto matrix = [&](int k) {
                     return reinterpret_cast<T*>(args.addresses[k] + at[k]);
                   };
                   const T* a = matrix(Product::kA) + position % rows * p.a_rows.stride();
                   T* c = matrix(Product::kC) + position % rows * columns;
                   std::fill_n(c, columns, 0);
                   for (int64_t k = 0, step = p.b_columns.stride(); k < depth; ++k) {
                     const Wrapping<T> factor = a[k * p.a_depth.stride()];
                     const T* b = matrix(Product::kB) + k * p.b_depth.stride();
                     for (int64_t j = 0; j < columns; ++j) {
                       c[j] = Logical ? c[j] | (factor & b[j * step]) : c[j] + factor * b[j * step];
                     }
                   }
                 }
               });
}

// Where every matrix of A meets the same B, they are the rows of one product.
void fold_batch_into_rows(Product& p, int itemsize) {
  if (p.batch.levels().empty() || p.batch.levels().back().strides[Product::kB] != 0) return;
  const Level batch = p.batch.take_innermost();
  const Axis::Step matrices = {batch.size, batch.strides[Product::kA] / itemsize};
  p.a_rows = Axis::nested({1, 0}, matrices, {p.rows(), p.a_rows.stride()});
  p.c_rows = Axis(p.rows(), p.columns());
}

// With `swapped`, the product of the transposes of `b` and `a`, which is the transpose of `out`.
Product product_of(const Layout& a, const Layout& b, const Layout& out, bool swapped) {
  const Extents batch(out.shape.begin(), out.shape.end() - 2);
  const Layout &left = swapped ? b : a, &right = swapped ? a : b;
  const int down = swapped ? -1 : -2, across = swapped ? -2 : -1;
  return {
      .a_rows = axis_of(left, down),
      .a_depth = axis_of(left, across),
      .b_depth = axis_of(right, down),
      .b_columns = axis_of(right, across),
      .c_rows = axis_of(out, down),
      .batch = Nest(batch, {left, right, out}).merge(),
  };
}

}  // namespace

Multiplication matmul(const Layout& a, const Layout& b, const Layout& out) {
  // Vectors run along the columns of C, so a single column is computed as its transpose.
  const bool swapped = out.shape.back() == 1;
  Product p = product_of(a, b, out, swapped);
  fold_batch_into_rows(p, out.itemsize());
  return {p, swapped ? a.dtype : b.dtype, swapped};
}

Kernel integer_matmul(const Layout& a, const Layout& b, const Layout& out) {
  const Product p = product_of(a, b, out, /*swapped=*/false);
  const auto run =
      out.dtype == DType::kBool
          ? multiply_integers<uint8_t, true>
          : with_bits(out.itemsize(), []<class T>(T) { return &multiply_integers<T, false>; });
  return {p.work() * kMultiplyAddsPerWork, [=](Operands args) { run(p, args); }};
}

Multiplication linear(const Layout& x, const Layout& weight) {
  const Product p = {
      .a_rows = axis_of(x, -2),
      .a_depth = axis_of(x, -1),
      .b_depth = axis_of(weight, -1),
      .b_columns = axis_of(weight, -2),
      .c_rows = Axis(x.shape[0], weight.shape[0]),
  };
  return {p, weight.dtype};
}

}  // namespace tenplug::cpu
