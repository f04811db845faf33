// Gather and scatter. In a nest, the tensor that is indexed does not move along the axis.
#pragma once

#include "arithmetic.cuh"
#include "indices.cuh"
#include "lanes.cuh"
#include "launch.cuh"
#include "nest.cuh"

namespace tenplug {

template <class Nest, class T>
struct Gather {
  Nest nest;  // Over `x`, `index` and `out`. An item has lanes only if they share their index.
  IndexRule rule;
  int64 stride;
  const T* x;
  const int64* index;
  T* out;

  void operator()(Grid grid) const {
    constexpr int L = Nest::kLanes;
    grid.for_threads(nest.count, [&](int64 item) {
      const auto place = nest.locate(item);
      const int64 position = rule.resolve(index[place[1]]);
      const auto found = position < 0
                             ? Lanes<T, L>::all(0)
                             : load<L>(x + place[0] + position * stride, nest.step(0), place.lanes);
      store<L>(out + place[2], nest.step(2), place.lanes, [&](int i) { return found[i]; });
    });
  }
};

// The GPU's own atomic addition takes and gives subnormal float32s as zero. That can show only
// beside a tiny `value`: next to a larger one, they are lost in the rounding and cannot come out.
template <class T>
void add_atomically(T* total, T value) {
  if constexpr (kSame<T, float32>) {
    if (fabs(value) < 0x1p-100f) {
      uint32* word = reinterpret_cast<uint32*>(total);
      for (uint32 seen = *static_cast<volatile uint32*>(word);;) {
        const uint32 before = seen, after = bits_of(from_bits<T>(before) + value);
        if (after == before || (seen = atomicCAS(word, before, after)) == before) return;
      }
    }
  }
  atomicAdd(total, value);
}

// Adds or stores in whatever order the threads arrive.
template <class Nest, class T, bool Adds>
struct Scatter {
  Nest nest;  // Over `out`, `index` and `values`.
  IndexRule rule;
  int64 stride;
  T* out;
  const int64* index;
  const T* values;

  void operator()(Grid grid) const {
    grid.for_threads(nest.count, [&](int64 item) {
      const auto place = nest.locate(item);
      const int64 position = rule.resolve(index[place[1]]);
      if (position < 0) return;
      T* element = out + place[0] + position * stride;
      if constexpr (Adds) {
        add_atomically(element, values[place[2]]);
      } else {
        *element = values[place[2]];
      }
    });
  }
};

template <class Nest>
struct ResolveIndices {
  Nest nest;  // Over `index` and `out`.
  IndexRule rule;
  const int64* index;
  int64* out;

  void operator()(Grid grid) const {
    grid.for_threads(nest.count, [&](int64 item) {
      const auto place = nest.locate(item);
      out[place[1]] = rule.resolve(index[place[0]]);
    });
  }
};

// With the targets sorted, the values that meet in one are neighbours, in their first order. One
// thread then adds them all, or stores the last.
template <class Nest, class T, bool Adds>
struct OrderedScatter {
  Nest nest;  // Over `out`, `values`, the line of `targets`, and a rank in it. Only that moves.
  int64 length;
  int64 out_stride, value_stride, line_stride;
  T* out;
  const T* values;
  const int64* targets;
  const int64* order;  // The argsort of `targets`, in the same layout.

  void operator()(Grid grid) const {
    grid.for_threads(nest.count, [&](int64 item) {
      const auto place = nest.locate(item);
      const auto source = [&](int64 rank) { return order[place[2] + rank * line_stride]; };
      const auto target = [&](int64 rank) {
        return rank < 0 || rank == length ? -1 : targets[place[2] + source(rank) * line_stride];
      };
      const auto value = [&](int64 rank) { return values[place[1] + source(rank) * value_stride]; };

      int64 rank = place[3];
      const int64 mine = target(rank);
      if (mine < 0 || mine == target(Adds ? rank - 1 : rank + 1)) return;
      T& element = out[place[0] + mine * out_stride];
      if constexpr (Adds) {
        Wide<T> total = widen(element);
        for (; target(rank) == mine; ++rank) total = Add::of(total, widen(value(rank)));
        element = cast<T>(total);
      } else {
        element = value(rank);
      }
    });
  }
};

}  // namespace tenplug
