#include "simd/norms.h"

#include <array>
#include <bit>

#include "runtime/memory.h"
#include "runtime/pool.h"
#include "simd/row.h"

namespace tenplug::cpu {
namespace {

// Passes over the data, as work per element.
constexpr int kNormCost = 3;

// A sum down the rows is cut into at most this many parts, by shape alone, for threads to share.
// One thread merges them, so beyond a few, each must have many rows.
constexpr int64_t kMostParts = 32, kFewParts = 8, kRowsPerPart = 128;

// Rows that are added in registers before the sums move to doubles. They stay in the L1 cache
// while each vector of columns takes its turn.
constexpr int64_t kRowsPerStrip = 16;

// A strip of a layer norm is shorter if need be, to fit the L1 cache beside the next one.
constexpr int64_t kStripElements = 1024;

// Rows whose gradients a layer norm adds in their own precision before the sums move to doubles.
constexpr int64_t kRecentRows = 32;

template <class T>
using TwoTerms = std::array<Vector<T>, 2>;

// Two sums for each column, in doubles, gathered from parts that threads fill independently.
class ColumnSums {
 public:
  ColumnSums(int64_t rows, int64_t columns, int64_t work)
      : rows_(rows),
        columns_(columns),
        work_(work),
        parts_(parts_of(rows, work)),
        sums_(parts_ * 2 * columns) {}

  // `add(begin, end, first, second)` adds those rows into the two arrays of sums.
  template <class Add>
  void compute(Add add) {
    parallel_for(parts_, work_, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        double* sums = sums_.data() + part * 2 * columns_;
        std::fill_n(sums, 2 * columns_, 0.0);
        add(rows_ * part / parts_, rows_ * (part + 1) / parts_, sums, sums + columns_);
      }
    });
    for (int64_t part = 1; part < parts_; ++part) {
      for (int64_t j = 0; j < 2 * columns_; ++j) sums_[j] += sums_[part * 2 * columns_ + j];
    }
  }

  double first(int64_t column) const { return sums_[column]; }
  double second(int64_t column) const { return sums_[columns_ + column]; }

 private:
  // A power of two, so that the usual numbers of threads get equal shares.
  static int64_t parts_of(int64_t rows, int64_t work) {
    const int64_t cheap = std::max(rows / kRowsPerPart, std::min(rows / kRowsPerStrip, kFewParts));
    const int64_t parts = std::min({cheap, work / kWorkPerThread, kMostParts});
    return std::bit_floor<uint64_t>(std::max<int64_t>(parts, 1));
  }

  const int64_t rows_, columns_, work_, parts_;
  Temporary<double> sums_;
};

// Adds `terms(row, column, lanes)` of up to kRowsPerStrip rows to the sums.
template <class T, class Terms>
TENPLUG_INLINE void add_strip(int64_t begin, int64_t end, int64_t columns, double* first,
                              double* second, Terms terms) {
  for_vectors<T>(columns, [&](int64_t j, auto lanes) TENPLUG_INLINE_LAMBDA {
    Vector<T> a = {}, b = {};
    for (int64_t row = begin; row < end; ++row) {
      const TwoTerms<T> term = terms(row, j, lanes);
      a += term[0];
      b += term[1];
    }
    lanes.add_to(first + j, a);
    lanes.add_to(second + j, b);
  });
}

// Without an array of means, rows are not centred: that is RMS normalisation.
template <class T>
void layer_forward(int64_t rows, int64_t length, Operands args) {
  enum { kX, kWeight, kBias, kEps, kOut, kMean, kRstd };
  const T *weight = args.at<T>(kWeight), *bias = args.at<T>(kBias);
  const double eps = args.scalar(kEps), share = 1.0 / length;
  parallel_for(rows, rows * length * kNormCost, [=](int64_t begin, int64_t end) {
    T *means = args.at<T>(kMean), *rstds = args.at<T>(kRstd);
    const auto row_of = [&](int64_t row) { return args.at<T>(kX) + row * length; };
    // Each step runs over a strip of rows before the next, so that their latencies overlap. The
    // steps that only compute ask for the memory that the others will need.
    const int64_t strip = std::clamp<int64_t>(kStripElements / length, 1, kRowsPerStrip);
    const int64_t ahead = strip * length * sizeof(T);
    for (int64_t top = begin; top < end; top += strip) {
      const int64_t bottom = std::min(top + strip, end);
      for (int64_t row = top; means && row < bottom; ++row) {
        const T* x = row_of(row);
        const auto element = [&](int64_t j, auto lanes) { return lanes.load(x + j); };
        means[row] = sum_row<T, kCheapWays>(length, element) / length;
      }
      for (int64_t row = top; row < bottom; ++row) {
        const T *x = row_of(row), mean = means ? means[row] : 0;
        const double squares = sum_row<T, kCheapWays>(length, [&](int64_t j, auto lanes) {
          prefetch(x + j, ahead);
          const Vector<T> centred = lanes.load(x + j) - mean;
          return centred * centred;
        });
        rstds[row] = 1 / std::sqrt(squares * share + eps);
      }
      for (int64_t row = top; row < bottom; ++row) {
        const T *x = row_of(row), mean = means ? means[row] : 0, rstd = rstds[row];
        T* out = args.at<T>(kOut) + row * length;
        for_vectors<T>(length, [&](int64_t j, auto lanes) {
          prefetch(out + j, kStreamingDistance);
          Vector<T> y = (lanes.load(x + j) - mean) * rstd;
          if (weight) y *= lanes.load(weight + j);
          if (bias) y += lanes.load(bias + j);
          lanes.store(out + j, y);
        });
      }
    }
  });
}

