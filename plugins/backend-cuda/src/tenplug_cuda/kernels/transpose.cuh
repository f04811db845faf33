// A copy between tensors whose fastest axes differ. Tiles pass through shared memory, so that both
// the reads and the writes of a warp are neighbours.
#pragma once

#include "launch.cuh"
#include "nest.cuh"

namespace tenplug {

template <class Nest, class T>
struct Transpose {
  static constexpr int kSide = 64;

  Nest tiles;  // Over `from`, `to`, a tile's first row, and its first column.
  int64 rows, columns;
  int64 from_row, from_column;  // Strides. `from` is fastest along a row, and `to` down a column.
  int64 to_row, to_column;
  const T* from;
  T* to;

  void operator()(Grid grid) const {
    __shared__ T tile[kSide][kSide + 1];  // The padding spreads a column over all banks.
    constexpr int kPass = kThreads / kSide;
    const int fast = threadIdx.x % kSide, first = threadIdx.x / kSide;

    grid.for_blocks(tiles.count, [&](int64 item) {
      const auto place = tiles.locate(item);
      const int height = least<int64>(kSide, rows - place[2]);
      const int width = least<int64>(kSide, columns - place[3]);
      const T* source = from + place[0] + fast * from_column;
      T* target = to + place[1] + fast * to_row;
#pragma unroll
      for (int pass = 0; pass < kSide; pass += kPass) {
        const int row = first + pass;
        if (row < height && fast < width) tile[row][fast] = source[row * from_row];
      }
      __syncthreads();
#pragma unroll
      for (int pass = 0; pass < kSide; pass += kPass) {
        const int column = first + pass;
        if (column < width && fast < height) target[column * to_column] = tile[fast][column];
      }
      __syncthreads();
    });
  }
};

}  // namespace tenplug
