// Stable sorting and top-k. Runs are sorted in shared memory, and then merged in pairs. A run keeps
// only its first k entries, so that a sort is the top-k of everything.
#pragma once

#include "launch.cuh"
#include "nest.cuh"

namespace tenplug {

// Returns an unsigned number that orders as `x` does, with NaN last and both zeros equal.
template <class T>
Word<T> sort_key(T x) {
  constexpr Word<T> kSign = Word<T>{1} << (8 * sizeof(Word<T>) - 1);
  if constexpr (Float<T>) {
    if (x != x) return ~Word<T>{0};
    return x < 0 ? ~bits_of(x) : bits_of(x) | kSign;
  } else {
    return kSigned<T> ? bits_of(x) ^ kSign : bits_of(x);
  }
}

// Positions differ, so no two entries are equal, and any way of sorting them is stable.
template <class Bits>
struct alignas(2 * sizeof(Bits)) Entry {
  Bits key, position;

  bool operator<(Entry other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

// The sorted runs of all lines. Run r stands for the positions from r * span on.
template <class Bits>
struct Runs {
  int64 span;
  Divisor per_line;
  Divisor pitch;  // How many entries a run keeps at most.
  Entry<Bits>* entries;

  int64 size(int64 run, int64 length) const { return least(pitch.value, length - run * span); }
  Entry<Bits>* start(int64 line, int64 run) const {
    return entries + (line * per_line.value + run) * pitch.value;
  }
};

// Where sorted entries go: to `runs`, or to `out` once a line is one run.
template <class Bits>
struct Sorted {
  Runs<Bits> runs;
  Lines lines;
  int64* out;

  void put(int64 line, int64 run, int64 rank, Entry<Bits> entry) const {
    if (rank >= runs.pitch.value) return;
    if (out) {
      out[lines.offset(line, rank)] = entry.position;
    } else {
      runs.start(line, run)[rank] = entry;
    }
  }
};

template <class T, class Bits>
struct SortRuns {
  static constexpr int kTile = 1024;

  int64 count;  // Of runs in all lines. Their span is a power of two, and a tile holds several.
  Lines lines;
  int64 descending;
  const T* x;
  Sorted<Bits> sorted;

  void operator()(Grid grid) const {
    __shared__ Entry<Bits> tile[kTile];
    const int span = sorted.runs.span, per_tile = kTile / span;

    grid.for_blocks((count + per_tile - 1) / per_tile, [&](int64 index) {
      const int used = least<int64>(per_tile, count - index * per_tile) * span;
      const auto for_slots = [&](auto visit) {
        for (int slot = threadIdx.x; slot < used; slot += kThreads) {
          int64 line = index * per_tile + slot / span;
          const int64 run = sorted.runs.per_line.take(line);
          visit(tile[slot], line, run, slot % span);
        }
      };
      for_slots([&](Entry<Bits>& entry, int64 line, int64 run, int rank) {
        const int64 position = run * span + rank;
        entry = {~Bits{0}, ~Bits{0}};
        if (position >= lines.length) return;
        const Bits key = sort_key(widen(x[lines.offset(line, position)]));
        entry = {descending ? ~key : key, static_cast<Bits>(position)};
      });
      sort_bitonic(tile, used, span);
      for_slots([&](Entry<Bits>& entry, int64 line, int64 run, int rank) {
        if (rank < sorted.runs.size(run, lines.length)) sorted.put(line, run, rank, entry);
      });
    });
  }

 private:
  // Sorts each `span` of the first `used` entries, with a barrier before and after.
  static void sort_bitonic(Entry<Bits>* tile, int used, int span) {
    __syncthreads();
    for (int size = 2; size <= span; size *= 2) {
      for (int gap = size / 2; gap; gap /= 2) {
        for (int pair = threadIdx.x; 2 * pair < used; pair += kThreads) {
          const int low = 2 * pair - (pair & (gap - 1));
          const int high = 2 * gap == size ? low ^ (size - 1) : low + gap;
          const Entry<Bits> a = tile[low], b = tile[high];
          if (b < a) tile[low] = b, tile[high] = a;
        }
        __syncthreads();
      }
    }
  }
};

// Returns for how many of the first `count` positions `holds`, which it does for a prefix of them.
template <class Holds>
int64 count_while(int64 count, Holds holds) {
  int64 low = 0;
  while (low < count) {
    const int64 middle = (low + count) / 2;
    if (holds(middle)) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

// An entry's new rank is its old one, plus the number of smaller entries in the other run.
template <class Bits>
struct MergeRuns {
  int64 count;  // Of places in `runs`.
  int64 length;
  Runs<Bits> runs;
  Sorted<Bits> sorted;

  void operator()(Grid grid) const {
    grid.for_threads(count, [&](int64 item) {
      int64 line = item;
      const int64 rank = runs.pitch.take(line), run = runs.per_line.take(line);
      if (rank >= runs.size(run, length)) return;
      const Entry<Bits> entry = runs.entries[item];
      const Entry<Bits>* other = runs.start(line, run ^ 1);
      const int64 smaller =
          count_while(runs.size(run ^ 1, length), [&](int64 i) { return other[i] < entry; });
      sorted.put(line, run / 2, rank + smaller, entry);
    });
  }
};

template <class T>
struct SearchSorted {
  int64 count, length, right;
  const T* table;
  const T* values;
  int64* out;

  void operator()(Grid grid) const {
    grid.for_threads(count, [&](int64 item) {
      const auto key = sort_key(widen(values[item]));
      out[item] = count_while(length, [&](int64 i) {
        const auto found = sort_key(widen(table[i]));
        return right ? found <= key : found < key;
      });
    });
  }
};

}  // namespace tenplug
