// Running sums and products. A thread walks one chunk of a line. A line of several chunks takes
// two walks: the first finds their totals, which are scanned in turn and give the second its
// starts.
#pragma once

#include "reduce.cuh"

namespace tenplug {

template <class Formula, class T>
struct Scan {
  using State = Wide<T>;

  int64 count;  // Of chunks in all lines.
  Lines lines;
  int64 chunk;     // The length of one.
  Divisor chunks;  // In one line.
  const T* x;
  State* totals;  // Laid out like `x`, with an element for each chunk. Null if lines are one chunk.
  T* out;         // Null in the first walk.

  void operator()(Grid grid) const {
    constexpr int L = kLanesOf<T>;
    const int64 step = lines.step.value;
    grid.for_threads(count, [&](int64 item) {
      int64 outer = item;
      const int64 inner = lines.step.take(outer), first = chunks.take(outer) * chunk;
      const int64 end = least(first + chunk, lines.length);
      State state = out && first ? totals[item - step] : neutral<Formula, State>();

      for (int64 position = first; position < end; position += L) {
        const int64 offset = (outer * lines.length + position) * step + inner;
        const int lanes = least<int64>(L, end - position);
        auto values = load<L>(x + offset, step, lanes);
        TENPLUG_EACH_LANE(i, L) if (i < lanes) values[i] = state = Formula::of(state, values[i]);
        if (out) store<L>(out + offset, step, lanes, [&](int i) { return values[i]; });
      }
      if (!out) totals[item] = state;
    });
  }
};

}  // namespace tenplug
