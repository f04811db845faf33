// Pooling. A thread makes one item of its output from all that bears on it, so nothing is atomic.
//
// Each nest is over the output, the plane of the input, and the output's row and column. An item
// has lanes only along the channels.
#pragma once

#include "lanes.cuh"
#include "launch.cuh"
#include "nest.cuh"

namespace tenplug {

// The windows along one axis, and the input that a kernel reads along it.
struct Slide {
  int64 kernel;
  Divisor stride;
  int64 padding, dilation;
  int64 size, step;

  // Returns the position in the image of one tap of a window. Either is -1 if there is none.
  int64 position(int64 window, int64 tap) const {
    return inside(window * stride.value - padding + tap * dilation);
  }

  // Returns the window that has this tap at this position.
  int64 window(int64 position, int64 tap) const {
    int64 found = position + padding - tap * dilation;
    return found < 0 || stride.take(found) != 0 ? -1 : inside(found);
  }

 private:
  int64 inside(int64 i) const { return i >= 0 && i < size ? i : -1; }
};

template <bool Backward>
struct Windows {
  Slide down, across;

  // Calls `visit(tap, offset)` for each element of the input that bears on one of the output.
  template <class Visit>
  void for_taps(int64 row, int64 column, Visit visit) const {
    for (int64 i = 0; i < down.kernel; ++i) {
      const int64 y = Backward ? down.window(row, i) : down.position(row, i);
      for (int64 j = 0; y >= 0 && j < across.kernel; ++j) {
        const int64 x = Backward ? across.window(column, j) : across.position(column, j);
        if (x >= 0)
          visit(static_cast<int32>(i * across.kernel + j), y * down.step + x * across.step);
      }
    }
  }
};

template <class Nest, class T>
struct MaxPool {
  Nest nest;
  Windows<false> windows;
  const T* x;
  T* out;
  int32* winners;  // The tap of each window's first maximum. Either this or `out` is null.

  void operator()(Grid grid) const {
    constexpr int L = Nest::kLanes;
    grid.for_threads(nest.count, [&](int64 item) {
      const auto place = nest.locate(item);
      auto best = Lanes<Wide<T>, L>::all(lowest<Wide<T>>());
      auto taps = Lanes<int32, L>::all(-1);
      windows.for_taps(place[2], place[3], [&](int32 tap, int64 offset) {
        const auto values = load<L>(x + place[1] + offset, nest.step(1), place.lanes);
        TENPLUG_EACH_LANE(i, L) {
          const bool wins = taps[i] < 0 || (best[i] == best[i] && !(values[i] <= best[i]));
          if (wins) best[i] = values[i], taps[i] = tap;
        }
      });
      if (out) {
        store<L>(out + place[0], nest.step(0), place.lanes, [&](int i) { return best[i]; });
      } else {
        store<L>(winners + place[0], nest.step(0), place.lanes, [&](int i) { return taps[i]; });
      }
    });
  }
};

// The sum of each window or, backward, of the gradients of the windows that hold each element.
template <class Nest, class T, bool Backward>
struct SumPool {
  Nest nest;
  Windows<Backward> windows;
  float64 scale;
  const T* x;
  T* out;
  const int32* winners;  // If not null, it is laid out like `x`, and only these taps count.

  void operator()(Grid grid) const {
    constexpr int L = Nest::kLanes;
    grid.for_threads(nest.count, [&](int64 item) {
      const auto place = nest.locate(item);
      auto sums = Lanes<Wide<T>, L>::all(0);
      windows.for_taps(place[2], place[3], [&](int32 tap, int64 offset) {
        const auto values = load<L>(x + place[1] + offset, nest.step(1), place.lanes);
        const auto taps = winners ? load<L>(winners + place[1] + offset, nest.step(1), place.lanes)
                                  : Lanes<int32, L>::all(tap);
        TENPLUG_EACH_LANE(i, L) if (taps[i] == tap) sums[i] += values[i];
      });
      store<L>(out + place[0], nest.step(0), place.lanes,
               [&](int i) { return sums[i] * Wide<T>(scale); });
    });
  }
};

}  // namespace tenplug
