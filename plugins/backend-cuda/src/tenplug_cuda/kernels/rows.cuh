// Kernels in which a team of threads shares each row: part of a warp, or several warps.
#pragma once

#include "lanes.cuh"
#include "launch.cuh"

namespace tenplug {

// Returns the `value` of the thread whose number differs from this one's in the bits of `mask`.
template <class T>
T exchange(T value, int mask) {
  constexpr int kWords = (sizeof(T) + 3) / 4;
  uint32 words[kWords] = {};
  memcpy(words, &value, sizeof(T));
  TENPLUG_EACH_LANE(i, kWords) words[i] = __shfl_xor_sync(0xffffffff, words[i], mask);
  memcpy(&value, words, sizeof(T));
  return value;
}

// Combines the values of each `team` neighbouring threads, a power of two, and gives all of them
// the result. Every thread of the block must call it.
template <class T, class Combine>
T across_team(int team, T value, Combine combine) {
  for (int mask = 1; mask < team && mask < kWarp; mask *= 2) {
    value = combine(value, exchange(value, mask));
  }
  if (team <= kWarp) return value;

  __shared__ T of_warp[kThreads / kWarp];
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  const int first = (threadIdx.x & -team) / kWarp;
  value = of_warp[first];
  for (int warp = 1; warp < team / kWarp; ++warp) value = combine(value, of_warp[first + warp]);
  __syncthreads();
  return value;
}

// The elements of its row that a thread works on in one of its turns.
struct Part {
  int64 column;
  int count;
  int turn;
};

// One thread's view of its row, in contiguous tensors, of which it takes L elements at a time.
//
// With `Turns`, each part is an aligned vector, and a thread has so many parts at most. That lets
// it keep them in registers.
template <int L, int Turns>
struct Row {
  static constexpr int kLanes = L;
  static constexpr bool kHeld = Turns > 0;

  int64 index;
  int64 start;  // Its offset.
  int64 width;  // 0 in a team that has no row, but must keep the others company at their barriers.
  int team;

  int member() const { return threadIdx.x & (team - 1); }

  // Whether this is the one thread that writes what the row has one of.
  bool leads() const { return width && member() == 0; }

  template <class Visit>
  void for_parts(Visit visit) const {
    if constexpr (kHeld) {
      TENPLUG_EACH_LANE(turn, Turns) if (column(turn) < width) visit(Part{column(turn), L, turn});
    } else {
      // A long row, as of a vocabulary of any size, starts with a short part that aligns the rest.
      const int early = width > kThreads * L ? start % L : 0;
      for (int64 first = column(0) - early; first < width; first += team * L) {
        const int64 from = greatest<int64>(first, 0);
        visit(Part{from, static_cast<int>(least(first + L, width) - from), 0});
      }
    }
  }

  // Returns a function that gives each part of this row of a tensor, as often as it is asked.
  template <class T>
  auto of(const T* tensor) const {
    const T* first = tensor + start;
    if constexpr (kHeld) {
      Lanes<T, L> held[Turns];
      TENPLUG_EACH_LANE(turn, Turns) {
        const int from = column(turn) < width ? column(turn) : 0;
        held[turn] = *reinterpret_cast<const Lanes<T, L>*>(first + from);
      }
      return [=](Part part) { return held[part.turn].widened(); };
    } else {
      return [=](Part part) { return load<L>(first + part.column, 1, part.count); };
    }
  }

  // Returns a part of a vector that all rows share, which may be absent.
  template <class T>
  auto shared(const T* vector, Part part, Wide<T> absent) const {
    if (!vector) return Lanes<Wide<T>, L>::all(absent);
    return load<L>(vector + part.column, 1, part.count, kHeld);
  }

  template <class T, class Compute>
  void write(T* tensor, Part part, Compute compute) const {
    store<L>(tensor + start + part.column, 1, part.count, compute, kHeld);
  }

  template <class T>
  T sum(T value) const {
    return across_team(team, value, [](T a, T b) { return a + b; });
  }

 private:
  int column(int turn) const { return (member() + turn * team) * L; }
};

template <int L, int Turns = 0>
struct Rows {
  static constexpr int kLanes = L;

  int64 count;
  int64 width;
  int64 team;

  template <class Visit>
  void for_each(Grid grid, Visit visit) const {
    const int size = team, per_block = kThreads / size;
    for (int64 first = grid.block * per_block; first < count; first += grid.blocks * per_block) {
      const int64 wanted = first + threadIdx.x / size, index = least(wanted, count - 1);
      visit(Row<L, Turns>{index, index * width, wanted < count ? width : 0, size});
    }
  }
};

// Copies rows that are `pitch` apart into a contiguous tensor. It stores vectors wherever a row
// starts, which a `Map` cannot: stores of single elements cost far more than such loads do.
template <class Rows, class T>
struct JoinRows {
  Rows rows;
  int64 pitch;
  const T* from;
  T* to;

  void operator()(Grid grid) const {
    rows.for_each(grid, [&](const auto& row) {
      row.for_parts([&](Part part) {
        const auto x = load<Rows::kLanes>(from + row.index * pitch + part.column, 1, part.count);
        row.write(to, part, [&](int i) { return x[i]; });
      });
    });
  }
};

// Two sums that are taken together.
template <class T>
struct Pair {
  T first, second;

  Pair operator+(Pair other) const { return {first + other.first, second + other.second}; }
};

}  // namespace tenplug
