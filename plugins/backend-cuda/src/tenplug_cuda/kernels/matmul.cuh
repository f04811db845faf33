// A tiled matrix product for any dtype and strides: the integers, and whatever cuBLASLt does not
// take.
#pragma once

#include "launch.cuh"
#include "maths.cuh"
#include "nest.cuh"

namespace tenplug {

template <class Nest, class T>
struct Matmul {
  using W = Wide<T>;

  static constexpr int kSide = 64;   // Of a block's tile of the result.
  static constexpr int kDepth = 16;  // How much of the inner axis is in shared memory at a time.
  static constexpr int kSpread = 16;
  static constexpr int kShare = kSide / kSpread;  // The side of a thread's part of the tile.

  // One of the two matrices. Its outer axis is the one that the result has too.
  struct Factor {
    int64 size, outer_stride, inner_stride;
    const T* data;
  };

  Nest tiles;  // Over `a`, `b`, `out`, a tile's first row, and its first column.
  int64 depth;
  Factor a, b;
  const T* bias;  // Contiguous, or null.
  T* out;         // Contiguous.

  void operator()(Grid grid) const {
    __shared__ W left[kDepth][kSide + 1], right[kDepth][kSide + 1];
    const int row = threadIdx.x / kSpread, column = threadIdx.x % kSpread;

    grid.for_blocks(tiles.count, [&](int64 item) {
      const auto place = tiles.locate(item);
      const int height = least<int64>(kSide, a.size - place[3]);
      const int width = least<int64>(kSide, b.size - place[4]);
      W sums[kShare][kShare] = {};
      for (int64 first = 0; first < depth; first += kDepth) {
        const int count = least<int64>(kDepth, depth - first);
        fetch(a, place[0] + first * a.inner_stride, height, count, left);
        fetch(b, place[1] + first * b.inner_stride, width, count, right);
        __syncthreads();
        for (int k = 0; k < count && row < height && column < width; ++k) {
          for_share([&](int i, int j) {
            const W x = left[k][row + i * kSpread], y = right[k][column + j * kSpread];
            sums[i][j] = multiply_add(x, y, sums[i][j]);
          });
        }
        __syncthreads();
      }
      for_share([&](int i, int j) {
        const int m = row + i * kSpread, n = column + j * kSpread;
        if (m >= height || n >= width) return;
        if constexpr (Float<W>) {
          if (bias) sums[i][j] += widen(bias[place[4] + n]);
        }
        out[place[2] + m * b.size + n] = cast<T>(sums[i][j]);
      });
    });
  }

 private:
  template <class Visit>
  static void for_share(Visit visit) {
#pragma unroll
    for (int i = 0; i < kShare * kShare; ++i) visit(i / kShare, i % kShare);
  }

  static void fetch(const Factor& x, int64 offset, int size, int count, W (*tile)[kSide + 1]) {
    const bool along_inner = x.inner_stride == 1;  // Neighbouring threads read neighbours.
    for (int slot = threadIdx.x; slot < kSide * kDepth; slot += kThreads) {
      const int k = along_inner ? slot % kDepth : slot / kSide;
      const int i = along_inner ? slot / kDepth : slot % kSide;
      const bool inside = i < size && k < count;
      tile[k][i] = inside ? widen(x.data[offset + i * x.outer_stride + k * x.inner_stride]) : W{};
    }
  }
};

}  // namespace tenplug
