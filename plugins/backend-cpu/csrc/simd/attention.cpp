#include "simd/attention.h"

#include "runtime/memory.h"
#include "runtime/pool.h"
#include "simd/gemm_plan.h"
#include "simd/loops.h"
#include "simd/row.h"

namespace tenplug::cpu {
namespace {

// Keys are packed again for each block of queries, which up to this many make negligible.
constexpr int64_t kQueryBlock = 144;
// The forward pass takes so many scores at a time, which leaves half of a 512 kB cache to the rest.
constexpr int64_t kMostScores = 48 << 10;

// Fewer hidden keys than this are multiplied with the rest: cutting a product in two costs more.
constexpr int64_t kShortestGap = 32;

template <class T>
struct Matrix {
  T* data;
  int64_t rows, row_stride;
  int64_t columns, column_stride;

  T* row(int64_t i) const { return data + i * row_stride; }
  Matrix transposed() const { return {data, columns, column_stride, rows, row_stride}; }
  Matrix slice(int64_t first, int64_t count) const {
    return {row(first), count, row_stride, columns, column_stride};
  }

  Matrix slice_columns(int64_t first, int64_t count) const {
    return transposed().slice(first, count).transposed();
  }

  void prefetch_row(int64_t i) const {
    if (i >= rows || column_stride != 1) return;
    for (int64_t j = 0; j < columns; j += kLineElements<T>) {
      prefetch_far(reinterpret_cast<uintptr_t>(row(i) + j));
    }
  }

  void clear() const {
    for (int64_t i = 0; i < rows; ++i) std::fill_n(row(i), columns, T(0));
  }
};

// Heads are numbered across the batch.
template <class T>
Matrix<T> head_of(const Layout& layout, T* data, int64_t head) {
  const Extents &shape = layout.shape, &strides = layout.strides;
  data += head / shape[1] * strides[0] + head % shape[1] * strides[1];
  return {data, shape[2], strides[2], shape[3], strides[3]};
}

template <class T, class B>
void product(Matrix<T> a, Matrix<B> b, Matrix<T> c, bool accumulate = false) {
  const Product p = {
      .a_rows = Axis(a.rows, a.row_stride),
      .a_depth = Axis(a.columns, a.column_stride),
      .b_depth = Axis(b.rows, b.row_stride),
      .b_columns = Axis(b.columns, b.column_stride),
      .c_rows = Axis(c.rows, c.row_stride),
      .accumulate = accumulate,
  };
  multiply<T, B>(p, a.data, b.data, nullptr, c.data, /*threads=*/1);
}

struct Attention : AttentionLayouts {
  bool causal;

  int64_t heads() const { return query.shape[0] * query.shape[1]; }
  int64_t queries() const { return query.shape[2]; }
  int64_t keys() const { return key.shape[2]; }
  int64_t work() const {
    const int64_t per_score =
        (key.shape[3] + value.shape[3]) / kMultiplyAddsPerWork + kPolynomialCost;
    return heads() * queries() * keys() * per_score;
  }

  Cut query_blocks() const { return {queries(), ceil_div(queries(), kQueryBlock), kTileRows}; }

  // How many keys, from the first, the `queries` are not kept from by causality.
  int64_t keys_for(Range queries) const { return causal ? std::min(keys(), queries.end) : keys(); }
};

// The runs of `keys` that some query of a block may see.
class VisibleKeys {
 public:
  template <class T>
  VisibleKeys(const Matrix<T>& mask, Range keys) {
    if (!mask.data || mask.column_stride != 1) {
      add(keys);
      return;
    }
    constexpr T kHidden = -kInfinity<T>;
    const int64_t rows = mask.row_stride == 0 ? 1 : mask.rows;
    for_vectors<T>(keys.size(), [&](int64_t j, auto lanes) TENPLUG_INLINE_LAMBDA {
      j += keys.begin;
      // An entry of each column that lets its key through, if it has one.
      Vector<T> open = splat(kHidden);
      for (int64_t i = 0; i < rows; ++i) {
        const Vector<T> entry = lanes.pad(lanes.load(mask.row(i) + j), kHidden);
        open = entry == kHidden ? open : entry;
      }
      if (!any_lane<Vector<T>>(open != kHidden)) return;
      int low = 0, high = kLanes<T>;
      while (open[low] == kHidden) ++low;
      while (open[high - 1] == kHidden) --high;
      add({j + low, j + high});
    });
  }

  const Range* begin() const { return runs_; }
  const Range* end() const { return runs_ + count_; }
  Range extent() const {
    return count_ ? Range{runs_[0].begin, runs_[count_ - 1].end} : Range{0, 0};
  }