template <class T>
void layer_backward(int64_t rows, int64_t length, Operands args) {
  enum { kGrad, kX, kWeight, kMean, kRstd, kEps, kGradX, kGradWeight, kGradBias };
  const T *grad = args.at<T>(kGrad), *x = args.at<T>(kX), *weight = args.at<T>(kWeight);
  const T *mean = args.at<T>(kMean), *rstd = args.at<T>(kRstd);
  T *grad_x = args.at<T>(kGradX), *grad_weight = args.at<T>(kGradWeight),
    *grad_bias = args.at<T>(kGradBias);
  const double share = 1.0 / length;

  const bool sums_columns = grad_weight || grad_bias;
  const int64_t strip = std::clamp<int64_t>(kStripElements / length, 1, kRowsPerStrip);
  const int64_t ahead = strip * length * sizeof(T);

  // As in the forward pass, each step runs over all rows of a strip. `recent` has two rows of sums.
  const auto run_strip = [=](int64_t top, int64_t bottom, T* recent) {
    const auto weighted = [=](Vector<T> g, int64_t j, auto lanes) TENPLUG_INLINE_LAMBDA {
      return weight ? g * lanes.load(weight + j) : g;
    };
    T shifts[kRowsPerStrip], slopes[kRowsPerStrip];
    for (int64_t row = top; grad_x && row < bottom; ++row) {
      const T *g = grad + row * length, *in = x + row * length, centre = mean ? mean[row] : 0;
      const auto plain = [=](int64_t j, auto lanes) TENPLUG_INLINE_LAMBDA {
        return weighted(lanes.load(g + j), j, lanes);
      };
      const auto moment = [=](int64_t j, auto lanes) TENPLUG_INLINE_LAMBDA {
        return plain(j, lanes) * (lanes.load(in + j) - centre);
      };
      shifts[row - top] = mean ? share * sum_row<T, kCheapWays>(length, plain) : 0;
      slopes[row - top] = share * sum_row<T, kCheapWays>(length, moment) * rstd[row];
    }
    for (int64_t row = top; row < bottom; ++row) {
      const T *g = grad + row * length, *in = x + row * length, centre = mean ? mean[row] : 0;
      const T scale = rstd[row];
      const T shift = grad_x ? shifts[row - top] : 0, slope = grad_x ? slopes[row - top] : 0;
      T* const out = grad_x ? grad_x + row * length : nullptr;
      for_vectors<T>(length, [=](int64_t j, auto lanes) TENPLUG_INLINE_LAMBDA {
        prefetch(g + j, ahead);
        prefetch(in + j, ahead);
        const Vector<T> given = lanes.load(g + j), normal = (lanes.load(in + j) - centre) * scale;
        if (out) lanes.store(out + j, (weighted(given, j, lanes) - shift - normal * slope) * scale);
        if (!sums_columns) return;
        lanes.store(recent + j, lanes.load(recent + j) + given * normal);
        lanes.store(recent + length + j, lanes.load(recent + length + j) + given);
      });
    }
  };

  ColumnSums sums(rows, length, rows * length * kNormCost);
  sums.compute([&](int64_t begin, int64_t end, double* first, double* second) {
    const Temporary<T> recent(2 * length);
    for (int64_t top = begin; top < end; top += kRecentRows) {
      const int64_t bottom = std::min(top + kRecentRows, end);
      std::fill_n(recent.data(), 2 * length, T(0));
      for (int64_t row = top; row < bottom; row += strip) {
        run_strip(row, std::min(row + strip, bottom), recent.data());
      }
      for_vectors<T>(length, [&](int64_t j, auto lanes) {
        lanes.add_to(first + j, lanes.load(recent.data() + j));
        lanes.add_to(second + j, lanes.load(recent.data() + length + j));
      });
    }
  });
  for (int64_t j = 0; j < length; ++j) {
    if (grad_weight) grad_weight[j] = sums.first(j);
    if (grad_bias) grad_bias[j] = sums.second(j);
  }
}

