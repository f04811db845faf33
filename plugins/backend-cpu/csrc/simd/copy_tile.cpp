#include "simd/copy_tile.h"

#include "layout/dtype.h"
#include "simd/transpose.h"

namespace tenplug::cpu {
namespace {

// With a side shorter than this, moving elements singly beats shuffling a whole square (Zen 4).
constexpr int64_t kShortestVectorRun = 6;

template <class T>
struct Rectangle {
  T* data;
  int64_t row_stride;
  int64_t column_stride;

  explicit Rectangle(Strided bytes)
      : data(reinterpret_cast<T*>(bytes.data)),
        row_stride(bytes.row_stride / int64_t{sizeof(T)}),
        column_stride(bytes.column_stride / int64_t{sizeof(T)}) {}

  T* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  void swap_axes() { std::swap(row_stride, column_stride); }
};

template <class T>
void copy_row(const T* from, T* to, int64_t count) {
  if constexpr (sizeof(T) >= 4) {
    for_vectors<T>(count,
                   [&](int64_t i, auto lanes) { lanes.store(to + i, lanes.load(from + i)); });
  } else {
    std::memmove(to, from, count * sizeof(T));
  }
}

template <class T>
void copy_transposed(Rectangle<T> from, Rectangle<T> to, int64_t rows, int64_t columns) {
  constexpr int64_t kSide = kLanes<T>;
  for (int64_t i = 0; i < rows; i += kSide) {
    for (int64_t j = 0; j < columns; j += kSide) {
      transpose_square([&](int k) -> const T* { return from.at(i, j + k); },
                       std::min(kSide, columns - j), std::min(kSide, rows - i), to.at(i, j),
                       to.row_stride);
    }
  }
}

template <class T>
void copy(Rectangle<T> from, Rectangle<T> to, int64_t rows, int64_t columns) {
  if (columns < kShortestVectorRun ? rows > columns
                                   : to.row_stride == 1 && rows >= kShortestVectorRun) {
    from.swap_axes();
    to.swap_axes();
    std::swap(rows, columns);
  }
  if (to.column_stride == 1 && from.column_stride == 1) {
    for (int64_t i = 0; i < rows; ++i) copy_row(from.at(i, 0), to.at(i, 0), columns);
    return;
  }
  if (to.column_stride == 1 && from.column_stride == 0) {
    for (int64_t i = 0; i < rows; ++i) std::fill_n(to.at(i, 0), columns, T(*from.at(i, 0)));
    return;
  }
  if constexpr (sizeof(T) >= 4) {
    if (to.column_stride == 1 && from.row_stride == 1 && rows >= kShortestVectorRun) {
      return copy_transposed(from, to, rows, columns);
    }
  }
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) *to.at(i, j) = *from.at(i, j);
  }
}

}  // namespace

void copy_tile(Strided from, Strided to, int64_t rows, int64_t columns, int itemsize) {
  with_bits(itemsize,
            [&]<class T>(T) { copy(Rectangle<T>(from), Rectangle<T>(to), rows, columns); });
}

}  // namespace tenplug::cpu
