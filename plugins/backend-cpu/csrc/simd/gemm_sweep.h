// Products of a few rows with a matrix whose rows are contiguous: each row of B is scaled and added
// to C, so that B is read once, in the order in which it lies.
#pragma once

#include "runtime/memory.h"
#include "simd/gemm_plan.h"

namespace tenplug::cpu {

// Rows of B that are read side by side.
inline constexpr int kStreams = 4;

template <class T>
bool suits_sweep(const Product& p) {
  return p.b_has_rows() && p.rows() <= kFewRows && p.columns() > kWidestUnswept * kTileColumns<T>;
}

// Threads divide the depth rather than the columns where they can, which keeps their streams long.
template <class T, class B>
struct SweepPlan {
  static constexpr int64_t kWidestRow = 16 << 10;  // Bytes. A row of sums stays in the L1 cache.
  static constexpr int64_t kEnoughTasks = 8;

  Cut parts, columns, rows;

  SweepPlan(const Product& p, int threads)
      : parts(p.depth(), 1),
        columns(p.columns(), ceil_div(p.columns() * sizeof(T), kWidestRow), kTileColumns<T>),
        rows(p.rows(), 1) {
    const int64_t worthwhile =
        std::min<int64_t>(p.depth() * columns.piece * sizeof(B) / kStreamedPerTask,
                          p.depth() / (kStreams * kStreams * p.rows()));
    const int64_t wanted = ceil_div(kEnoughTasks, p.batch.size() * columns.pieces);
    parts = Cut(p.depth(), std::max(count_parts(p), std::min(wanted, worthwhile)), kStreams);
    const int64_t sharers = ceil_div(threads, p.batch.size() * parts.pieces);
    columns = Cut(p.columns(), round_up(columns.pieces, sharers), kTileColumns<T>);
  }

  Task task(int64_t part, int64_t piece) const { return {rows[0], columns[piece], parts[part]}; }
};

template <class T, class B>
class Sweeper {
 public:
  using Plan = SweepPlan<T, B>;

  Sweeper(const Product& product, const Plan& plan)
      : p_(product), stride_(plan.columns.piece + kLineElements<T>), sums_(p_.rows() * stride_) {
    p_.a_rows.tabulate(0, p_.rows(), a_rows_);
  }

  void run(Matrices<T, B> m, const Axis& c_axis, bool accumulate, const Task& task) {
    const int64_t rows = p_.rows(), first = task.columns.begin, columns = task.columns.size();
    int64_t c_rows[kFewRows];
    c_axis.tabulate(0, rows, c_rows);
    for (int64_t k = task.depth.begin; k < task.depth.end; k += kDepthBlock) {
      sweep(m, {k, std::min(k + kDepthBlock, task.depth.end)}, task.columns);
      for (int64_t i = 0; i < rows; ++i) {
        T* const c = m.c + (c_rows[i] + first);
        for_vectors<T>(columns, [&](int64_t j, auto lanes) {
          Vector<T> sum = kAllLanes.load(&sums_[i * stride_ + j]);
          if (m.bias) sum += lanes.load(m.bias + first + j);
          lanes.store(c + j, accumulate ? sum + lanes.load(c + j) : sum);
        });
      }
      m.bias = nullptr;
      accumulate = true;
    }
    m.finish(m.c + (c_rows[0] + first), rows, columns);
  }

 private:
  void sweep(Matrices<T, B> m, Range depth, Range columns) {
    p_.a_depth.tabulate(depth.begin, depth.size(), a_depth_);
    m.b += depth.begin * p_.b_depth.stride();
    const int64_t rows = p_.rows(), apart = depth.size() / kStreams;
    std::fill_n(sums_.data(), rows * stride_, T(0));
    for (int64_t k = 0; k < apart; ++k) {
      int64_t i = 0;
      for (; i + 2 <= rows; i += 2) add<2, kStreams>(m, i, k, apart, columns);
      if (i < rows) add<1, kStreams>(m, i, k, apart, columns);
    }
    for (int64_t k = apart * kStreams; k < depth.size(); ++k) {
      for (int64_t i = 0; i < rows; ++i) add<1, 1>(m, i, k, 0, columns);
    }
  }

  // Adds the terms `k`, `k + apart`, ... to `Rows` rows of sums from `first`.
  template <int Rows, int Terms>
  void add(const Matrices<T, B>& m, int64_t first, int64_t k, int64_t apart, Range columns) const {
    const B* b[Terms];
    Vector<T> factors[Rows][Terms];
    for (int s = 0; s < Terms; ++s, k += apart) {
      b[s] = m.b + (k * p_.b_depth.stride() + columns.begin);
      for (int i = 0; i < Rows; ++i) {
        factors[i][s] = splat(m.a[a_rows_[first + i] + a_depth_[k]]);
      }
    }
    T* const sums = &sums_[first * stride_];
    const int64_t stride = stride_;
    for_vectors<T>(columns.size(), [&](int64_t j, auto lanes) TENPLUG_INLINE_LAMBDA {
      Vector<T> terms[Terms];
      unroll<Terms>([&](int s) TENPLUG_INLINE_LAMBDA { terms[s] = lanes.load(b[s] + j); });
      unroll<Rows>([&](int i) TENPLUG_INLINE_LAMBDA {
        Vector<T> sum = kAllLanes.load(sums + i * stride + j);
        unroll<Terms>([&](int s) TENPLUG_INLINE_LAMBDA { sum += factors[i][s] * terms[s]; });
        kAllLanes.store(sums + i * stride + j, sum);
      });
    });
  }

  const Product& p_;
  const int64_t stride_;
  // Not in C itself, where each core's prefetcher would keep taking lines from its neighbour.
  Temporary<T> sums_;
  int64_t a_rows_[kFewRows], a_depth_[kDepthBlock];
};

}  // namespace tenplug::cpu
