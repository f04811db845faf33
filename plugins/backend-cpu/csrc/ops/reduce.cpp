#include "ops/reduce.h"

#include <cstdlib>

#include "layout/nest.h"
#include "runtime/memory.h"
#include "runtime/pool.h"
#include "simd/copy_tile.h"
#include "simd/loops.h"
#include "simd/reducers.h"

namespace tenplug::cpu {
namespace {

// Results computed together, and elements staged at a time: both stay in the L1 cache.
constexpr int64_t kMostResults = 512;
constexpr int64_t kStagedElements = 4096;
constexpr int64_t kTotalBytes = 8;

// Below this length, staging each run that has gaps costs more than transposing them all (Zen 4).
constexpr int64_t kShortestStagedRun = 32;

// Few results are split into parts for threads to share, by shape alone, up to this many tasks.
constexpr int64_t kEnoughTasks = 32;

// One thread merges the parts, and a total from another core costs as much as ten terms (Zen 3).
constexpr int64_t kTermsPerPart = 128;

class Reduction {
 public:
  Reduction(std::string_view op, const Layout& x, const Layout& out)
      : reducer_(find_reducer(op, x.dtype)),
        narrow_(cast_loop(reducer_.total, out.dtype)),
        itemsize_(x.itemsize()),
        total_size_(size_of(reducer_.total)),
        out_size_(out.itemsize()),
        kept_(out.shape, {x, out}) {
    Extents reduced_shape = x.shape;
    for (int axis = 0; axis < x.rank(); ++axis) reduced_shape[axis] /= out.shape[axis];
    reduced_ = Nest(reduced_shape, {x});
    run_ = reduced_.follow(0).merge().take_innermost();
    results_ = kept_.follow(0).merge().take_innermost();
    terms_ = run_.size * reduced_.size();

    const bool run_is_denser = std::abs(run_.strides[0]) < std::abs(results_.strides[0]);
    const bool gapless = run_.strides[0] == itemsize_;
    const int64_t shortest = gapless ? reducer_.shortest_run : kShortestStagedRun;
    along_runs_ = results_.size == 1 || (run_is_denser && run_.size >= shortest);
    const int64_t wanted = along_runs_ ? ceil_div(kWorkPerThread, terms_) : kMostResults;
    width_ = std::min({results_.size, wanted, kMostResults});
    blocks_ = kept_.size() * ceil_div(results_.size, width_);
    const int64_t worthwhile = std::min(terms_ * width_ / kWorkPerThread, terms_ / kTermsPerPart);
    parts_ = std::max<int64_t>(std::min(kEnoughTasks / blocks_, worthwhile), 1);
  }

  int64_t work() const { return terms_ * results_.size * kept_.size(); }

  void run(char* x, char* out) const {
    const int64_t pitch = width_ * kTotalBytes;
    const ScopedMemory shared(parts_ > 1 ? blocks_ * parts_ * pitch : 0);
    parallel_for(blocks_ * parts_, work(), [&](int64_t begin, int64_t end) {
      const ScopedMemory own(pitch), staging(kStagedElements * kTotalBytes);
      for (int64_t task = begin; task < end; ++task) {
        const Results block = locate(task / parts_);
        char* totals = parts_ > 1 ? shared.bytes() + task * pitch : own.bytes();
        accumulate(x, block, task % parts_, totals, staging.bytes());
        if (parts_ == 1) store(totals, block, out, staging.bytes());
      }
    });
    if (parts_ == 1) return;
    const ScopedMemory staging(pitch);
    for (int64_t i = 0; i < blocks_; ++i) {
      const Results block = locate(i);
      char* totals = shared.bytes() + i * parts_ * pitch;
      for (int64_t part = 1; part < parts_; ++part) {
        reducer_.merge(totals, totals + part * pitch, block.count);
      }
      store(totals, block, out, staging.bytes());
    }
  }

 private:
  struct Results {
    int64_t x, out;  // Offsets in bytes.
    int64_t count;
  };

  Results locate(int64_t block) const {
    const int64_t per_row = ceil_div(results_.size, width_), first = block % per_row * width_;
    const Offsets row = kept_.offsets(block / per_row);
    return {row[0] + first * results_.strides[0], row[1] + first * results_.strides[1],
            std::min(width_, results_.size - first)};
  }

  void accumulate(char* x, const Results& block, int64_t part, char* totals, char* staging) const {
    reducer_.reset(totals, block.count);
    const int64_t begin = terms_ * part / parts_, end = terms_ * (part + 1) / parts_;
    int64_t position = begin;
    reduced_.for_each(begin / run_.size, ceil_div(end, run_.size), [&](const Offsets& at) {
      const int64_t skipped = position % run_.size,
                    terms = std::min(run_.size - skipped, end - position);
      const Strided matrix = {x + (block.x + at[0] + skipped * run_.strides[0]), run_.strides[0],
                              results_.strides[0]};
      if (along_runs_) {
        add_runs(matrix, terms, block.count, totals, staging);
      } else {
        add_rows(matrix, terms, block.count, totals, staging);
      }
      position += terms;
    });
  }

  // In both of these, `x` has a row for each term and a column for each result.
  void add_runs(Strided x, int64_t terms, int64_t results, char* totals, char* staging) const {
    if (x.row_stride == itemsize_) {
      return reducer_.add_runs(totals, x.data, x.column_stride / itemsize_, results, terms);
    }
    for (int64_t j = 0; j < results; ++j) {
      char *run = x.data + j * x.column_stride, *total = totals + j * total_size_;
      for (int64_t i = 0; i < terms; i += kStagedElements) {
        const int64_t count = std::min(kStagedElements, terms - i);
        copy_tile({run + i * x.row_stride, 0, x.row_stride}, {staging, 0, itemsize_}, 1, count,
                  itemsize_);
        reducer_.add_runs(total, staging, 0, 1, count);
      }
    }
  }

  void add_rows(Strided x, int64_t terms, int64_t results, char* totals, char* staging) const {
    if (x.column_stride == itemsize_) {
      return reducer_.add_rows(totals, x.data, x.row_stride / itemsize_, terms, results);
    }
    for (int64_t i = 0, step = kStagedElements / results; i < terms; i += step) {
      const int64_t rows = std::min(step, terms - i);
      copy_tile({x.data + i * x.row_stride, x.row_stride, x.column_stride},
                {staging, results * itemsize_, itemsize_}, rows, results, itemsize_);
      reducer_.add_rows(totals, staging, results, rows, results);
    }
  }

  void store(char* totals, const Results& block, char* out, char* staging) const {
    char* const operands[] = {totals, staging};
    narrow_.run(operands, block.count, nullptr);
    copy_tile({staging, 0, out_size_}, {out + block.out, 0, results_.strides[1]}, 1, block.count,
              out_size_);
  }

  Reducer reducer_;
  Loop narrow_;
  int itemsize_, total_size_, out_size_;
  Nest kept_, reduced_;  // Without their innermost loops, `results_` and `run_`.
  Level results_, run_;
  bool along_runs_;  // Whether vectors lie along the terms of one result, or across results.
  int64_t terms_, width_, blocks_, parts_;
};

}  // namespace

Kernel reduce(std::string_view op, const Layout& x, const Layout& out) {
  const Reduction reduction(op, x, out);
  return {reduction.work(),
          [=](Operands args) { reduction.run(args.at<char>(0), args.at<char>(1)); }};
}

}  // namespace tenplug::cpu