// Visits a batch in either layout. A visitor gets `(offset, lanes, of_channel)`, where
// `of_channel(array)` loads the entries of a per-channel array that go with those lanes.
template <class T>
struct Batch {
  int64_t outer, channels, inner;

  int64_t per_channel() const { return outer * inner; }
  int64_t work() const { return outer * channels * inner; }

  template <class Visit>
  void for_each(Visit visit) const {
    const int64_t length = inner == 1 ? channels : inner;
    parallel_for(work() / length, work(), [&, visit, length](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        if (inner == 1) {
          for_vectors<T>(length, [&](int64_t j, auto lanes) {
            visit(row * length + j, lanes, across(j, lanes));
          });
        } else {
          const auto channel = within(row % channels);
          for_vectors<T>(length,
                         [&](int64_t j, auto lanes) { visit(row * length + j, lanes, channel); });
        }
      }
    });
  }

  // Sums the two `terms` for each channel, and calls `use(channel, first, second)`.
  template <class Terms, class Use>
  void sum(Terms terms, Use use) const {
    if (inner > 1) return sum_planes(terms, use);
    ColumnSums sums(outer, channels, work());
    sums.compute([&](int64_t begin, int64_t end, double* first, double* second) {
      for (int64_t top = begin; top < end; top += kRowsPerStrip) {
        add_strip<T>(top, std::min(top + kRowsPerStrip, end), channels, first, second,
                     [&](int64_t row, int64_t j, auto lanes) {
                       return terms(row * channels + j, lanes, across(j, lanes));
                     });
      }
    });
    for (int64_t c = 0; c < channels; ++c) use(c, sums.first(c), sums.second(c));
  }

 private:
  static auto across(int64_t first, auto lanes) {
    return [=](const T* array) { return lanes.load(array + first); };
  }

  static auto within(int64_t channel) {
    return [=](const T* array) { return splat(array[channel]); };
  }

  template <class Terms, class Use>
  void sum_planes(Terms terms, Use use) const {
    parallel_for(channels, work(), [&](int64_t begin, int64_t end) {
      for (int64_t c = begin; c < end; ++c) {
        double sums[2] = {};
        for (int64_t plane = c * inner; plane < work(); plane += channels * inner) {
          unroll<2>([&](int k) {
            sums[k] += sum_row<T>(inner, [&](int64_t j, auto lanes) {
              return terms(plane + j, lanes, within(c))[k];
            });
          });
        }
        use(c, sums[0], sums[1]);
      }
    });
  }
};

template <class T>
void batch_forward(const Batch<T>& batch, Operands args) {
  enum { kX, kWeight, kBias, kEps, kOut, kMean, kVariance };
  const T *x = args.at<T>(kX), *weight = args.at<T>(kWeight), *bias = args.at<T>(kBias);
  T *out = args.at<T>(kOut), *mean = args.at<T>(kMean), *variance = args.at<T>(kVariance);
  const double count = batch.per_channel();
  const Temporary<T> scales(batch.channels), shifts(batch.channels);
  T *scale = scales.data(), *shift = shifts.data();

  batch.sum([=](int64_t at, auto lanes, auto) { return TwoTerms<T>{lanes.load(x + at)}; },
            [=](int64_t c, double total, double) { mean[c] = total / count; });
  // Centring first keeps a small variance beside a large mean. What the rounded mean leaves over
  // is summed too, and taken out.
  batch.sum(
      [=](int64_t at, auto lanes, auto of_channel) {
        const Vector<T> centred = lanes.load(x + at) - of_channel(mean);
        return TwoTerms<T>{centred, centred * centred};
      },
      [=](int64_t c, double total, double squares) {
        const double residue = total / count;
        variance[c] = maximum(squares / count - residue * residue, 0.0);
        scale[c] = (weight ? weight[c] : 1) / std::sqrt(variance[c] + args.scalar(kEps));
        shift[c] = (bias ? bias[c] : 0) - residue * scale[c];
      });
  batch.for_each([=](int64_t at, auto lanes, auto of_channel) {
    const Vector<T> centred = lanes.load(x + at) - of_channel(mean);
    lanes.store(out + at, centred * of_channel(scale) + of_channel(shift));
  });
}

