// Products of a few rows with a matrix whose columns are contiguous, as in decoding one token.
#pragma once

#include "simd/gemm_plan.h"

namespace tenplug::cpu {

// Up to this many rows, dot products beat transposing B (Zen 4).
inline constexpr int64_t kMostDotRows = 6;

template <class T>
bool suits_dot_products(const Product& p) {
  return !p.b_in_panels && p.rows() <= kMostDotRows && p.depth() >= kLanes<T> &&
         p.a_depth.contiguous() && p.b_depth.contiguous() && p.b_columns.regular();
}

// Several columns at once share the loads of `a` and hide the latency of the additions. Two rows at
// once share the loads of `b`, and still fit sixteen registers.
inline constexpr int kDotColumns = kStreams;
inline constexpr int kDotRows = 2;

template <int Rows, class T, class B>
void dot_products(const T* a, const int64_t* a_rows, const B* const (&b)[kDotColumns],
                  int64_t depth, double (*totals)[kDotColumns]) {
  for (int64_t first = 0; first < depth; first += kDepthBlock) {
    Vector<T> sums[Rows][kDotColumns] = {};
    for_vectors<T>(
        std::min(kDepthBlock, depth - first), [&](int64_t k, auto lanes) TENPLUG_INLINE_LAMBDA {
          k += first;
          Vector<T> x[Rows];
          unroll<Rows>([&](int i) TENPLUG_INLINE_LAMBDA { x[i] = lanes.load(a + a_rows[i] + k); });
          unroll<kDotColumns>([&](int j) TENPLUG_INLINE_LAMBDA {
            const Vector<T> y = lanes.load(b[j] + k);
            unroll<Rows>([&](int i) TENPLUG_INLINE_LAMBDA { sums[i][j] += x[i] * y; });
          });
        });
    unroll<Rows>([&](int i) TENPLUG_INLINE_LAMBDA {
      unroll<kDotColumns>([&](int j)
                              TENPLUG_INLINE_LAMBDA { totals[i][j] += sum_lanes(sums[i][j]); });
    });
  }
}

template <class T, class B>
void multiply_by_dots(const Product& p, const Matrices<T, B>& all, int threads) {
  const int64_t rows = p.rows(), depth = p.depth();
  const int64_t pieces = ceil_div(p.columns() * depth * sizeof(B), kStreamedPerTask);
  const Cut columns(p.columns(), round_up(pieces, ceil_div(threads, p.batch.size())), kDotColumns);
  int64_t a_rows[kMostDotRows], c_rows[kMostDotRows];
  p.a_rows.tabulate(0, rows, a_rows);
  p.c_rows.tabulate(0, rows, c_rows);
  parallel(p.batch.size() * columns.pieces, threads, [&](Tasks& tasks) {
    for (int64_t task; tasks.next(task);) {
      const Matrices<T, B> m = all.at(p.batch.offsets(task / columns.pieces));
      const auto [begin, end] = columns[task % columns.pieces];
      // Columns that are far apart go together, so that each stream runs on into the next column.
      const int64_t apart = ceil_div(end - begin, kDotColumns);
      for (int64_t j = begin; j < begin + apart; ++j) {
        const B* b[kDotColumns];
        for (int x = 0; x < kDotColumns; ++x) {
          b[x] = m.b + std::min(j + x * apart, end - 1) * p.b_columns.stride();
        }
        double totals[kMostDotRows][kDotColumns] = {};
        for (int64_t i = 0; i < rows; i += kDotRows) {
          const auto run =
              i + kDotRows <= rows ? dot_products<kDotRows, T, B> : dot_products<1, T, B>;
          run(m.a, a_rows + i, b, depth, totals + i);
        }
        for (int64_t i = 0; i < rows; ++i) {
          for (int64_t x = 0, column = j; x < kDotColumns && column < end; ++x, column += apart) {
            T& c = m.c[c_rows[i] + column];
            c = totals[i][x] + (m.bias ? m.bias[column] : 0) + (p.accumulate ? c : 0);
          }
        }
      }
      m.finish(m.c + (c_rows[0] + begin), rows, end - begin);
    }
  });
}

}  // namespace tenplug::cpu
