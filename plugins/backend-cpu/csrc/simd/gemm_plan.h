// How a product is cut into blocks for the caches and into tasks for threads.
#pragma once

#include <unistd.h>

#include <numeric>

#include "runtime/pool.h"
#include "simd/gemm.h"
#include "simd/gemm_tile.h"

namespace tenplug::cpu {

// The most terms that are summed in registers; longer sums are blocked, so they do not stall. From
// 256 to 1024, speed differs by a few percent on Zen 4, and the largest lets most products pack
// once.
inline constexpr int64_t kDepthBlock = 1024;
// Rows that are tabulated, packed and handed to a thread at a time: whole tiles and whole vectors.
inline constexpr int64_t kRowBlock = 48;
// Up to this many rows, B is read too few times to repay packing. It is then swept a few rows at
// a time, which the prefetcher can follow. With AVX2 on Zen 4, packing wins by 18 rows.
inline constexpr int64_t kFewRows = 12;
inline constexpr int64_t kFewRowsDepthBlock = 16;
inline constexpr int64_t kNarrowestSweep = 4;  // In tiles.
// A is packed when its terms are further apart than this, and would collide in the L1 cache.
// Unpacked, a transposed 1024 x 1024 loses a fifth with AVX2 on Zen 4.
inline constexpr int64_t kWidestUnpackedStep = 256;  // Bytes.
// A result smaller than this offers threads too few tiles, so a long depth is divided as well.
inline constexpr int64_t kSmallResult = 1 << 16;
inline constexpr int64_t kMostPartialSums = 1 << 20;
inline constexpr int64_t kMostParts = 64;

inline int64_t packed_bytes() {
  static const int64_t half_of_l2 = [] {
    int64_t l2 = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    l2 = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return std::clamp<int64_t>(l2 / 2, 256 << 10, 512 << 10);
  }();
  return half_of_l2;
}

inline int64_t round_up(int64_t count, int64_t unit) { return ceil_div(count, unit) * unit; }

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
};

// Cuts a range into equal pieces of whole units.
struct Cut {
  int64_t total, piece, pieces;

  Cut(int64_t total, int64_t wanted_pieces, int64_t unit = 1)
      : total(total),
        piece(round_up(ceil_div(total, wanted_pieces), unit)),
        pieces(ceil_div(total, piece)) {}

  Range operator[](int64_t i) const { return {i * piece, std::min(total, (i + 1) * piece)}; }
};

template <class T, class B = T>
struct Matrices {
  const T* a;
  const B* b;
  const T* bias;
  T* c;
  const Finished* finished;

  void finish(const T* corner, int64_t rows, int64_t columns) const {
    if (finished) (*finished)(reinterpret_cast<const char*>(corner), rows, columns);
  }

  Matrices at(const Offsets& bytes) const {
    const auto step = [&](int operand) { return bytes[operand] / int64_t{sizeof(T)}; };
    return {a + step(Product::kA), b + bytes[Product::kB] / int64_t{sizeof(B)},
            bias ? bias + step(Product::kBias) : nullptr, c + step(Product::kC), finished};
  }
};

// The elements of one matrix of B in panels. Each panel is a tile wide and has the whole depth; the
// last is only as many vectors wide as it needs.
template <class T>
int64_t panels_size(const Product& p) {
  return p.depth() * round_up(p.columns(), kLanes<T>);
}

// What a thread computes at a time.
struct Task {
  Range rows, columns, depth;
};

template <class T>
struct Plan {
  bool b_in_place, pack_a;
  Cut parts;  // Of the depth. Each has its own partial result.
  int64_t depth_block;
  Cut columns, rows;

  Plan(const Product& p, int threads)
      : parts(p.depth(), count_parts(p)), columns(p.columns(), 1), rows(p.rows(), 1) {
    const bool b_has_rows = !p.b_in_panels && p.b_depth.regular() && p.b_columns.contiguous();
    const bool sweep =
        b_has_rows && p.rows() <= kFewRows && p.columns() > kNarrowestSweep * kTileColumns<T>;
    b_in_place =
        b_has_rows && (p.rows() <= kFewRows || std::abs(p.b_depth.stride()) <= kTileColumns<T>);
    pack_a = std::abs(p.a_depth.stride()) * int64_t{sizeof(T)} > kWidestUnpackedStep &&
             p.columns() > kTileColumns<T>;
    depth_block =
        Cut(parts.piece, ceil_div(parts.piece, sweep ? kFewRowsDepthBlock : kDepthBlock)).piece;

    const int64_t products = p.batch.size() * parts.pieces;
    const int64_t sharers = ceil_div(threads, products);
    const int64_t panels =
        std::max<int64_t>(packed_bytes() / (depth_block * sizeof(T) * kTileColumns<T>), 1);
    int64_t column_blocks = ceil_div(p.columns(), panels * kTileColumns<T>);
    // Threads that share columns each pack them, which only many rows repay.
    if (p.rows() <= 2 * p.columns()) column_blocks = round_up(column_blocks, sharers);
    columns = Cut(p.columns(), column_blocks, kTileColumns<T>);

    if (depth_block == parts.piece && threads > 1) {
      // A packed block lasts from one task to the next, so tasks can be small.
      const int64_t row_work = (depth_block / kMultiplyAddsPerWork + 1) * columns.piece;
      const int64_t task_rows = round_up(ceil_div(kWorkPerThread, row_work), kRowBlock);
      rows = Cut(p.rows(), ceil_div(p.rows(), task_rows), task_rows);
    } else {
      rows = Cut(p.rows(), threads / std::gcd(threads, products * columns.pieces), kTileRows);
    }
  }

  static int64_t count_parts(const Product& p) {
    const int64_t result = p.batch.size() * p.rows() * p.columns();
    if (result > kSmallResult || p.depth() < 2 * kDepthBlock) return 1;
    return std::min({ceil_div(p.depth(), kDepthBlock), kMostPartialSums / result, kMostParts});
  }
};

}  // namespace tenplug::cpu
