// Transposing a square of elements in registers.
#pragma once

#include "simd/vector.h"

namespace tenplug::cpu {

// Two rows `Distance` apart exchange the blocks of that many lanes that lie off their diagonal.
template <int Lanes, int Distance>
struct Exchange {
  static constexpr int upper(int lane) { return lane & Distance ? Lanes + lane - Distance : lane; }
  static constexpr int lower(int lane) { return lane & Distance ? Lanes + lane : lane + Distance; }
};

template <class T, int Distance = kLanes<T> / 2>
TENPLUG_INLINE void transpose(Vector<T> (&rows)[kLanes<T>]) {
  using Lanes = Exchange<kLanes<T>, Distance>;
  unroll<kLanes<T>>([&](auto i) TENPLUG_INLINE_LAMBDA {
    if constexpr (!(i & Distance)) {
      const Vector<T> a = rows[i], b = rows[i + Distance];
      rows[i] = shuffle<Lanes::upper>(a, b);
      rows[i + Distance] = shuffle<Lanes::lower>(a, b);
    }
  });
  if constexpr (Distance > 1) transpose<T, Distance / 2>(rows);
}

// Lane i of the result is `fold(rows[i], combine)`, bit for bit if `combine` commutes.
template <class T, int Distance = kLanes<T> / 2, class Combine>
TENPLUG_INLINE Vector<T> fold_each(Vector<T> (&rows)[kLanes<T>], Combine combine) {
  using Lanes = Exchange<kLanes<T>, Distance>;
  unroll<Distance>([&](int i) TENPLUG_INLINE_LAMBDA {
    const Vector<T> a = rows[i], b = rows[i + Distance];
    rows[i] = combine(shuffle<Lanes::upper>(a, b), shuffle<Lanes::lower>(a, b));
  });
  if constexpr (Distance > 1) return fold_each<T, Distance / 2>(rows, combine);
  return rows[0];
}

// to[j * to_stride + i] = source_row(i)[j], for up to kLanes<T> rows i and columns j.
template <class T, class SourceRow>
TENPLUG_INLINE void transpose_square(SourceRow source_row, int rows, int columns, T* to,
                                     int64_t to_stride) {
  constexpr int kSide = kLanes<T>;
  Vector<T> square[kSide];
  if (rows == kSide && columns == kSide) {
    unroll<kSide>([&](int i) TENPLUG_INLINE_LAMBDA { square[i] = kAllLanes.load(source_row(i)); });
    transpose<T>(square);
    unroll<kSide>([&](int j)
                      TENPLUG_INLINE_LAMBDA { kAllLanes.store(to + j * to_stride, square[j]); });
    return;
  }
  unroll<kSide>([&](int i) TENPLUG_INLINE_LAMBDA {
    square[i] = i < rows ? SomeLanes{columns}.load(source_row(i)) : Vector<T>();
  });
  transpose<T>(square);
  unroll<kSide>([&](int j) TENPLUG_INLINE_LAMBDA {
    if (j < columns) SomeLanes{rows}.store(to + j * to_stride, square[j]);
  });
}

}  // namespace tenplug::cpu
