// Reductions over any axes. The order of combining is fixed by the shapes, so results repeat.
//
// A reducer holds its outputs, and has:
//
//   State identity();
//   State lift(position, inputs...);  // `position` is right only where one axis is reduced.
//   State combine(State, State);
//   void finish(offset, State);
#pragma once

#include "arithmetic.cuh"
#include "inputs.cuh"
#include "rows.cuh"

namespace tenplug {

template <class Reducer, class Kept, class Reduced, class... In>
struct Reduce {
  using State = typename Reducer::State;

  Kept kept;        // Over the inputs, then the contiguous output.
  Reduced reduced;  // Over the inputs.
  int64 team;       // How many threads of a block share an output.
  int64 spacing;    // How far apart they are. Neighbouring threads must read neighbouring elements.
  Divisor splits;   // How many blocks share an output. If several, `Merge` finishes their work.
  State* partial;
  Inputs<In...> inputs;
  Reducer reducer;

  void operator()(Grid grid) const {
    __shared__ State states[kThreads];
    const int size = team, apart = spacing, per_block = kThreads / size;
    const int member = threadIdx.x / apart % size;
    const int slot = apart == 1 ? threadIdx.x / size : threadIdx.x % apart;

    grid.for_blocks((kept.count + per_block - 1) / per_block * splits.value, [&](int64 tile) {
      const int64 split = splits.take(tile), output = tile * per_block + slot;
      const bool wanted = output < kept.count;
      const auto origin = kept.locate(wanted ? output : 0);
      State state = wanted ? gather(origin, split * size + member) : Reducer::identity();

      for (int half = size / 2; half; half /= 2) {
        if (member >= half && member < 2 * half) states[threadIdx.x] = state;
        __syncthreads();
        if (member < half) state = Reducer::combine(state, states[threadIdx.x + half * apart]);
      }
      if (size > 1) __syncthreads();
      if (!wanted || member != 0) return;
      const int64 offset = origin[sizeof...(In)];
      if (!partial) return reducer.finish(offset, state);
      partial[offset * splits.value + split] = state;
    });
  }

 private:
  template <class Origin>
  State gather(const Origin& origin, int64 first) const {
    constexpr int L = Reduced::kLanes;
    State state = Reducer::identity();
    for (int64 item = first; item < reduced.count; item += team * splits.value) {
      auto place = reduced.locate(item);
      TENPLUG_EACH_LANE(k, int{sizeof...(In)}) place.offsets[k] += origin[k];
      inputs.read(reduced, place, [&](const auto&... x) {
        State part = Reducer::lift(item * L, x[0]...);
        TENPLUG_EACH_LANE(i, L) {
          if (i == 0 || i >= place.lanes) continue;
          part = Reducer::combine(part, Reducer::lift(item * L + i, x[i]...));
        }
        state = Reducer::combine(state, part);
      });
    }
    return state;
  }
};

template <class Reducer>
struct Merge {
  using State = typename Reducer::State;

  Rows rows;  // One for each output, with a column for each split.
  const State* partial;
  Reducer reducer;

  void operator()(Grid grid) const {
    const auto combine = [](State a, State b) { return Reducer::combine(a, b); };
    rows.for_each(grid, [&](const Row& row) {
      State state = Reducer::identity();
      row.for_lanes<1>([&](int64 i, int) { state = combine(state, partial[row.start + i]); });
      state = across_team(row.team, state, combine);
      if (row.leads()) reducer.finish(row.index, state);
    });
  }
};

// What `Formula` leaves a value alone with.
template <class Formula, class T>
T neutral() {
  if constexpr (kSame<Formula, Maximum>) return lowest<T>();
  if constexpr (kSame<Formula, Minimum>) return highest<T>();
  return T(kSame<Formula, Multiply>);
}

// The sum, the maximum, the minimum, or the product of integers.
template <class Formula, class Out>
struct Fold {
  using State = Wide<Out>;

  Out* out;

  static State identity() { return neutral<Formula, State>(); }
  static State lift(int64, auto x) { return static_cast<State>(x); }
  static State combine(State a, State b) { return Formula::of(a, b); }
  void finish(int64 offset, State state) const { out[offset] = cast<Out>(state); }
};

// The product of floats. Its exponent is kept apart, or else one thread's share could overflow
// while another's has a zero, which would make a NaN.
template <class Out>
struct Product {
  using W = Wide<Out>;

  struct State {
    W fraction;
    int64 exponent;
  };

  Out* out;

  static State identity() { return {1, 0}; }

  static State lift(int64, W x) {
    int exponent = 0;
    const W fraction = frexp(x, &exponent);
    return {fraction, exponent};
  }

  static State combine(State a, State b) {
    const State both = lift(0, a.fraction * b.fraction);
    return {both.fraction, both.exponent + a.exponent + b.exponent};
  }

  void finish(int64 offset, State state) const {
    constexpr int64 kBeyond = 4096;  // The range of every float.
    out[offset] =
        cast<Out>(ldexp(state.fraction, greatest(least(state.exponent, +kBeyond), -kBeyond)));
  }
};

// The position of the first NaN, or else of the first maximum or minimum.
template <class Formula, class T>
struct Locate {
  struct State {
    T value;
    int64 position;
  };

  int64* out;

  static State identity() { return {neutral<Formula, T>(), highest<int64>()}; }
  static State lift(int64 position, T x) { return {x, position}; }

  static State combine(State a, State b) {
    const bool a_nan = a.value != a.value, b_nan = b.value != b.value;
    if (a.value == b.value || (a_nan && b_nan)) return a.position < b.position ? a : b;
    return a_nan || Formula::of(a.value, b.value) == a.value ? a : b;
  }

  void finish(int64 offset, State state) const { out[offset] = state.position; }
};

}  // namespace tenplug
