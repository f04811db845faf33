// Products of a few rows with a matrix whose columns are contiguous, as in decoding one token.
#pragma once

#include <functional>

#include "simd/gemm_plan.h"
#include "simd/transpose.h"

namespace tenplug::cpu {

// Up to this many rows, dot products beat transposing B (Zen 4).
inline constexpr int64_t kMostDotRows = 6;

template <class T>
bool suits_dot_products(const Product& p) {
  return !p.b_in_panels && p.rows() <= kMostDotRows && p.depth() >= kLanes<T> &&
         p.a_depth.contiguous() && p.b_depth.contiguous() && p.b_columns.regular();
}

// Sums in progress: of one row with so many columns, or of two rows with half as many.
inline constexpr int kDots = 8;

// Calls `body(k, lanes)` for each vector of T in the first `count` elements of the columns `b`.
template <class T, class B, int Columns, class Body>
TENPLUG_INLINE void along_columns(const B* const (&b)[Columns], int64_t count, Body body) {
  // Just enough to carry the processor's prefetcher into the next page; more is slower (Zen 3).
  constexpr int64_t kAhead = 384;
  int64_t k = 0;
  for (; k + kLineElements<B> <= count; k += kLineElements<B>) {
    unroll<Columns>([&](int j) TENPLUG_INLINE_LAMBDA { prefetch(b[j] + k, kAhead); });
#pragma GCC unroll 1
    for (int i = 0; i < kLineElements<B>; i += kLanes<T>) body(k + i, kAllLanes);
  }
  for_vectors<T>(count - k,
                 [&](int64_t i, auto lanes) TENPLUG_INLINE_LAMBDA { body(k + i, lanes); });
}

// Writes the products of `Rows` rows with the columns `first`, `first + apart`, ... below `end`.
template <int Rows, int Columns, class T, class B>
void dot_products(const Product& p, const Matrices<T, B>& m, const int64_t* a_rows,
                  const int64_t* c_rows, int64_t first, int64_t apart, int64_t end) {
  const B* b[Columns];
  unroll<Columns>([&](int j) TENPLUG_INLINE_LAMBDA {
    b[j] = m.b + std::min(first + j * apart, end - 1) * p.b_columns.stride();
  });
  const int64_t depth = p.b_depth.size();
  constexpr int kFolds = ceil_div(Rows * Columns, kLanes<T>);
  double totals[kFolds * kLanes<T>] = {};
  for (int64_t begin = 0; begin < depth; begin += kDepthBlock) {
    Vector<T> sums[kFolds][kLanes<T>] = {};
    const int64_t count = std::min(kDepthBlock, depth - begin);
    along_columns<T>(b, count, [&](int64_t k, auto lanes) TENPLUG_INLINE_LAMBDA {
      Vector<T> x[Rows];
      unroll<Rows>([&](int i)
                       TENPLUG_INLINE_LAMBDA { x[i] = lanes.load(m.a + a_rows[i] + begin + k); });
      unroll<Columns>([&](int j) TENPLUG_INLINE_LAMBDA {
        const Vector<T> y = lanes.load(b[j] + k);
        unroll<Rows>([&](int i) TENPLUG_INLINE_LAMBDA {
          const int dot = i * Columns + j;
          add_product(sums[dot / kLanes<T>][dot % kLanes<T>], x[i], y);
        });
      });
    });
    unroll<Columns>([&](int j) TENPLUG_INLINE_LAMBDA { b[j] += count; });
    unroll<kFolds>([&](int i) TENPLUG_INLINE_LAMBDA {
      kAllLanes.add_to(totals + i * kLanes<T>, fold_each<T>(sums[i], std::plus()));
    });
  }
  for (int i = 0; i < Rows; ++i) {
    for (int64_t j = 0, column = first; j < Columns && column < end; ++j, column += apart) {
      T& c = m.c[c_rows[i] + column];
      c = totals[i * Columns + j] + (m.bias ? m.bias[column] : 0) + (p.accumulate ? c : 0);
    }
  }
}

template <class T, class B>
void multiply_by_dots(const Product& p, const Matrices<T, B>& all, int threads) {
  const int64_t rows = p.rows();
  const int64_t pieces = ceil_div(p.columns() * p.depth() * sizeof(B), kStreamedPerTask);
  const Cut columns(p.columns(), round_up(pieces, ceil_div(threads, p.batch.size())), kDots);
  int64_t a_rows[kMostDotRows], c_rows[kMostDotRows];
  p.a_rows.tabulate(0, rows, a_rows);
  p.c_rows.tabulate(0, rows, c_rows);
  parallel(p.batch.size() * columns.pieces, threads, [&](Tasks& tasks) {
    for (int64_t task; tasks.next(task);) {
      const Matrices<T, B> m = all.at(p.batch.offsets(task / columns.pieces));
      const auto [begin, end] = columns.evenly(task % columns.pieces);
      // Columns that are far apart go together, so that each stream runs on into the next column.
      const int64_t apart = ceil_div(end - begin, rows == 1 ? kDots : kDots / 2);
      for (int64_t j = begin; j < begin + apart; ++j) {
        for (int64_t i = 0; i < rows; i += 2) {
          const auto run = rows == 1      ? dot_products<1, kDots, T, B>
                           : i + 1 < rows ? dot_products<2, kDots / 2, T, B>
                                          : dot_products<1, kDots / 2, T, B>;
          run(p, m, a_rows + i, c_rows + i, j, apart, end);
        }
      }
      m.finish(m.c + (c_rows[0] + begin), rows, end - begin);
    }
  });
}

}  // namespace tenplug::cpu
