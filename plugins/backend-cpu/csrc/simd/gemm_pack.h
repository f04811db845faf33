// Gathering a block of a matrix into rows that the micro-kernel can stream.
#pragma once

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
  for (int64_t j = 0; j < columns.count; j += kSide) {
    const Table across = columns.slice(j, kSide);
    for (int64_t i = 0; i < rows.count; i += kSide) {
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
