// The kernels around cuDNN's attention, which give it the contract's meaning.
//
// cuDNN is trusted with ordinary rows alone. It promises nothing for a row that is wholly masked,
// its scores overflow under a huge mask, and its backward pass needs exp(score - logsumexp) to sum
// to 1. The logsumexp tells such rows apart, and one warp computes each of them afresh. Usually
// there are none, and nothing but the logsumexp is read.
#pragma once

#include "softmax.cuh"

namespace tenplug {

// Up to here, float32 holds a logsumexp more finely than half precision holds the weights.
constexpr float32 kLargestOrdinary = 1024;
// Below -88.7, cuDNN's backward pass overflows on the keys that fill up its last tile.
constexpr float32 kSmallestOrdinary = -80;

constexpr uint32 kWholeWarp = 0xffffffff;
constexpr int kColumns = 8;  // Of each lane. A row has a multiple of these, and 256 at most.
using Columns = Lanes<float32, kColumns>;

inline int lane_in_warp() { return threadIdx.x % kWarp; }

// Calls `visit(lane)` in the whole warp, for each lane whose `chosen` is true.
template <class Visit>
void for_chosen_lanes(bool chosen, Visit visit) {
  for (uint32 rest = __ballot_sync(kWholeWarp, chosen); rest; rest &= rest - 1) {
    visit(__ffs(rest) - 1);
  }
}

// A (batch, heads, rows, columns) tensor whose rows are contiguous.
template <class T>
struct HeadRows {
  T* data;
  int64 heads, width;
  int64 batch_stride, head_stride, row_stride;

  // `head` counts through the whole batch.
  T* at(int64 head, int64 row) const {
    return data + head / heads * batch_stride + head % heads * head_stride + row * row_stride;
  }

  float32 dot(int64 head, int64 row, const T* other) const {
    const T* own = at(head, row);
    float32 sum = 0;
    for (int64 i = 0; i < width; i += kColumns) {
      const auto a = load<kColumns>(own + i, 1, kColumns);
      const auto b = load<kColumns>(other + i, 1, kColumns);
      TENPLUG_EACH_LANE(j, kColumns) sum = multiply_add(a[j], b[j], sum);
    }
    return sum;
  }

  // Adds 32 rows to a warp's `sum`. Each lane gives the weight of one, from `first` on.
  void gather(int64 head, int64 first, float32 weight, Columns& sum) const {
    for_chosen_lanes(weight != 0, [&](int lane) {
      const float32 factor = __shfl_sync(kWholeWarp, weight, lane);
      if (!has_share()) return;
      const auto row = load<kColumns>(share(head, first + lane), 1, kColumns);
      TENPLUG_EACH_LANE(j, kColumns) sum[j] = multiply_add(factor, row[j], sum[j]);
    });
  }

  Columns read(int64 head, int64 row) const {
    return has_share() ? load<kColumns>(share(head, row), 1, kColumns) : Columns::all(0);
  }

  void write(int64 head, int64 row, const Columns& values) const {
    if (has_share())
      store<kColumns>(share(head, row), 1, kColumns, [&](int j) { return values[j]; });
  }

 private:
  bool has_share() const { return lane_in_warp() * kColumns < width; }
  T* share(int64 head, int64 row) const { return at(head, row) + lane_in_warp() * kColumns; }
};

template <class T>
struct AttentionScores {
  int64 heads, queries, keys, causal;  // `heads` counts those of the whole batch.
  float64 scale;
  HeadRows<T> query, key, mask;
  HeadRows<float32> logsumexp;

  // cuDNN may fold the scale into its exponentials, after it has masked and found the largest
  // score.
  bool is_scale_ordinary() const { return float32(scale) > 0; }

  // A wholly masked row might also have been given a logsumexp of 0.
  bool needs_forward(int64 head, int64 row) const {
    const float32 size = fabs(*logsumexp.at(head, row));
    return !(size > 0 && size < kLargestOrdinary && is_scale_ordinary());
  }