 private:
  static constexpr int kMostRuns = 16;

  void add(Range run) {
    if (count_ == kMostRuns || (count_ > 0 && run.begin - runs_[count_ - 1].end < kShortestGap)) {
      runs_[count_ - 1].end = run.end;
    } else {
      runs_[count_++] = run;
    }
  }

  Range runs_[kMostRuns];
  int count_ = 0;
};

// A block of one head's queries, and a window of its keys. The scores leave out the keys that all
// the queries are blind to at either end, which may be all of them, so column j stands for key
// `skipped + j`.
template <class T>
struct QueryBlock {
  int64_t first, rows;
  Matrix<T> query, mask;
  VisibleKeys visible;
  int64_t skipped, keys;
  bool causal;

  // `inputs` are query, key, value and mask.
  QueryBlock(const Attention& a, Operands inputs, int64_t head, Range queries, Range window)
      : first(queries.begin),
        rows(queries.size()),
        query(head_of(a.query, inputs.at<T>(0), head).slice(first, rows)),
        mask(a.mask ? head_of(*a.mask, inputs.at<T>(3), head).slice(first, rows) : Matrix<T>()),
        visible(mask, window),
        skipped(visible.extent().begin),
        keys(visible.extent().size()),
        causal(a.causal) {
    if (a.mask) mask = mask.slice_columns(skipped, keys);
  }

  // scores = a @ by_key.T, with zeros for the hidden keys.
  template <class Stored>
  void score(Matrix<T> a, Matrix<Stored> by_key, Matrix<T> scores) const {
    int64_t done = skipped;
    for (const auto& run : visible) {
      scores.slice_columns(done - skipped, run.begin - done).clear();
      product(a, by_key.slice(run.begin, run.size()).transposed(),
              scores.slice_columns(run.begin - skipped, run.size()));
      done = run.end;
    }
  }

  // out = weights @ by_key, or with `accumulate` +=.
  template <class Stored>
  void mix(Matrix<T> weights, Matrix<Stored> by_key, Matrix<T> out, bool accumulate = false) const {
    for (const auto& run : visible) {
      product(weights.slice_columns(run.begin - skipped, run.size()),
              by_key.slice(run.begin, run.size()), out, accumulate || run.begin > skipped);
    }
  }

  Matrix<T> scores_in(const Temporary<T>& memory) const {
    return {memory.data(), rows, ceil_div(keys, kLanes<T>) * kLanes<T>, keys, 1};
  }

  int64_t seen_by(int64_t i) const {
    return causal ? std::clamp<int64_t>(first + i + 1 - skipped, 0, keys) : keys;
  }

  // Scales and masks the products of query `i`, and returns the largest but for NaN. The row is
  // padded with -inf up to a whole vector and with zeros beyond.
  TENPLUG_INLINE T finish_scores(const Matrix<T>& scores, int64_t i, T scale) const {
    const int64_t seen = seen_by(i);
    T* const row = scores.row(i);
    const T* const added = mask.data && mask.column_stride == 1 ? mask.row(i) : nullptr;
    if (mask.data && !added) {
      for (int64_t j = 0; j < seen; ++j) {
        row[j] = row[j] * scale + mask.row(i)[j * mask.column_stride];
      }
      scale = 1;
    }
    const auto finish = [&](int64_t j, auto lanes) TENPLUG_INLINE_LAMBDA {
      Vector<T> score = kAllLanes.load(row + j) * scale;
      if (added) score += lanes.load(added + j);
      kAllLanes.store(row + j, lanes.pad(score, -kInfinity<T>));
      return score;
    };
    const auto larger = [](Vector<T> a, Vector<T> b) { return b > a ? b : a; };
    const Vector<T> peaks = combine_row<T, 2>(seen, -kInfinity<T>, finish, larger);
    for (int64_t j = round_up(seen, kLanes<T>); j < scores.row_stride; j += kLanes<T>) {
      kAllLanes.store(row + j, Vector<T>());
    }
    return fold(peaks, larger);
  }
};

// The softmax of a block of queries whose scores come a window at a time. Weights are relative to
// the largest score so far, and when a larger one comes, what was made of the earlier ones shrinks.
template <class T>
class RunningSoftmax {
 public:
  explicit RunningSoftmax(Matrix<T> out) : out_(out) {
    std::fill_n(peaks_, out.rows, -kInfinity<T>);
    std::fill_n(totals_, out.rows, T(0));
  }

  // Whether `out` holds anything yet.
  bool started() const { return started_; }

