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

// One thread's view of its row.
struct Row {
  int64 index;
  int64 start;  // Its offset in a contiguous tensor.
  int64 width;  // 0 in a team that has no row, but must keep the others company at their barriers.
  int team;

  int member() const { return threadIdx.x & (team - 1); }

  // Whether this is the one thread that writes what the row has one of.
  bool leads() const { return width && member() == 0; }

  // Calls `visit(column, count)` for this thread's share of the row, L elements at a time.
  template <int L, class Visit>
  void for_lanes(Visit visit) const {
    for (int64 column = member() * L; column < width; column += team * L) {
      visit(column, static_cast<int>(least<int64>(L, width - column)));
    }
  }

  template <class T>
  T sum(T value) const {
    return across_team(team, value, [](T a, T b) { return a + b; });
  }
};

struct Rows {
  int64 count;
  int64 width;
  int64 team;

  template <class Visit>
  void for_each(Grid grid, Visit visit) const {
    const int size = team, per_block = kThreads / size;
    for (int64 first = grid.block * per_block; first < count; first += grid.blocks * per_block) {
      const int64 wanted = first + threadIdx.x / size, index = least(wanted, count - 1);
      visit(Row{index, index * width, wanted < count ? width : 0, size});
    }
  }
};

// Two sums that are taken together.
template <class T>
struct Pair {
  T first, second;

  Pair operator+(Pair other) const { return {first + other.first, second + other.second}; }
};

}  // namespace tenplug