  // A wholly masked row has no gradient, which is also what cuDNN makes of its +inf.
  bool needs_backward(int64 head, int64 row) const {
    const float32 value = *logsumexp.at(head, row);
    const bool ordinary = value > kSmallestOrdinary && value < kLargestOrdinary;
    return value != highest<float32>() && !(ordinary && is_scale_ordinary());
  }

  int64 visible(int64 row) const { return causal ? least(keys, row + 1) : keys; }

  float32 of(int64 head, int64 row, int64 column) const {
    if (column >= visible(row)) return lowest<float32>();
    const float32 score = query.dot(head, row, key.at(head, column)) * float32(scale);
    return mask.data ? score + widen(mask.at(head, row)[column]) : score;
  }

  float32 weight(int64 head, int64 row, int64 column, Mass<float32> mass) const {
    const float32 score = of(head, row, column);
    return score == lowest<float32>() ? 0 : exp(score - mass.peak) / mass.total;
  }

  // The whole warp must call this.
  Mass<float32> mass(int64 head, int64 row) const {
    auto sum = Mass<float32>::none();
    for (int64 column = lane_in_warp(); column < visible(row); column += kWarp) {
      const float32 score = of(head, row, column);
      if (score != lowest<float32>()) sum = sum + Mass<float32>{score, 1};
    }
    return across_team(kWarp, sum, [](auto a, auto b) { return a + b; });
  }

  // Calls `visit(head, row)` in one whole warp for each chosen row. Such rows tend to be
  // neighbours, so neighbours go to different warps.
  template <class Choose, class Visit>
  void for_rows(Grid grid, Choose choose, Visit visit) const {
    const int64 warps = grid.blocks * (kThreads / kWarp), count = heads * queries;
    const int64 warp = grid.block * (kThreads / kWarp) + threadIdx.x / kWarp;
    for (int64 first = warp; first < count; first += warps * kWarp) {
      const int64 own = first + lane_in_warp() * warps;
      for_chosen_lanes(own < count && choose(own / queries, own % queries), [&](int lane) {
        const int64 item = first + lane * warps;
        visit(item / queries, item % queries);
      });
    }
  }
};

template <class T>
struct RedoAttention {
  AttentionScores<T> scores;
  HeadRows<T> value, out;

  void operator()(Grid grid) const {
    const auto choose = [&](int64 head, int64 row) { return scores.needs_forward(head, row); };
    scores.for_rows(grid, choose, [&](int64 head, int64 row) {
      const auto mass = scores.mass(head, row);
      const bool blind = mass.total == 0;
      auto sum = Columns::all(0);
      for (int64 first = 0; !blind && first < scores.visible(row); first += kWarp) {
        value.gather(head, first, scores.weight(head, row, first + lane_in_warp(), mass), sum);
      }
      out.write(head, row, sum);
      if (lane_in_warp() == 0) {
        *scores.logsumexp.at(head, row) = blind ? highest<float32>() : mass.peak + log(mass.total);
      }
    });
  }
};

// Makes the logsumexp for cuDNN's backward pass, in which +inf takes all weight from a row.
template <class T>
struct HideRows {
  AttentionScores<T> scores;
  int64 length;  // Of each head in `hidden`, with its padding.
  float32* hidden;

  void operator()(Grid grid) const {
    grid.for_threads(scores.heads * length, [&](int64 item) {
      const int64 head = item / length, row = item % length;
      const bool shown = row < scores.queries && !scores.needs_backward(head, row);
      hidden[item] = shown ? *scores.logsumexp.at(head, row) : highest<float32>();
    });
  }
};

// What the keys need to know of a hidden row.
struct HiddenRow {
  Mass<float32> mass;
  float32 mean;  // Of the gradients of its weights, weighted by them.
};

template <class T>
struct HiddenGradients {
  AttentionScores<T> scores;
  HeadRows<T> value, grad;
  HiddenRow* rows;

