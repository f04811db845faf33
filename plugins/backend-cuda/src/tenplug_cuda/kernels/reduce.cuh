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

// The lanes of a thread lie along the fastest axis of the inputs. So either `Reduced` has them, and
// they meet in one output, or `Kept` does, and each has an output of its own.
template <class Reducer, class Kept, class Reduced, class... In>
struct Reduce {
  using State = typename Reducer::State;

  static constexpr int kInputs = sizeof...(In), kOutputs = Kept::kLanes;

  Kept kept;        // Over the inputs, then the contiguous output.
  Reduced reduced;  // Over the inputs.
  int64 team;       // How many threads of a block share an output.
  int64 spacing;    // How far apart they are. Neighbouring threads must read neighbouring elements.
  Divisor splits;   // How many blocks share an output. If several, `Merge` finishes their work.
  State* partial;
  Inputs<In...> inputs;
  Reducer reducer;

  void operator()(Grid grid) const {
    __shared__ State states[kOutputs][kThreads];
    const int size = team, apart = spacing, per_block = kThreads / size;
    const int member = threadIdx.x / apart % size;
    const int slot = apart == 1 ? threadIdx.x / size : threadIdx.x % apart;

    grid.for_blocks((kept.count + per_block - 1) / per_block * splits.value, [&](int64 tile) {
      const int64 split = splits.take(tile), output = tile * per_block + slot;
      const bool wanted = output < kept.count;
      const auto origin = kept.locate(wanted ? output : 0);
      States mine = gather(origin, wanted ? split * size + member : reduced.count);

      for (int half = size / 2; half; half /= 2) {
        if (member >= half && member < 2 * half) {
          TENPLUG_EACH_LANE(i, kOutputs) states[i][threadIdx.x] = mine.of[i];
        }
        __syncthreads();
        if (member >= half) continue;
        TENPLUG_EACH_LANE(i, kOutputs) {
          mine.of[i] = Reducer::combine(mine.of[i], states[i][threadIdx.x + half * apart]);
        }
      }
      if (size > 1) __syncthreads();
      if (!wanted || member != 0) return;
      TENPLUG_EACH_LANE(i, kOutputs) {
        if (i >= origin.lanes) continue;
        const int64 offset = origin[kInputs] + i * kept.step(kInputs);
        if (partial) {
          partial[offset * splits.value + split] = mine.of[i];
        } else {
          reducer.finish(offset, mine.of[i]);
        }
      }
    });
  }

 private:
  using Origin = Place<kInputs + 1>;

  struct States {
    State of[kOutputs];

    States operator+(States other) const {
      TENPLUG_EACH_LANE(i, kOutputs) other.of[i] = Reducer::combine(of[i], other.of[i]);
      return other;
    }
  };

  States gather(const Origin& origin, int64 item) const {
    States states;
    TENPLUG_EACH_LANE(i, kOutputs) states.of[i] = Reducer::identity();
    const int64 stride = team * splits.value;
    const auto next = [&](int turns) { return lift(origin, item + turns * stride); };
    if constexpr (Kept::kVectors || Reduced::kVectors) {  // It takes several loads to hide one.
      for (; item + 3 * stride < reduced.count; item += 4 * stride) {
        states = states + ((next(0) + next(1)) + (next(2) + next(3)));
      }
    }
    for (; item < reduced.count; item += stride) states = states + next(0);
    return states;
  }

  States lift(Origin origin, int64 item) const {
    constexpr int L = Reduced::kLanes;
    States states;
    auto place = reduced.locate(item);
    TENPLUG_EACH_LANE(k, kInputs) origin.offsets[k] = place.offsets[k] += origin[k];
    if constexpr (kOutputs > 1) {
      inputs.read(kept, origin, [&](const auto&... x) {
        TENPLUG_EACH_LANE(i, kOutputs) states.of[i] = Reducer::lift(item, x[i]...);
      });
    } else {
      inputs.read(reduced, place, [&](const auto&... x) {
        State& state = states.of[0] = Reducer::lift(item * L, x[0]...);
        TENPLUG_EACH_LANE(i, L) {
          if (i == 0 || i >= place.lanes) continue;
          state = Reducer::combine(state, Reducer::lift(item * L + i, x[i]...));
        }
      });
    }
    return states;
  }
};

template <class Reducer>
struct Merge {
  using State = typename Reducer::State;

  Rows<1> rows;  // One for each output, with a column for each split.
  const State* partial;
  Reducer reducer;

  void operator()(Grid grid) const {
    const auto combine = [](State a, State b) { return Reducer::combine(a, b); };
    rows.for_each(grid, [&](const auto& row) {
      State state = Reducer::identity();
      for (int64 i = row.member(); i < row.width; i += row.team) {
        state = combine(state, partial[row.start + i]);
      }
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
