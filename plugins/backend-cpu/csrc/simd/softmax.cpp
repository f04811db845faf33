#include "simd/softmax.h"

#include "runtime/index_error.h"
#include "runtime/pool.h"
#include "simd/loops.h"
#include "simd/row.h"

namespace tenplug::cpu {
namespace {

// A kernel that calls `body(T(), args, row, length)` for each row, after `check(args, rows)`.
template <class Body, class Check = void (*)(Operands, int64_t)>
Kernel row_kernel(const Layout& x, Body body, Check check = [](Operands, int64_t) {}) {
  const int64_t length = x.rank() ? x.shape.back() : 1, rows = x.size() / length;
  const int64_t work = rows * (length + kScalarCost) * kPolynomialCost;
  return with_float(x.dtype, [&]<class T>(T) -> Kernel {
    return {work, [=](Operands args) {
              check(args, rows);
              parallel_for(rows, work, [&](int64_t begin, int64_t end) {
                for (int64_t row = begin; row < end; ++row) body(T(), args, row, length);
              });
            }};
  });
}

// log(sum(exp(x - peak))). Adding the peak back would round away the difference from a logit.
template <class T>
T log_total(const T* x, T peak, int64_t length) {
  return std::log(sum_row<T>(length, [&](int64_t i, auto lanes) TENPLUG_INLINE_LAMBDA {
    prefetch(x + i, length * sizeof(T));
    return exp_flushed(lanes.load(x + i) - peak);
  }));
}

auto target_check(int position, int64_t classes, int64_t ignore_index) {
  return [=](Operands args, int64_t rows) {
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t target = args.at<int64_t>(position)[row];
      if (target != ignore_index && (target < 0 || target >= classes)) {
        throw_index_error("cross_entropy", target, classes);
      }
    }
  };
}

}  // namespace

Kernel softmax(const Layout& layout) {
  return row_kernel(layout, []<class T>(T, Operands args, int64_t row, int64_t length) {
    const T* x = args.at<T>(0) + row * length;
    T* out = args.at<T>(1) + row * length;
    scale_row<T>(out, 1 / exponentiate_row<true>(x, peak_of_row(x, length), out, length), length);
  });
}

Kernel softmax_backward(const Layout& layout) {
  return row_kernel(layout, []<class T>(T, Operands args, int64_t row, int64_t length) {
    const T *grad = args.at<T>(0) + row * length, *out = args.at<T>(1) + row * length;
    T* grad_x = args.at<T>(2) + row * length;
    const T mean = sum_row<T, kCheapWays>(
        length, [&](int64_t i, auto lanes) { return lanes.load(grad + i) * lanes.load(out + i); });
    for_vectors<T>(length, [&](int64_t i, auto lanes) {
      lanes.store(grad_x + i, lanes.load(out + i) * (lanes.load(grad + i) - mean));
    });
  });
}

Kernel log_softmax(const Layout& layout) {
  return row_kernel(layout, []<class T>(T, Operands args, int64_t row, int64_t length) {
    const T* x = args.at<T>(0) + row * length;
    T* out = args.at<T>(1) + row * length;
    const T peak = peak_of_row(x, length), excess = log_total(x, peak, length);
    for_vectors<T>(length, [&](int64_t i, auto lanes) {
      lanes.store(out + i, (lanes.load(x + i) - peak) - excess);
    });
  });
}

Kernel log_softmax_backward(const Layout& layout) {
  return row_kernel(layout, []<class T>(T, Operands args, int64_t row, int64_t length) {
    const T *grad = args.at<T>(0) + row * length, *out = args.at<T>(1) + row * length;
    T* grad_x = args.at<T>(2) + row * length;
    const T total =
        sum_row<T, kCheapWays>(length, [&](int64_t i, auto lanes) { return lanes.load(grad + i); });
    for_vectors<T>(length, [&](int64_t i, auto lanes) {
      lanes.store(grad_x + i, lanes.load(grad + i) - exp(lanes.load(out + i)) * total);
    });
  });
}

Kernel cross_entropy(const Layout& logits, int64_t ignore_index) {
  const auto body = [=]<class T>(T, Operands args, int64_t row, int64_t classes) {
    const T* x = args.at<T>(0) + row * classes;
    const int64_t target = args.at<int64_t>(1)[row];
    T& loss = args.at<T>(2)[row];
    loss = 0;
    if (target == ignore_index) return;
    const T peak = peak_of_row(x, classes);
    loss = log_total(x, peak, classes) - (x[target] - peak);
  };
  return row_kernel(logits, body, target_check(1, logits.shape[1], ignore_index));
}

Kernel cross_entropy_backward(const Layout& logits, int64_t ignore_index, int64_t grad_stride) {
  const auto body = [=]<class T>(T, Operands args, int64_t row, int64_t classes) {
    const T grad = args.at<T>(0)[row * grad_stride], *x = args.at<T>(1) + row * classes;
    const int64_t target = args.at<int64_t>(2)[row];
    T* out = args.at<T>(3) + row * classes;
    if (target == ignore_index) return std::fill(out, out + classes, T(0));
    const double total = exponentiate_row<true>(x, peak_of_row(x, classes), out, classes);
    const T at_target = grad * (out[target] / total - 1);
    scale_row<T>(out, grad / total, classes);
    out[target] = at_target;
  };
  return row_kernel(logits, body, target_check(2, logits.shape[1], ignore_index));
}

}  // namespace tenplug::cpu
