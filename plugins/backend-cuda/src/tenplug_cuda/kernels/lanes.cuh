// The few neighbouring elements that one thread works on at a time.
//
// Whether they can be moved as one vector is decided where they are moved, so that one kernel
// serves all layouts and alignments. But each such branch waits for its load. So kernels for large
// tensors are told when they are compiled which of them are `whole`, and load those all at once.
#pragma once

#include "types.cuh"

#define TENPLUG_EACH_LANE(lane, count) _Pragma("unroll") for (int lane = 0; lane < (count); ++lane)

namespace tenplug {

constexpr int kVectorBytes = 16;

// As many as one instruction moves. The same as `lanes` in `_nest.py`.
template <class T>
constexpr int kLanesOf = sizeof(T) == 1 ? 8 : kVectorBytes / sizeof(T);

template <class T, int L>
struct alignas(sizeof(T) * L < kVectorBytes ? sizeof(T) * L : kVectorBytes) Lanes {
  T values[L];

  T& operator[](int lane) { return values[lane]; }
  T operator[](int lane) const { return values[lane]; }

  static Lanes all(T value) {
    Lanes lanes;
    TENPLUG_EACH_LANE(i, L) lanes[i] = value;
    return lanes;
  }

  Lanes<Wide<T>, L> widened() const {
    Lanes<Wide<T>, L> wide;
    TENPLUG_EACH_LANE(i, L) wide[i] = widen(values[i]);
    return wide;
  }

  // The compiler may take an assignment apart into several stores, but not this intrinsic.
  void put(T* address) const {
    if constexpr (sizeof(Lanes) == kVectorBytes || sizeof(Lanes) == kVectorBytes / 2) {
      If<sizeof(Lanes) == kVectorBytes, uint4, uint2> words;
      memcpy(&words, this, sizeof words);
      __stwb(reinterpret_cast<decltype(words)*>(address), words);
    } else {
      *reinterpret_cast<Lanes*>(address) = *this;
    }
  }

  static bool lie_at(const T* address, int64 step, int count) {
    return step == 1 && count == L && reinterpret_cast<uint64>(address) % alignof(Lanes) == 0;
  }
};

// Returns `count` elements that are `step` apart. The lanes after them repeat the first.
template <int L, class T>
Lanes<Wide<T>, L> load(const T* from, int64 step, int count, bool whole = false) {
  Lanes<T, L> stored;
  if (whole || Lanes<T, L>::lie_at(from, step, count)) {
    stored = *reinterpret_cast<const Lanes<T, L>*>(from);
  } else if (step == 0) {
    stored = Lanes<T, L>::all(*from);
  } else {
    TENPLUG_EACH_LANE(i, L) stored[i] = from[i < count ? i * step : 0];
  }
  return stored.widened();
}

// Stores `compute(lane)` in `count` elements that are `step` apart. It is called for every lane.
template <int L, class T, class Compute>
void store(T* to, int64 step, int count, Compute compute, bool whole = false) {
  Lanes<T, L> stored;
  TENPLUG_EACH_LANE(i, L) stored[i] = cast<T>(compute(i));
  if (whole || Lanes<T, L>::lie_at(to, step, count)) {
    stored.put(to);
  } else {
    TENPLUG_EACH_LANE(i, L) if (i < count) to[i * step] = stored[i];
  }
}

}  // namespace tenplug
