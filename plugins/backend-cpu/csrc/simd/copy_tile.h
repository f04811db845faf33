// Copying a rectangle of elements between any two layouts.
#pragma once

#include <cstdint>

namespace tenplug::cpu {

struct Strided {
  char* data;
  int64_t row_stride;  // In bytes.
  int64_t column_stride;
};

// The side of the largest tile that is transposed at full speed whatever its strides.
inline constexpr int64_t kTransposedSide = 64;

// With no more rows than this, a tile may be of any length.
inline constexpr int64_t kFewTransposedRows = 16;

// The two rectangles are apart, or the very same elements.
void copy_tile(Strided from, Strided to, int64_t rows, int64_t columns, int itemsize);

}  // namespace tenplug::cpu
