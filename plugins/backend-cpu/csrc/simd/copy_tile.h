// Copying a rectangle of elements between any two layouts.
#pragma once

#include <cstdint>

namespace tenplug::cpu {

struct Strided {
  char* data;
  int64_t row_stride;  // In bytes.
  int64_t column_stride;
};

// The two rectangles are apart, or the very same elements.
void copy_tile(Strided from, Strided to, int64_t rows, int64_t columns, int itemsize);

}  // namespace tenplug::cpu
