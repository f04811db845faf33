#include "simd/attention.h"

#include "runtime/memory.h"
#include "runtime/pool.h"
#include "simd/gemm.h"
#include "simd/loops.h"
#include "simd/row.h"

namespace tenplug::cpu {
namespace {

// Keys are packed again for each block of queries, which this many make negligible while their
// scores against a thousand keys still fit a 512 kB cache.
constexpr int64_t kQueryBlock = 96;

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

  template <class T>
  int64_t score_stride() const {
    return ceil_div(keys(), kLanes<T>) * kLanes<T>;
  }

  template <class T>
  int64_t block_of_scores() const {
    return std::min(kQueryBlock, queries()) * score_stride<T>();
  }
};

// The runs of keys that some query of a block may see. There is always at least one.
class VisibleKeys {
 public:
  struct Run {
    int64_t begin, end;

    int64_t size() const { return end - begin; }
  };

  template <class T>
  VisibleKeys(const Matrix<T>& mask, int64_t keys) {
    if (!mask.data || mask.column_stride != 1) {
      add({0, keys});
      return;
    }
    constexpr T kHidden = -kInfinity<T>;
    const int64_t rows = mask.row_stride == 0 ? 1 : mask.rows;
    for_vectors<T>(keys, [&](int64_t j, auto lanes) TENPLUG_INLINE_LAMBDA {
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
    if (count_ == 0) add({0, 1});
  }

  const Run* begin() const { return runs_; }
  const Run* end() const { return runs_ + count_; }
  Run extent() const { return {runs_[0].begin, runs_[count_ - 1].end}; }

 private:
  static constexpr int kMostRuns = 16;

  void add(Run run) {
    if (count_ == kMostRuns || (count_ > 0 && run.begin - runs_[count_ - 1].end < kShortestGap)) {
      runs_[count_ - 1].end = run.end;
    } else {
      runs_[count_++] = run;
    }
  }

  Run runs_[kMostRuns];
  int count_ = 0;
};

// One block of one head's queries. Its scores leave out the keys that all of them are blind to at
// either end, so column j stands for key `skipped + j`.
template <class T>
struct QueryBlock {
  int64_t first, rows;
  Matrix<T> query, mask;
  VisibleKeys visible;
  int64_t skipped, keys;
  bool causal;

  // `inputs` are query, key, value and mask.
  QueryBlock(const Attention& a, Operands inputs, int64_t head, int64_t first)
      : first(first),
        rows(std::min(kQueryBlock, a.queries() - first)),
        query(head_of(a.query, inputs.at<T>(0), head).slice(first, rows)),
        mask(a.mask ? head_of(*a.mask, inputs.at<T>(3), head).slice(first, rows) : Matrix<T>()),
        visible(mask, a.causal ? std::min(a.keys(), first + rows) : a.keys()),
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

  // out = weights @ by_key.
  template <class Stored>
  void mix(Matrix<T> weights, Matrix<Stored> by_key, Matrix<T> out) const {
    for (const auto& run : visible) {
      product(weights.slice_columns(run.begin - skipped, run.size()),
              by_key.slice(run.begin, run.size()), out, /*accumulate=*/run.begin > skipped);
    }
  }

  Matrix<T> scores_in(const Temporary<T>& memory) const {
    return {memory.data(), rows, ceil_div(keys, kLanes<T>) * kLanes<T>, keys, 1};
  }

  // Scales and masks the products of query `i`, and returns how many keys it sees. The row is
  // padded with -inf up to a whole vector and with zeros beyond.
  TENPLUG_INLINE int64_t finish_scores(const Matrix<T>& scores, int64_t i, T scale) const {
    const int64_t seen = causal ? std::clamp<int64_t>(first + i + 1 - skipped, 0, keys) : keys;
    T* row = scores.row(i);
    const bool vector_mask = mask.data && mask.column_stride == 1;
    for_vectors<T>(seen, [&](int64_t j, auto lanes) TENPLUG_INLINE_LAMBDA {
      Vector<T> score = lanes.load(row + j) * scale;
      if (vector_mask) score += lanes.load(mask.row(i) + j);
      kAllLanes.store(row + j, lanes.pad(score, -kInfinity<T>));
    });
    if (mask.data && !vector_mask) {
      for (int64_t j = 0; j < seen; ++j) row[j] += mask.row(i)[j * mask.column_stride];
    }
    const int64_t padded = ceil_div(seen, kLanes<T>) * kLanes<T>;
    std::fill(row + padded, row + scores.row_stride, T(0));
    return padded;
  }
};

// Turns a block's products into weights.
template <class T>
__attribute__((noinline)) void normalise(const QueryBlock<T>& block, Matrix<T> weights, T scale,
                                         T* logsumexp) {
  // Each step runs over all rows before the next, so that their latencies overlap.
  int64_t seen[kQueryBlock];
  T peaks[kQueryBlock], totals[kQueryBlock];
  for (int64_t i = 0; i < block.rows; ++i) {
    seen[i] = block.finish_scores(weights, i, scale);
    const T peak = peak_of_row(weights.row(i), seen[i]);
    peaks[i] = peak == -kInfinity<T> ? 0 : peak;
  }
  for (int64_t i = 0; i < block.rows; ++i) {
    totals[i] = exponentiate_row(weights.row(i), peaks[i], weights.row(i), seen[i]);
  }
  for_vectors<T>(block.rows, [&](int64_t i, auto lanes) {
    const Vector<T> total = lanes.load(totals + i);
    lanes.store(logsumexp + i,
                total == 0 ? splat(kInfinity<T>) : lanes.load(peaks + i) + log(total));
    lanes.store(totals + i, total == 0 ? total : 1 / total);
  });
  for (int64_t i = 0; i < block.rows; ++i) scale_row(weights.row(i), totals[i], seen[i]);
}

template <class Stored, class T = Computed<Stored>>
void forward(const Attention& a, Operands args) {
  enum { kKey = 1, kValue, kScale = 4, kOut, kLogsumexp };
  const T scale = args.scalar(kScale);
  const int64_t blocks = ceil_div(a.queries(), kQueryBlock);
  parallel(a.heads() * blocks, threads_for(a.work()), [&](Tasks& tasks) {
    const Temporary<T> memory(a.block_of_scores<T>());
    for (int64_t task; tasks.next(task);) {
      const int64_t head = task / blocks;
      const QueryBlock<T> block(a, args, head, task % blocks * kQueryBlock);
      const Matrix<T> weights = block.scores_in(memory);
      const Matrix<T> out = head_of(a.out, args.at<T>(kOut), head).slice(block.first, block.rows);
      block.score(block.query, head_of(a.key, args.at<Stored>(kKey), head), weights);
      normalise(block, weights, scale, args.at<T>(kLogsumexp) + head * a.queries() + block.first);
      block.mix(weights, head_of(a.value, args.at<Stored>(kValue), head), out);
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
  parallel(a.heads(), threads_for(2 * a.work()), [&](Tasks& tasks) {
    const Temporary<T> weight_memory(a.block_of_scores<T>()), slope_memory(a.block_of_scores<T>());
    for (int64_t head; tasks.next(head);) {
      const Matrix<T> key = head_of(a.key, args.at<T>(kKey), head);
      const Matrix<T> value = head_of(a.value, args.at<T>(kValue), head);
      const Matrix<T> grad_key = head_of(a.grad_key, args.at<T>(kGradKey), head);
      const Matrix<T> grad_value = head_of(a.grad_value, args.at<T>(kGradValue), head);
      for (int64_t first = 0; first < a.queries(); first += kQueryBlock) {
        const QueryBlock<T> block(a, {args.addresses + kQuery}, head, first);
        const auto rows_of = [&](const Layout& layout, int operand) {
          return head_of(layout, args.at<T>(operand), head).slice(first, block.rows);
        };
        const Matrix<T> grad = rows_of(a.grad, kGrad), out = rows_of(a.out, kOut);
        const Matrix<T> weights = block.scores_in(weight_memory),
                        slopes = block.scores_in(slope_memory);
        const T* logsumexp = args.at<T>(kLogsumexp) + head * a.queries() + first;
        block.score(block.query, key, weights);
        block.score(grad, value, slopes);

        for (int64_t i = 0; i < block.rows; ++i) {
          const int64_t padded = block.finish_scores(weights, i, scale);
          const int64_t seen = std::min(padded, block.keys);
          const T mean = sum_row<T>(out.columns, [&](int64_t j, auto lanes) {
            return lanes.load(grad.row(i) + j) * lanes.load(out.row(i) + j);
          });
          T *weight = weights.row(i), *slope = slopes.row(i);
          const T total = exponentiate_row(weight, logsumexp[i], weight, padded);
          const T share = total == 0 ? 0 : 1 / total;
          for_vectors<T>(seen, [&](int64_t j, auto lanes) TENPLUG_INLINE_LAMBDA {
            const Vector<T> w = kAllLanes.load(weight + j) * share;
            kAllLanes.store(weight + j, w);
            kAllLanes.store(slope + j, w * (lanes.load(slope + j) - mean) * scale);
          });
          std::fill(slope + seen, slope + block.keys, T(0));
        }

        const bool accumulate = first > 0 || block.keys < a.keys();
        if (first == 0 && accumulate) grad_key.clear(), grad_value.clear();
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