  float32 of_weight(int64 head, int64 row, int64 column) const {
    return grad.dot(head, row, value.at(head, column));
  }

  float32 of_product(int64 head, int64 row, int64 column, float32 weight, float32 mean) const {
    return weight == 0 ? 0 : weight * (of_weight(head, row, column) - mean) * float32(scores.scale);
  }
};

template <class T>
struct RedoQueryGradients {
  HiddenGradients<T> gradients;
  HeadRows<T> grad_query;

  void operator()(Grid grid) const {
    const auto& scores = gradients.scores;
    const auto choose = [&](int64 head, int64 row) { return scores.needs_backward(head, row); };
    scores.for_rows(grid, choose, [&](int64 head, int64 row) {
      const auto mass = scores.mass(head, row);
      float32 mean = 0;
      for (int64 column = lane_in_warp(); column < scores.visible(row); column += kWarp) {
        const float32 weight = scores.weight(head, row, column, mass);
        mean = multiply_add(weight, gradients.of_weight(head, row, column), mean);
      }
      mean = across_team(kWarp, mean, [](float32 a, float32 b) { return a + b; });
      if (lane_in_warp() == 0) gradients.rows[head * scores.queries + row] = {mass, mean};

      auto sum = Columns::all(0);
      for (int64 first = 0; first < scores.visible(row); first += kWarp) {
        const int64 column = first + lane_in_warp();
        const float32 weight = scores.weight(head, row, column, mass);
        scores.key.gather(head, first, gradients.of_product(head, row, column, weight, mean), sum);
      }
      grad_query.write(head, row, sum);
    });
  }
};

// Adds what the hidden rows give to each key and value. A block takes 256 keys of one head.
template <class T>
struct AddKeyGradients {
  HiddenGradients<T> gradients;
  HeadRows<T> grad_key, grad_value;

  void operator()(Grid grid) const {
    const auto& scores = gradients.scores;
    const int64 chunks = (scores.keys + kThreads - 1) / kThreads;
    grid.for_blocks(scores.heads * chunks, [&](int64 item) {
      const int64 head = item / chunks, start = item % chunks * kThreads;
      bool hidden = false;
      for (int64 row = threadIdx.x; row < scores.queries; row += kThreads) {
        hidden |= scores.needs_backward(head, row);
      }
      if (!__syncthreads_or(hidden)) return;
      const int64 end = least(start + kThreads, scores.keys);
      for (int64 column = start + threadIdx.x / kWarp; column < end; column += kThreads / kWarp) {
        add(head, column);
      }
    });
  }

 private:
  void add(int64 head, int64 column) const {
    const auto& scores = gradients.scores;
    Columns key_sum = grad_key.read(head, column), value_sum = grad_value.read(head, column);
    for (int64 first = 0; first < scores.queries; first += kWarp) {
      const int64 row = first + lane_in_warp();
      float32 weight = 0, of_product = 0;
      if (row < scores.queries && scores.needs_backward(head, row)) {
        const HiddenRow hidden = gradients.rows[head * scores.queries + row];
        weight = scores.weight(head, row, column, hidden.mass);
        of_product = gradients.of_product(head, row, column, weight, hidden.mean);
      }
      scores.query.gather(head, first, of_product, key_sum);
      gradients.grad.gather(head, first, weight, value_sum);
    }
    grad_key.write(head, column, key_sum);
    grad_value.write(head, column, value_sum);
  }
};

// Tells cuDNN how much of each padded batch item is real.
struct FillLengths {
  int64 batch, queries, keys;
  int32* query_lengths;
  int32* key_lengths;

  void operator()(Grid grid) const {
    grid.for_threads(batch, [&](int64 item) {
      query_lengths[item] = queries;
      key_lengths[item] = keys;
    });
  }
};

}  // namespace tenplug