template <class T>
void batch_backward(const Batch<T>& batch, Operands args) {
  enum { kGrad, kX, kWeight, kMean, kVariance, kEps, kGradX, kGradWeight, kGradBias };
  const T *grad = args.at<T>(kGrad), *x = args.at<T>(kX), *weight = args.at<T>(kWeight);
  const T *mean = args.at<T>(kMean), *variance = args.at<T>(kVariance);
  T *grad_x = args.at<T>(kGradX), *grad_weight = args.at<T>(kGradWeight),
    *grad_bias = args.at<T>(kGradBias);
  const double count = batch.per_channel();
  const Temporary<T> scales(batch.channels), shifts(batch.channels), slopes(batch.channels);
  T *scale = scales.data(), *shift = shifts.data(), *slope = slopes.data();

  batch.sum(
      [=](int64_t at, auto lanes, auto of_channel) {
        const Vector<T> g = lanes.load(grad + at);
        return TwoTerms<T>{g, g * (lanes.load(x + at) - of_channel(mean))};
      },
      [=](int64_t c, double total, double moment) {
        const double rstd = 1 / std::sqrt(variance[c] + args.scalar(kEps));
        if (grad_weight) grad_weight[c] = moment * rstd;
        if (grad_bias) grad_bias[c] = total;
        scale[c] = (weight ? weight[c] : 1) * rstd;
        shift[c] = total / count;
        slope[c] = moment / count * rstd * rstd;
      });
  if (!grad_x) return;
  batch.for_each([=](int64_t at, auto lanes, auto of_channel) {
    const Vector<T> centred = lanes.load(x + at) - of_channel(mean);
    const Vector<T> g = lanes.load(grad + at) - of_channel(shift) - centred * of_channel(slope);
    lanes.store(grad_x + at, g * of_channel(scale));
  });
}

}  // namespace

Kernel layer_norm(DType dtype, int64_t rows, int64_t length) {
  const auto run = with_float(dtype, []<class T>(T) { return &layer_forward<T>; });
  return {rows * length * kNormCost, [=](Operands args) { run(rows, length, args); }};
}

Kernel layer_norm_backward(DType dtype, int64_t rows, int64_t length) {
  const auto run = with_float(dtype, []<class T>(T) { return &layer_backward<T>; });
  return {rows * length * kNormCost, [=](Operands args) { run(rows, length, args); }};
}

Kernel rms_norm(DType dtype, int64_t rows, int64_t length) {
  enum { kX, kWeight, kEps, kOut, kRstd };
  const Kernel layer = layer_norm(dtype, rows, length);
  return {layer.work, [=](Operands args) {
            char* const* at = args.addresses;
            char* const padded[] = {at[kX],   at[kWeight], nullptr,  at[kEps],
                                    at[kOut], nullptr,     at[kRstd]};
            layer.run({padded});
          }};
}

Kernel rms_norm_backward(DType dtype, int64_t rows, int64_t length) {
  enum { kGrad, kX, kWeight, kRstd, kEps, kGradX, kGradWeight };
  const Kernel layer = layer_norm_backward(dtype, rows, length);
  return {layer.work, [=](Operands args) {
            char* const* at = args.addresses;
            char* const padded[] = {at[kGrad], at[kX],     at[kWeight],     nullptr, at[kRstd],
                                    at[kEps],  at[kGradX], at[kGradWeight], nullptr};
            layer.run({padded});
          }};
}

Kernel batch_norm(DType dtype, int64_t outer, int64_t channels, int64_t inner) {
  return with_float(dtype, [&]<class T>(T) -> Kernel {
    const Batch<T> batch = {outer, channels, inner};
    return {batch.work() * kNormCost, [=](Operands args) { batch_forward(batch, args); }};
  });
}

Kernel batch_norm_backward(DType dtype, int64_t outer, int64_t channels, int64_t inner) {
  return with_float(dtype, [&]<class T>(T) -> Kernel {
    const Batch<T> batch = {outer, channels, inner};
    return {batch.work() * kNormCost, [=](Operands args) { batch_backward(batch, args); }};
  });
}

}  // namespace tenplug::cpu
