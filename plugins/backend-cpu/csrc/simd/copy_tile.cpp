#include "simd/copy_tile.h"

#include "layout/dtype.h"
#include "simd/prefetch.h"
#include "simd/transpose.h"

namespace tenplug::cpu {
namespace {

// With a side shorter than this, moving elements singly beats shuffling a whole square (Zen 4).
constexpr int64_t kShortestVectorRun = 6;

// How far ahead a transposition asks for the lines that it will read, and write (Zen 3).
constexpr int64_t kColumnsAhead = 8;
constexpr int64_t kRowsAhead = 4;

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

// Goes along the rows of `to`, or with `AlongSource` along the columns in which `from` lies.
template <bool AlongSource, class T>
void transpose_squares(Rectangle<T> from, Rectangle<T> to, int64_t rows, int64_t columns) {
  constexpr int64_t kSide = kLanes<T>;
  const int64_t ahead = std::max<int64_t>(kSide, kColumnsAhead) * from.column_stride * sizeof(T);
  for (int64_t outer = 0; outer < (AlongSource ? columns : rows); outer += kSide) {
    for (int64_t inner = 0; inner < (AlongSource ? rows : columns); inner += kSide) {
      const int64_t i = AlongSource ? inner : outer, j = AlongSource ? outer : inner;
      if (AlongSource && i % kLineElements<T> == 0) {
        for (int k = 0; k < kSide; ++k) {
          prefetch(from.at(i, j), ahead + k * from.column_stride * int64_t{sizeof(T)});
        }
      }
      transpose_square([&](int k) -> const T* { return from.at(i, j + k); },
                       std::min(kSide, columns - j), std::min(kSide, rows - i), to.at(i, j),
                       to.row_stride);
    }
  }
}

// A cache holds few lines that lie a power of two apart. So where both sides have long strides, a
// block passes through a buffer, and each side is walked along its own lines, once.
template <class T>
void copy_transposed(Rectangle<T> from, Rectangle<T> to, int64_t rows, int64_t columns) {
  constexpr int64_t kPitch = kTransposedSide + kLineElements<T>;
  if (std::abs(to.row_stride) <= kPitch) return transpose_squares<true>(from, to, rows, columns);
  if (rows <= kFewTransposedRows || rows > kTransposedSide || columns > kTransposedSide) {
    return transpose_squares<false>(from, to, rows, columns);
  }
  alignas(64) T memory[kTransposedSide * kPitch];
  const Rectangle<T> buffer({reinterpret_cast<char*>(memory), kPitch * sizeof(T), sizeof(T)});
  transpose_squares<true>(from, buffer, rows, columns);
  const int64_t ahead = kRowsAhead * to.row_stride * sizeof(T);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; j += kLineElements<T>) prefetch(to.at(i, j), ahead);
    copy_row(buffer.at(i, 0), to.at(i, 0), columns);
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
