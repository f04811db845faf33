// The micro-kernel: a tile of C held in registers while the depth streams past.
#pragma once

#include <array>

#include "simd/vector.h"

namespace tenplug::cpu {

// Six rows keep their pointers in general registers, and leave vector registers for one row of B
// and one broadcast element of A.
inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = kVectorRegisters / 8;

template <class T>
inline constexpr int kTileColumns = kTileVectors * kLanes<T>;

// A is read one element at a time, so it can stay wherever it lies: that is what makes a
// convolution's patches free. B must have whole vectors in each row.
template <class T>
struct Tile {
  const T* a;
  const int64_t* a_rows;
  const int64_t* a_depth;
  int64_t depth;
  const void* b;  // Of T, or of what the micro-kernel is told.
  int64_t b_stride;
  T* c;
  const int64_t* c_rows;
  int columns;
  const T* bias;
  bool accumulate;
};

template <class T, int Rows, int Vectors, class B = T>
void multiply_tile(const Tile<T>& tile) {
  constexpr int kWidth = kLanes<T>;
  const T* a[Rows];
  Vector<T> sums[Rows][Vectors];
  unroll<Rows>([&](int i) TENPLUG_INLINE_LAMBDA {
    a[i] = tile.a + tile.a_rows[i];
    unroll<Vectors>([&](int j) TENPLUG_INLINE_LAMBDA { sums[i][j] = Vector<T>(); });
  });

  const B* b = static_cast<const B*>(tile.b);
  const int64_t b_stride = tile.b_stride;
  const int64_t *offset = tile.a_depth, *end = offset + tile.depth;
  do {
    Vector<T> row[Vectors];
    unroll<Vectors>([&](int j) TENPLUG_INLINE_LAMBDA { row[j] = kAllLanes.load(b + j * kWidth); });
    unroll<Rows>([&](int i) TENPLUG_INLINE_LAMBDA {
      const Vector<T> factor = splat(a[i][*offset]);
      unroll<Vectors>([&](int j) TENPLUG_INLINE_LAMBDA { sums[i][j] += factor * row[j]; });
    });
    b += b_stride;
  } while (++offset != end);

  T* c[Rows];
  unroll<Rows>([&](int i) TENPLUG_INLINE_LAMBDA { c[i] = tile.c + tile.c_rows[i]; });
  const T* const bias = tile.bias;
  const bool accumulate = tile.accumulate;
  const auto finish = [&](auto last_lanes) TENPLUG_INLINE_LAMBDA {
    unroll<Rows>([&](int i) TENPLUG_INLINE_LAMBDA {
      const auto store = [&](int j, auto lanes) TENPLUG_INLINE_LAMBDA {
        Vector<T> sum = sums[i][j];
        if (bias) sum += lanes.load(bias + j * kWidth);
        if (accumulate) sum += lanes.load(c[i] + j * kWidth);
        lanes.store(c[i] + j * kWidth, sum);
      };
      unroll<Vectors - 1>([&](int j) TENPLUG_INLINE_LAMBDA { store(j, kAllLanes); });
      store(Vectors - 1, last_lanes);
    });
  };
  if (tile.columns == Vectors * kWidth) {
    finish(kAllLanes);
  } else {
    finish(SomeLanes{tile.columns % kWidth});
  }
}

// Multiplies a tile of up to kTileRows rows and kTileColumns<T> columns.
template <class T>
TENPLUG_INLINE void multiply_tile(const Tile<T>& tile, int rows) {
  static constexpr auto kKernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{multiply_tile<T, I / kTileVectors + 1, I % kTileVectors + 1>...};
  }(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  kKernels[(rows - 1) * kTileVectors + (tile.columns - 1) / kLanes<T>](tile);
}

// The same for all kTileColumns<float> columns of a B in half precision.
template <Half B>
TENPLUG_INLINE void multiply_half_tile(const Tile<float>& tile, int rows) {
  static constexpr auto kKernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{multiply_tile<float, I + 1, kTileVectors, B>...};
  }(std::make_integer_sequence<int, kTileRows>());
  kKernels[rows - 1](tile);
}

}  // namespace tenplug::cpu
