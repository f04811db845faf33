// Fetching the next block of an operand while the micro-kernel is busy with this one.
#pragma once

#include "layout/axis.h"
#include "simd/gemm_plan.h"

namespace tenplug::cpu {

// The cache lines of a block of a matrix, handed out in equal shares.
class Lookahead {
 public:
  Lookahead() = default;

  // `count` runs of `length` elements, `stride` apart.
  template <class T>
  Lookahead(const T* first, int64_t length, int64_t count, int64_t stride, int64_t shares) {
    if (length <= 0 || count <= 0) return;
    if (stride == length) length *= count, count = 1;
    run_ = reinterpret_cast<uintptr_t>(first);
    stride_ = stride * sizeof(T);
    const bool aligned = (run_ | stride_) % kLine == 0;
    lines_ = ceil_div(length * sizeof(T), kLine) + !aligned;
    left_ = lines_ * count;
    share_ = ceil_div(left_, shares);
  }

  // Has no lines unless the block is made of contiguous runs, evenly spaced.
  template <class T>
  static Lookahead of(const T* matrix, const Axis& down, Range rows, const Axis& across,
                      Range columns, int64_t shares) {
    if (!down.regular() || !across.regular()) return {};
    const T* corner = matrix + (rows.begin * down.stride() + columns.begin * across.stride());
    if (across.stride() == 1) return {corner, columns.size(), rows.size(), down.stride(), shares};
    if (down.stride() == 1) return {corner, rows.size(), columns.size(), across.stride(), shares};
    return {};
  }

  // Writes the addresses of the next share, as far as they fit, and returns their end.
  uintptr_t* take(uintptr_t* to, uintptr_t* end) {
    int64_t count = std::min({share_, left_, static_cast<int64_t>(end - to)});
    for (left_ -= count; count > 0;) {
      const int64_t some = std::min(count, lines_ - line_);
      const uintptr_t first = run_ + line_ * kLine;
      for (int64_t i = 0; i < some; ++i) to[i] = first + i * kLine;
      to += some, count -= some;
      if ((line_ += some) == lines_) line_ = 0, run_ += stride_;
    }
    return to;
  }

 private:
  static constexpr int64_t kLine = 64;

  uintptr_t run_ = 0, stride_ = 0;
  int64_t lines_ = 0, line_ = 0;  // Of a run.
  int64_t left_ = 0, share_ = 0;
};

}  // namespace tenplug::cpu
