// From the number of an item to its place in each of several tensors. `_nest.py` fills these in.
#pragma once

#include "lanes.cuh"

namespace tenplug {

// Divides by multiplying: the GPU has no instruction for it.
struct Divisor {
  int64 value;
  uint64 inverse;  // (2**64 - 1) / value, which makes a quotient too small by 1 at most.

  // Divides `number`, which is not negative, and returns the remainder.
  int64 take(int64& number) const {
    const int64 quotient = __umul64hi(number, inverse);
    const int64 rest = number - quotient * value;
    number = quotient + (rest >= value);
    return rest >= value ? rest - value : rest;
  }
};

template <int N>
struct Place {
  int64 offsets[N];  // In elements.
  int lanes;         // How many elements the item has: fewer than usual at the end of a row.

  int64 operator[](int tensor) const { return offsets[tensor]; }
};

// Loops over N tensors of one shape, the fastest first. An item is L elements of the fastest.
//
// Bit k of `Whole` promises that each item of tensor k is one aligned vector, and bit k of
// `Repeated` that it is one element.
template <int N, int L, int MostAxes, uint32 Whole = 0, uint32 Repeated = 0>
struct Nest {
  static constexpr int kLanes = L;
  static constexpr bool kVectors = Whole != 0;

  int64 count;  // Of items.
  int64 width;  // Of the fastest axis, in elements.
  int64 rank;
  struct {
    Divisor size;
    int64 strides[N];
  } axes[MostAxes];

  static constexpr bool whole(int tensor) { return Whole >> tensor & 1; }

  // From one element of an item to the next.
  int64 step(int tensor) const {
    return whole(tensor) ? 1 : Repeated >> tensor & 1 ? 0 : axes[0].strides[tensor];
  }

  Place<N> locate(int64 item) const {
    Place<N> place;
    const int64 column = (has_axis(1) ? axes[0].size.take(item) : item) * L;
    place.lanes = L == 1 || kVectors ? L : least<int64>(L, width - column);
#pragma unroll
    for (int k = 0; k < N; ++k) place.offsets[k] = column * step(k);
#pragma unroll 1
    for (int axis = 1; has_axis(axis); ++axis) {
      const int64 position = has_axis(axis + 1) ? axes[axis].size.take(item) : item;
#pragma unroll
      for (int k = 0; k < N; ++k) place.offsets[k] += position * axes[axis].strides[k];
    }
    return place;
  }

  // Returns an item of the k-th tensor.
  template <class T>
  auto read(int k, const T* tensor, const Place<N>& place) const {
    return load<L>(tensor + place[k], step(k), place.lanes, whole(k));
  }

  template <class T, class Compute>
  void write(int k, T* tensor, const Place<N>& place, Compute compute) const {
    store<L>(tensor + place[k], step(k), place.lanes, compute, whole(k));
  }

 private:
  // A nest with room for one or two axes has just so many.
  bool has_axis(int axis) const { return axis < MostAxes && (MostAxes <= 2 || axis < rank); }
};

// The lines along one axis of a contiguous tensor, numbered in row-major order.
struct Lines {
  int64 length;
  Divisor step;

  int64 offset(int64 line, int64 position) const {
    const int64 inner = step.take(line);
    return (line * length + position) * step.value + inner;
  }
};

}  // namespace tenplug
