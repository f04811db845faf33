// The micro-kernel: a tile of C held in registers while the depth streams past.
#pragma once

#include <array>

#include "simd/prefetch.h"

namespace tenplug::cpu {

// Six rows keep their pointers in general registers, and leave vector registers for one row of B
// and one broadcast element of A.
inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = kVectorRegisters / 8;

template <class T>
inline constexpr int kTileColumns = kTileVectors * kLanes<T>;

// The terms between two prefetches. Two cores then ask for half of what memory can give (Zen 3).
inline constexpr int kTermsPerPrefetch = 4;

// Tiles side by side. A is read one element at a time, so it can stay wherever it lies: that is
// what makes a convolution's patches free. B must have whole vectors in each row.
template <class T>
struct Tile {
  const T* a;
  const int64_t* a_rows;
  const int64_t* a_depth;
  int64_t depth;
  const void* b;  // Of T, or of what the micro-kernel is told.
  int64_t b_stride;
  int64_t b_step;  // From one tile to the next.
  T* c;
  const int64_t* c_rows;
  int64_t columns;
  const T* bias;
  bool accumulate;
  bool a_contiguous;  // Whether `a_depth` is known to count up by one.

  // Memory to fetch meanwhile: a list of addresses, and what lies so many bytes from C.
  const uintptr_t *wanted, *wanted_end;
  int64_t beside_c;
};

// With `Contiguous`, so are the terms of A and the rows of B, which saves a load for each term.
template <class T, int Rows, int Vectors, class B = T, bool Contiguous = false>
void multiply_tiles(const Tile<T>& tile) {
  constexpr int kWidth = kLanes<T>;
  // Only these are common enough to be worth the code for unrolling and prefetching.
  constexpr bool kTuned =
      Rows >= kTileRows - 1 && Vectors == kTileVectors && std::is_same_v<B, float>;
  const T* a[Rows];
  unroll<Rows>([&](int i) TENPLUG_INLINE_LAMBDA {
    a[i] = tile.a + tile.a_rows[i] + (Contiguous ? tile.a_depth[0] : 0);
  });
  const int64_t b_stride = Contiguous ? Vectors * kWidth : tile.b_stride, depth = tile.depth;
  const int64_t* const offsets = tile.a_depth;
  const uintptr_t* wanted = tile.wanted;

  for (int64_t first = 0, index = 0; first < tile.columns; first += Vectors * kWidth, ++index) {
    Vector<T> sums[Rows][Vectors];
    unroll<Rows>([&](int i) TENPLUG_INLINE_LAMBDA {
      unroll<Vectors>([&](int j) TENPLUG_INLINE_LAMBDA { sums[i][j] = Vector<T>(); });
    });
    if constexpr (kTuned) {
      unroll<Rows>([&](int i) TENPLUG_INLINE_LAMBDA {
        for (int j = 0; j < Vectors * kWidth; j += kLineElements<T>) {
          prefetch(tile.c + tile.c_rows[i] + first + j);
          prefetch(tile.c + tile.c_rows[i] + first + j, tile.beside_c);
        }
      });
    }

    const B* b = static_cast<const B*>(tile.b) + index * tile.b_step;
    const auto add_term = [&](int64_t k) TENPLUG_INLINE_LAMBDA {
      Vector<T> row[Vectors];
      unroll<Vectors>([&](int j)
                          TENPLUG_INLINE_LAMBDA { row[j] = kAllLanes.load(b + j * kWidth); });
      unroll<Rows>([&](int i) TENPLUG_INLINE_LAMBDA {
        const Vector<T> factor = splat(a[i][Contiguous ? k : offsets[k]]);
        unroll<Vectors>([&](int j)
                            TENPLUG_INLINE_LAMBDA { add_product(sums[i][j], factor, row[j]); });
      });
      b += b_stride;
    };
    int64_t k = 0;
    if constexpr (kTuned) {
      for (; k + kTermsPerPrefetch <= depth; k += kTermsPerPrefetch) {
        if (wanted != tile.wanted_end) prefetch_far(*wanted++);
        unroll<kTermsPerPrefetch>([&](int step) TENPLUG_INLINE_LAMBDA { add_term(k + step); });
      }
    }
#pragma GCC unroll 1
    for (; k < depth; ++k) add_term(k);

    T* const c = tile.c + first;
    const auto finish = [&](auto last_lanes) TENPLUG_INLINE_LAMBDA {
      const auto each = [&](auto visit) TENPLUG_INLINE_LAMBDA {
        unroll<Rows>([&](int i) TENPLUG_INLINE_LAMBDA {
          T* const row = c + tile.c_rows[i];
          unroll<Vectors - 1>(
              [&](int j) TENPLUG_INLINE_LAMBDA { visit(sums[i][j], row, j * kWidth, kAllLanes); });
          visit(sums[i][Vectors - 1], row, (Vectors - 1) * kWidth, last_lanes);
        });
      };
      if (const T* const bias = tile.bias) {
        each([&](Vector<T>& sum, T*, int j, auto lanes)
                 TENPLUG_INLINE_LAMBDA { sum += lanes.load(bias + first + j); });
      }
      if (tile.accumulate) {
        each([](Vector<T>& sum, T* row, int j, auto lanes)
                 TENPLUG_INLINE_LAMBDA { sum += lanes.load(row + j); });
      }
      each([](Vector<T>& sum, T* row, int j, auto lanes)
               TENPLUG_INLINE_LAMBDA { lanes.store(row + j, sum); });
    };
    if (Half<B> || tile.columns - first >= Vectors * kWidth) {
      finish(kAllLanes);
    } else {
      finish(SomeLanes{static_cast<int>(tile.columns % kWidth)});
    }
  }
}

// Multiplies up to kTileRows rows by whole tiles across, or by a single narrower one.
template <class T>
TENPLUG_INLINE void multiply_tiles(const Tile<T>& tile, int rows) {
  static constexpr auto kKernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{multiply_tiles<T, I / kTileVectors + 1, I % kTileVectors + 1>...};
  }(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  const int vectors = (std::min<int64_t>(tile.columns, kTileColumns<T>) - 1) / kLanes<T> + 1;
  if constexpr (std::is_same_v<T, float>) {
    if (tile.a_contiguous && rows == kTileRows && vectors == kTileVectors &&
        tile.b_stride == kTileColumns<T>) {
      return multiply_tiles<T, kTileRows, kTileVectors, T, /*Contiguous=*/true>(tile);
    }
  }
  kKernels[(rows - 1) * kTileVectors + vectors - 1](tile);
}

// The same for whole tiles of a B in half precision.
template <Half B>
TENPLUG_INLINE void multiply_half_tiles(const Tile<float>& tile, int rows) {
  static constexpr auto kKernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{multiply_tiles<float, I + 1, kTileVectors, B>...};
  }(std::make_integer_sequence<int, kTileRows>());
  kKernels[rows - 1](tile);
}

}  // namespace tenplug::cpu
