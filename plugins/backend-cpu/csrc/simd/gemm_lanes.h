// A batch of matrix-vector products that lie side by side in memory, one in each lane. A depthwise
// convolution of channels-last images is such a batch, and so are both of its gradients.
#pragma once

#include <optional>

#include "simd/gemm_plan.h"

namespace tenplug::cpu {

// If `p` is such a batch, returns it as one product whose columns are the batch. That product
// means C(i, j) = sum over k of a[a_rows[i] + a_depth[k] + j] * B(k, j).
template <class T>
std::optional<Product> batch_as_columns(const Product& p, bool with_bias) {
  if (p.columns() != 1 || p.batch.levels().size() != 1) return std::nullopt;
  const Level& batch = p.batch.levels()[0];
  for (int k = Product::kA; k <= (with_bias ? Product::kBias : Product::kC); ++k) {
    if (batch.strides[k] != sizeof(T)) return std::nullopt;
  }
  return Product{p.a_rows, p.a_depth, p.b_depth, Axis(batch.size, 1), p.c_rows, {}, p.accumulate};
}

template <class T>
class LaneMultiplier {
 public:
  LaneMultiplier(const Product& product, const Plan<T>&) : p_(product) {}

  void run(Matrices<T> m, const Axis& c_axis, bool accumulate, const Task& task) {
    for (int64_t k = task.depth.begin; k < task.depth.end; k += kDepth) {
      depth_ = std::min(kDepth, task.depth.end - k);
      p_.a_depth.tabulate(k, depth_, a_depth_);
      p_.b_depth.tabulate(k, depth_, b_depth_);
      for (int64_t row = task.rows.begin; row < task.rows.end; row += kRowBlock) {
        const int64_t rows = std::min(kRowBlock, task.rows.end - row);
        p_.a_rows.tabulate(row, rows, a_rows_);
        c_axis.tabulate(row, rows, c_rows_);
        int64_t i = 0;
        for (; i + kRows <= rows; i += kRows) multiply_rows<kRows>(m, i, task.columns, accumulate);
        for (; i < rows; ++i) multiply_rows<1>(m, i, task.columns, accumulate);
        if (k + kDepth < task.depth.end) continue;
        m.finish(m.c + (c_rows_[0] + task.columns.begin), rows, task.columns.size());
      }
      m.bias = nullptr;
      accumulate = true;
    }
  }

 private:
  // Enough independent sums to hide the latency of a multiply-add.
  static constexpr int kRows = 8;
  // Covers a 7x7 filter, and keeps the pixels of a weight's gradient in the L1 cache.
  static constexpr int64_t kDepth = 64;

  template <int Rows>
  void multiply_rows(Matrices<T> m, int64_t first, Range columns, bool accumulate) const {
    int64_t a_rows[Rows];
    std::copy_n(a_rows_ + first, Rows, a_rows);
    for_vectors<T>(columns.size(), [&](int64_t j, auto lanes) TENPLUG_INLINE_LAMBDA {
      j += columns.begin;
      Vector<T> sums[Rows];
      const Vector<T> bias = m.bias ? lanes.load(m.bias + j) : Vector<T>();
      unroll<Rows>([&](int i) TENPLUG_INLINE_LAMBDA { sums[i] = bias; });
      for (int64_t k = 0; k < depth_; ++k) {
        const Vector<T> factor = lanes.load(m.b + (b_depth_[k] + j));
        const T* a = m.a + (a_depth_[k] + j);
        unroll<Rows>([&](int i)
                         TENPLUG_INLINE_LAMBDA { sums[i] += lanes.load(a + a_rows[i]) * factor; });
      }
      unroll<Rows>([&](int i) TENPLUG_INLINE_LAMBDA {
        T* c = m.c + (c_rows_[first + i] + j);
        lanes.store(c, accumulate ? sums[i] + lanes.load(c) : sums[i]);
      });
    });
  }

  const Product& p_;
  int64_t depth_ = 0;
  int64_t a_depth_[kDepth], b_depth_[kDepth];
  int64_t a_rows_[kRowBlock], c_rows_[kRowBlock];
};

}  // namespace tenplug::cpu