  // Turns a block's products into weights. Calls `meanwhile(i)` for each row.
  template <class Meanwhile>
  void weigh(const QueryBlock<T>& block, Matrix<T> weights, T scale, Meanwhile meanwhile) {
    // Each step runs over all rows before the next, so that their latencies overlap.
    for (int64_t i = 0; i < block.rows; ++i) {
      const T peak = block.finish_scores(weights, i, scale);
      if (!(peak > peaks_[i])) continue;
      if (started_) {
        const T shrink = std::exp(peaks_[i] - peak);
        totals_[i] *= shrink;
        scale_row(out_.row(i), shrink, out_.columns);
      }
      peaks_[i] = peak;
    }
    for (int64_t i = 0; i < block.rows; ++i) {
      meanwhile(i);
      T* const row = weights.row(i);
      const T peak = peaks_[i] == -kInfinity<T> ? 0 : peaks_[i];
      totals_[i] += exponentiate_row(row, peak, row, round_up(block.seen_by(i), kLanes<T>));
    }
    started_ = true;
  }

  __attribute__((noinline)) void finish(T* logsumexp) {
    if (!started_) out_.clear();
    for_vectors<T>(out_.rows, [&](int64_t i, auto lanes) {
      const Vector<T> total = lanes.load(totals_ + i);
      lanes.store(logsumexp + i,
                  total == 0 ? splat(kInfinity<T>) : lanes.load(peaks_ + i) + log(total));
      lanes.store(totals_ + i, total == 0 ? total : 1 / total);
    });
    for (int64_t i = 0; i < out_.rows; ++i) scale_row(out_.row(i), totals_[i], out_.columns);
  }

