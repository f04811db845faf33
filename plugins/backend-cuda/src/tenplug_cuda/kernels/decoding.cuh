// Attention for a few queries over many keys, whose number changes at every call.
//
// A block takes one query and one chunk of the keys, so that even a single query fills the device.
// `JoinChunks` then weighs their results by their masses.
#pragma once

#include "nest.cuh"
#include "softmax.cuh"

namespace tenplug {

// The rows of the result, one for each query. Both tensors are contiguous.
template <class T>
struct Attended {
  using W = Wide<T>;

  int64 width;
  T* out;
  W* logsumexp;

  void put(int64 row, int64 column, Mass<W> mass, W weighted) const {
    const bool blind = mass.total == 0;
    out[row * width + column] = cast<T>(blind ? 0 : weighted / mass.total);
    if (column == 0) logsumexp[row] = blind ? highest<W>() : mass.peak + log(mass.total);
  }
};

template <class Nest, class T>
struct AttendChunks {
  using W = Wide<T>;

  Nest queries;  // Over `query`, `key`, `value`, `mask`, the query's position, and its row.
  Divisor chunks;
  int64 keys, depth, causal;
  int64 team;  // A power of two: how many threads share a row of `value`.
  int64 query_step, key_stride, key_step, value_stride, value_step, mask_step;
  float64 scale;
  const T* query;
  const T* key;
  const T* value;
  const T* mask;
  Mass<W>* masses;  // For each chunk of each row. Null if there is only one.
  W* partial;
  Attended<T> attended;

  void operator()(Grid grid) const {
    __shared__ W weights[kThreads], sums[kThreads];
    const int thread = threadIdx.x, size = team, teams = kThreads / size;

    grid.for_blocks(queries.count * chunks.value, [&](int64 item) {
      const int64 chunk = chunks.take(item), first = chunk * kThreads;
      const auto place = queries.locate(item);
      const int64 visible = causal ? least(keys, place[4] + 1) : keys, row = place[5];
      const int count = least<int64>(kThreads, visible - first);

      const W score = thread < count ? score_of(place, first + thread) : lowest<W>();
      Mass<W> mass = {across_team(kThreads, score, [](W a, W b) { return fmax(a, b); }), 0};
      weights[thread] = score == lowest<W>() ? 0 : exp(score - mass.peak);
      mass.total = across_team(kThreads, weights[thread], [](W a, W b) { return a + b; });
      if (masses && thread == 0) masses[row * chunks.value + chunk] = mass;

      for (int64 start = 0; start < attended.width; start += size) {
        const int64 column = start + thread % size;
        const T* values = value + place[2] + first * value_stride + column * value_step;
        W sum = 0;
        for (int k = thread / size; k < count && column < attended.width; k += teams) {
          sum = multiply_add(weights[k], widen(values[k * value_stride]), sum);
        }
        sums[thread] = sum;
        __syncthreads();
        if (thread < size && column < attended.width) {
          for (int other = 1; other < teams; ++other) sum += sums[other * size + thread];
          if (masses) {
            partial[(row * chunks.value + chunk) * attended.width + column] = sum;
          } else {
            attended.put(row, column, mass, sum);
          }
        }
        __syncthreads();
      }
    });
  }

 private:
  template <class Place>
  W score_of(const Place& place, int64 position) const {
    constexpr int L = kLanesOf<T>;
    W dot = 0;
    for (int64 i = 0; i < depth; i += L) {
      const int count = least<int64>(L, depth - i);
      const auto q = load<L>(query + place[0] + i * query_step, query_step, count);
      const auto k =
          load<L>(key + place[1] + position * key_stride + i * key_step, key_step, count);
      TENPLUG_EACH_LANE(j, L) if (j < count) dot = multiply_add(q[j], k[j], dot);
    }
    return dot * W(scale) + (mask ? widen(mask[place[3] + position * mask_step]) : 0);
  }
};

template <class T>
struct JoinChunks {
  using W = Wide<T>;

  int64 count;  // Of elements in the result.
  Divisor width;
  int64 chunks;
  const Mass<W>* masses;
  const W* partial;
  Attended<T> attended;

  void operator()(Grid grid) const {
    grid.for_threads(count, [&](int64 row) {
      const int64 column = width.take(row), first = row * chunks;
      auto mass = Mass<W>::none();
      for (int64 i = first; i < first + chunks; ++i) mass = mass + masses[i];
      W sum = 0;
      for (int64 i = first; i < first + chunks; ++i) {
        sum = multiply_add(mass.weight(masses[i].peak), partial[i * width.value + column], sum);
      }
      attended.put(row, column, mass, sum);
    });
  }
};

}  // namespace tenplug
