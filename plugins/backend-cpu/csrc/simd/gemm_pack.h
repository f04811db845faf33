// Gathering a block of a matrix into rows that the micro-kernel can stream.
#pragma once

#include "simd/gemm_tile.h"
#include "simd/transpose.h"

namespace tenplug::cpu {

// A run of indices along an `Axis`, as offsets.
struct Table {
  const int64_t* offsets;
  int64_t count;

  int64_t operator[](int64_t i) const { return offsets[i]; }
  Table slice(int64_t begin, int64_t most) const {
    return {offsets + begin, std::min(most, count - begin)};
  }

  bool consecutive() const {
    int64_t gaps = 0;
    for (int64_t i = 1; i < count; ++i) gaps |= offsets[i] - offsets[i - 1] - 1;
    return gaps == 0;
  }
};

// Cuts `depth` contiguous rows of whole tiles into panels, one after another.
template <class T, class Stored>
void pack_rows(const Stored* from, int64_t stride, int64_t depth, int64_t columns, T* to) {
  // So few rows at a time are runs that the processor's prefetcher can follow.
  constexpr int64_t kRows = 8;
  for (int64_t first = 0; first < depth; first += kRows) {
    const int64_t end = std::min(first + kRows, depth);
    for (int64_t j = 0; j < columns; j += kTileColumns<T>) {
      for (int64_t k = first; k < end; ++k) {
        unroll<kTileVectors>([&](int v) TENPLUG_INLINE_LAMBDA {
          kAllLanes.store(to + (j * depth + k * kTileColumns<T> + v * kLanes<T>),
                          kAllLanes.load(from + (k * stride + j + v * kLanes<T>)));
        });
      }
    }
  }
}

// to[i * to_stride + j] = from[rows[i] + columns[j]], each row padded with zeros to whole vectors.
template <class T, class Stored>
__attribute__((noinline)) void pack(const Stored* from, Table rows, Table columns, T* to,
                                    int64_t to_stride) {
  constexpr int kSide = kLanes<T>;
  if (columns.consecutive()) {
    for (int64_t i = 0; i < rows.count; ++i) {
      const Stored* row = from + (rows[i] + columns[0]);
      for_vectors<T>(columns.count, [&](int64_t j, auto lanes) {
        kAllLanes.store(to + i * to_stride + j, lanes.load(row + j));
      });
    }
    return;
  }
  if (const int64_t ragged = columns.count % kSide) {
    for (int64_t i = 0; i < rows.count; ++i) {
      kAllLanes.store(to + i * to_stride + columns.count - ragged, Vector<T>());
    }
  }
  // Many short runs of the source are more than the processor's prefetcher can follow.
  constexpr int64_t kPrefetchDistance = 16;
  const bool wide = columns.count > rows.count;
  const int64_t whole = rows.consecutive() ? rows.count / kSide * kSide : 0;
  for (int64_t j = 0; j < columns.count; j += kSide) {
    const Table across = columns.slice(j, kSide);
    int64_t i = 0;
    if (across.count == kSide && whole > 0) {
      const Stored* tops[kSide];
      unroll<kSide>([&](int k) TENPLUG_INLINE_LAMBDA { tops[k] = from + (rows[0] + across[k]); });
      for (; i < whole; i += kSide) {
        transpose_square([&](int k) { return tops[k] + i; }, kSide, kSide, to + i * to_stride + j,
                         to_stride);
      }
    }
    for (; i < rows.count; i += kSide) {
      const Table down = rows.slice(i, kSide);
      T* square = to + i * to_stride + j;
      if (down.consecutive()) {
        const Stored* top = from + down[0];
        if (wide) {
          for (int64_t x = j + kPrefetchDistance;
               x < std::min(j + kPrefetchDistance + kSide, columns.count); ++x) {
            __builtin_prefetch(top + columns[x], /*write=*/0, /*locality=*/2);
          }
        }
        transpose_square([&](int k) { return top + across[k]; }, across.count, down.count, square,
                         to_stride);
        continue;
      }
      for (int y = 0; y < down.count; ++y) {
        for (int x = 0; x < across.count; ++x) {
          square[y * to_stride + x] = widen(from[down[y] + across[x]]);
        }
      }
    }
  }
}

}  // namespace tenplug::cpu
