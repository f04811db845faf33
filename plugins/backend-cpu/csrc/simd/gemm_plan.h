// How a product is cut into blocks for the caches and into tasks for threads.
#pragma once

#include <unistd.h>

#include <numeric>

#include "runtime/pool.h"
#include "simd/gemm.h"
#include "simd/gemm_tile.h"

namespace tenplug::cpu {

// The most terms that are summed in registers; longer sums are blocked, so they do not stall. From
// 512 to 1024, speed differs by a few percent, and the largest lets most products pack once.
inline constexpr int64_t kDepthBlock = 1024;
// Rows that are tabulated, packed and handed to a thread at a time: whole tiles and whole vectors.
inline constexpr int64_t kRowBlock = 48;
// Up to this many rows, B is read too few times to repay packing. It is swept, unless it is at most
// so many tiles wide (AVX2 on Zen 3).
inline constexpr int64_t kFewRows = 12;
inline constexpr int64_t kWidestUnswept = 4;
// Up to this many rows, A stays in a core's cache, and it is B that has to be fetched in time.
inline constexpr int64_t kMostResidentRows = 256;
// A is packed when its terms are further apart than this, and would collide in the L1 cache.
// Unpacked, a transposed 1024 x 1024 loses a fifth with AVX2 on Zen 4.
inline constexpr int64_t kWidestUnpackedStep = 256;  // Bytes.
// A thread keeps a band of packed A up to this size. So many rows make packing B again for each
// band cost about 2% (AVX2 on Zen 3).
inline constexpr int64_t kMostKeptBytes = 4 << 20;
inline constexpr int64_t kBandRows = 512;
// A result smaller than this offers threads too few tiles, so a long depth is divided as well.
inline constexpr int64_t kSmallResult = 1 << 16;
inline constexpr int64_t kMostPartialSums = 1 << 20;
inline constexpr int64_t kMostParts = 64;

// A product of a few rows waits for memory, which a core reads fastest as several long runs side by
// side: 36 GB/s on two cores of Zen 3, against 29 for one run and 22 for runs of a kilobyte. So
// tasks are large.
inline constexpr int64_t kStreamedPerTask = 256 << 10;  // Bytes.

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
  int64_t total, unit, piece, pieces;

  Cut(int64_t total, int64_t wanted_pieces, int64_t unit = 1)
      : total(total),
        unit(unit),
        piece(round_up(ceil_div(total, wanted_pieces), unit)),
        pieces(ceil_div(total, piece)) {}

  Range operator[](int64_t i) const { return {i * piece, std::min(total, (i + 1) * piece)}; }

  // The same number of pieces, which differ by a unit at most.
  Range evenly(int64_t i) const {
    const int64_t units = ceil_div(total, unit);
    return {units * i / pieces * unit, std::min(total, units * (i + 1) / pieces * unit)};
  }
};

template <class T, class B = T>
struct Matrices {
  const T* a;
  const B* b;
  const T* bias;
  T* c;
  const Finished* finished;

  void finish(const T* corner, int64_t rows, int64_t columns) const {
    if (finished) finished->run(reinterpret_cast<const char*>(corner), rows, columns);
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

// Into how many parts the depth is divided, each with its own partial result.
inline int64_t count_parts(const Product& p) {
  const int64_t result = p.batch.size() * p.rows() * p.columns();
  if (result > kSmallResult || p.depth() < 2 * kDepthBlock) return 1;
  return std::min({ceil_div(p.depth(), kDepthBlock), kMostPartialSums / result, kMostParts});
}

template <class T>
struct Plan {
  bool b_in_place, pack_a;
  bool keep_a;  // Whether a band stays packed, at its whole depth, for the next block of columns.
  Cut parts;    // Of the depth. Each has its own partial result.
  int64_t depth_block;
  Cut columns, rows;
  int64_t bands = 1;  // Of rows. Tasks go through all the columns of one before the next.

  Plan(const Product& p, int threads)
      : parts(p.depth(), count_parts(p)), columns(p.columns(), 1), rows(p.rows(), 1) {
    b_in_place =
        p.b_has_rows() && (p.rows() <= kFewRows || std::abs(p.b_depth.stride()) <= kTileColumns<T>);
    pack_a = std::abs(p.a_depth.stride()) * int64_t{sizeof(T)} > kWidestUnpackedStep &&
             p.columns() > kTileColumns<T>;
    depth_block =
        Cut(parts.piece, ceil_div(parts.piece, deepest_block(p)), kTermsPerPrefetch).piece;

    // Where a block of B is soon done with, the cache needs room for the next as well.
    const int64_t bytes = packed_bytes() / (p.rows() <= kMostResidentRows ? 2 : 1);
    const int64_t panels =
        std::max<int64_t>(bytes / (depth_block * sizeof(T) * kTileColumns<T>), 1);
    const int64_t column_blocks = ceil_div(p.columns(), panels * kTileColumns<T>);
    const int64_t products = p.batch.size() * parts.pieces, sharers = ceil_div(threads, products);
    // Threads that divide the rows each pack all of B, and those that divide the columns each read
    // all of A. Rows have the advantage that other kernels divide C in the same way.
    if (p.rows() >= p.columns()) bands = std::min(sharers, ceil_div(p.rows(), kRowBlock));
    if (pack_a && depth_block < parts.piece) {
      bands = round_up(std::max(p.rows() / kBandRows, bands), bands);
    }
    columns = Cut(p.columns(), round_up(column_blocks, ceil_div(sharers, bands)), kTileColumns<T>);

    int64_t row_blocks = threads / std::gcd(threads, products * columns.pieces);
    if (depth_block >= parts.piece && threads > 1) {
      // A packed block lasts from one task to the next, so tasks can be small.
      const int64_t row_work = (depth_block / kMultiplyAddsPerWork + 1) * columns.piece;
      row_blocks = ceil_div(p.rows(), round_up(ceil_div(kWorkPerThread, row_work), kRowBlock));
    }
    rows = Cut(p.rows(), std::max(row_blocks, bands),
               pack_a ? std::lcm(kTileRows, kLanes<T>) : kTileRows);
    rows.pieces = round_up(rows.pieces, bands);
    keep_a = pack_a && rows.pieces == bands && columns.pieces > ceil_div(sharers, bands) &&
             rows.piece * parts.piece * int64_t{sizeof(T)} <= kMostKeptBytes;
  }

  // How many rows of a block's depth a thread's packed A takes.
  int64_t packed_rows() const {
    return keep_a ? rows.piece * ceil_div(parts.piece, depth_block) : pack_a ? kRowBlock : 0;
  }

  // A shallower block of B is a wider one. That spreads the cost of packing A over more columns,
  // and brings a wide B from memory in longer runs: either gains a fifth or more (AVX2 on Zen 3).
  int64_t deepest_block(const Product& p) const {
    if (pack_a) return kDepthBlock / 4;
    const bool streams_rows =
        p.rows() <= kMostResidentRows && p.b_columns.contiguous() && p.columns() >= kDepthBlock;
    return streams_rows ? std::clamp<int64_t>(6 * p.rows(), 128, 384) : kDepthBlock;
  }

  // Its rows may be empty.
  Task task(int64_t part, int64_t piece) const {
    const int64_t per_band = rows.pieces / bands, block = piece / per_band;
    return {rows.evenly(block / columns.pieces * per_band + piece % per_band),
            columns.evenly(block % columns.pieces), parts[part]};
  }
};

}  // namespace tenplug::cpu