 private:
  Matrix<T> out_;
  T peaks_[kQueryBlock], totals_[kQueryBlock];
  bool started_ = false;
};

template <class Stored, class T = Computed<Stored>>
void forward(const Attention& a, Operands args) {
  enum { kQuery, kKey, kValue, kScale = 4, kOut, kLogsumexp };
  const T scale = args.scalar(kScale);
  const Cut blocks = a.query_blocks();
  const int64_t rows = blocks[0].size();
  parallel(a.heads() * blocks.pieces, threads_for(a.work()), [&](Tasks& tasks) {
    const Temporary<T> memory(std::min(rows * a.keys(), kMostScores) + rows * kTileColumns<T>);
    for (int64_t task; tasks.next(task);) {
      const int64_t head = task / blocks.pieces, next = std::min(head + 1, a.heads() - 1);
      const Range queries = blocks[task % blocks.pieces];
      const Matrix<Stored> key = head_of(a.key, args.at<Stored>(kKey), head);
      const Matrix<Stored> value = head_of(a.value, args.at<Stored>(kValue), head);
      const Matrix<T> out =
          head_of(a.out, args.at<T>(kOut), head).slice(queries.begin, queries.size());
      const Matrix<Stored> next_key = head_of(a.key, args.at<Stored>(kKey), next);
      const Matrix<T> next_query = head_of(a.query, args.at<T>(kQuery), next);
      // A short head is done before the processor's prefetcher has found its rows.
      const auto fetch = [&](int64_t i) {
        if (blocks.pieces > 1) return;
        value.prefetch_row(i), out.prefetch_row(i);
        next_query.prefetch_row(i), next_key.prefetch_row(i);
      };
      const int64_t keys = a.keys_for(queries);
      const Cut windows(keys, ceil_div(rows * keys, kMostScores), kTileColumns<T>);
      RunningSoftmax<T> softmax(out);
      for (int64_t i = 0; i < windows.pieces; ++i) {
        const QueryBlock<T> block(a, args, head, queries, windows[i]);
        if (block.keys == 0) continue;
        const Matrix<T> weights = block.scores_in(memory);
        const bool accumulate = softmax.started();
        block.score(block.query, key, weights);
        softmax.weigh(block, weights, scale, fetch);
        block.mix(weights, value, out, accumulate);
      }
      softmax.finish(args.at<T>(kLogsumexp) + head * a.queries() + queries.begin);
    }
  });
}

struct AttentionBackward : Attention {
  Layout grad, grad_query, grad_key, grad_value;
};

// The weights are computed again. `logsumexp` only keeps them in range: beside a mask of -1e9 it
// has lost the logarithm to rounding, so each row is divided by its own sum. A thread takes whole
// heads, since every block of queries adds to the gradients of the keys and values.
template <class T>
void backward(const AttentionBackward& a, Operands args) {
  enum {
    kGrad,
    kQuery,
    kKey,
    kValue,
    kMask,
    kOut,
    kLogsumexp,
    kScale,
    kGradQuery,
    kGradKey,
    kGradValue
  };
  const T scale = args.scalar(kScale);
  const Cut blocks = a.query_blocks();
  const int64_t scores = blocks[0].size() * round_up(a.keys(), kLanes<T>);
  parallel(a.heads(), threads_for(2 * a.work()), [&](Tasks& tasks) {
    const Temporary<T> weight_memory(scores), slope_memory(scores);
    for (int64_t head; tasks.next(head);) {
      const Matrix<T> key = head_of(a.key, args.at<T>(kKey), head);
      const Matrix<T> value = head_of(a.value, args.at<T>(kValue), head);
      const Matrix<T> grad_key = head_of(a.grad_key, args.at<T>(kGradKey), head);
      const Matrix<T> grad_value = head_of(a.grad_value, args.at<T>(kGradValue), head);
      for (int64_t index = 0; index < blocks.pieces; ++index) {
        const int64_t first = blocks[index].begin;
        const QueryBlock<T> block(a, {args.addresses + kQuery}, head, blocks[index],
                                  {0, a.keys_for(blocks[index])});
        const bool accumulate = first > 0 || block.keys < a.keys();
        if (first == 0 && accumulate) grad_key.clear(), grad_value.clear();
        const auto rows_of = [&](const Layout& layout, int operand) {
          return head_of(layout, args.at<T>(operand), head).slice(first, block.rows);
        };
        if (block.keys == 0) {
          rows_of(a.grad_query, kGradQuery).clear();
          continue;
        }
        const Matrix<T> grad = rows_of(a.grad, kGrad), out = rows_of(a.out, kOut);
        const Matrix<T> weights = block.scores_in(weight_memory),
                        slopes = block.scores_in(slope_memory);
        const T* logsumexp = args.at<T>(kLogsumexp) + head * a.queries() + first;
        block.score(block.query, key, weights);
        block.score(grad, value, slopes);

        // Each step runs over all rows before the next, so that their latencies overlap.
        T shares[kQueryBlock], means[kQueryBlock];
        for (int64_t i = 0; i < block.rows; ++i) {
          block.finish_scores(weights, i, scale);
          means[i] = sum_row<T>(out.columns, [&](int64_t j, auto lanes) {
            return lanes.load(grad.row(i) + j) * lanes.load(out.row(i) + j);
          });
        }
        for (int64_t i = 0; i < block.rows; ++i) {
          const int64_t padded = round_up(block.seen_by(i), kLanes<T>);
          const T total = exponentiate_row(weights.row(i), logsumexp[i], weights.row(i), padded);
          shares[i] = total == 0 ? 0 : 1 / total;
        }
        for (int64_t i = 0; i < block.rows; ++i) {
          T *const weight = weights.row(i), *const slope = slopes.row(i);
          const int64_t seen = std::min(round_up(block.seen_by(i), kLanes<T>), block.keys);
          for_vectors<T>(seen, [&, share = shares[i], mean = means[i]](
                                   int64_t j, auto lanes) TENPLUG_INLINE_LAMBDA {
            const Vector<T> w = kAllLanes.load(weight + j) * share;
            kAllLanes.store(weight + j, w);
            kAllLanes.store(slope + j, w * (lanes.load(slope + j) - mean) * scale);
          });
          std::fill(slope + seen, slope + block.keys, T(0));
        }

        block.mix(slopes, key, rows_of(a.grad_query, kGradQuery));
        product(slopes.transposed(), block.query, grad_key.slice(block.skipped, block.keys),
                accumulate);
        product(weights.transposed(), grad, grad_value.slice(block.skipped, block.keys),
                accumulate);
      }
    }
  });
}

}  // namespace

Kernel attention(const AttentionLayouts& layouts, bool causal) {
  const Attention a = {layouts, causal};
  const auto run = with_float_or_half(a.key.dtype, []<class T>(T) { return &forward<T>; });
  return {a.work(), [=](Operands args) { run(a, args); }};
}

Kernel attention_backward(const AttentionLayouts& layouts, const Layout& grad,
                          const Layout& grad_query, const Layout& grad_key,
                          const Layout& grad_value, bool causal) {
  const AttentionBackward a = {{layouts, causal}, grad, grad_query, grad_key, grad_value};
  const auto run = with_float(a.out.dtype, []<class T>(T) { return &backward<T>; });
  return {2 * a.work(), [=](Operands args) { run(a, args); }};
}

}  // namespace tenplug::cpu
