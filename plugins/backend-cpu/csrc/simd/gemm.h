// The one matrix product behind matmul, linear, convolution and attention.
#pragma once

#include <functional>

#include "layout/axis.h"
#include "layout/nest.h"

namespace tenplug::cpu {

// Multiply-adds in registers for one unit of `Kernel::work`.
inline constexpr int64_t kMultiplyAddsPerWork = 8;

// C = A B + bias, where A(i, k) = a[a_rows[i] + a_depth[k]], B(k, j) = b[b_depth[k] + b_columns[j]]
// and C(i, j) = c[c_rows[i] + j].
struct Product {
  enum Operand { kA, kB, kC, kBias };

  Axis a_rows, a_depth;
  Axis b_depth, b_columns;
  Axis c_rows;
  Nest batch = {};           // Repeats the product, moving each `Operand`.
  bool accumulate = false;   // Adds to C instead of overwriting it.
  bool b_in_panels = false;  // `b` is what `pack_panels` has made of B.

  int64_t rows() const { return a_rows.size(); }
  int64_t depth() const { return a_depth.size(); }
  int64_t columns() const { return b_columns.size(); }

  bool b_has_rows() const { return !b_in_panels && b_depth.regular() && b_columns.contiguous(); }

  int64_t work() const {
    // A thin product costs its trips to memory rather than its arithmetic.
    const int64_t m = rows(), k = depth(), n = columns();
    return batch.size() * (m * k * n / kMultiplyAddsPerWork + m * k + k * n + m * n);
  }
};

// Is told of each block of C once it is complete, by the thread that has it in its cache.
struct Finished {
  std::function<void(const char* corner, int64_t rows, int64_t columns)> run;
  // Bytes from C to an array of the same layout that `run` reads, to be fetched ahead; or zero.
  int64_t beside = 0;
};

// `bias` may be null. The order of each sum depends on the shape alone, never on `threads`.
// B, which holds the weights of a layer, may be half precision beside float32: it is converted as
// it is read.
template <class T, class B>
void multiply(const Product& product, const T* a, const B* b, const T* bias, T* c, int threads,
              const Finished* finished = nullptr);

// For a B of any floating `dtype`, on as many threads as the product is worth.
void multiply(const Product& product, DType dtype, const char* a, const char* b, const char* bias,
              char* c, const Finished* finished = nullptr);

}  // namespace tenplug::cpu
