#include "simd/pooling.h"

#include "runtime/pool.h"
#include "simd/vector.h"

namespace tenplug::cpu {
namespace {

// The part of one window that lies inside its image.
struct Patch {
  int64_t first;  // Offsets in elements.
  int64_t rows, row_step;
  int64_t columns, column_step;

  template <class Visit>
  TENPLUG_INLINE void for_rows(Visit visit) const {
    for (int64_t y = 0; y < rows; ++y) visit(first + y * row_step);
  }

  template <class Visit>
  TENPLUG_INLINE void for_row(int64_t row, Visit visit) const {
    for (int64_t x = 0; x < columns; ++x) visit(row + x * column_step);
  }

  template <class Visit>
  TENPLUG_INLINE void for_taps(Visit visit) const {
    for_rows([&](int64_t row) TENPLUG_INLINE_LAMBDA { for_row(row, visit); });
  }
};

struct Pooling {
  Images in, out;
  Window window;

  int64_t work() const { return in.size() + out.size() * window.kernel[0] * window.kernel[1]; }

  // Calls `visit(patch, offset in out, lanes)` for each vector in the given rows of all images.
  template <class T, class Visit>
  TENPLUG_INLINE void for_windows(int64_t begin, int64_t end, Visit visit) const {
    const Pooling self = *this;  // A copy that no store can alias, so it stays in registers.
    for (int64_t row = begin; row < end; ++row) {
      const int64_t image = row / self.out.height;
      const Taps down(self.window, 0, row % self.out.height, self.in.height);
      for (int64_t x = 0; x < self.out.width; ++x) {
        const Taps across(self.window, 1, x, self.in.width);
        const int64_t corner = self.in.offset(image, down.at(down.begin), across.at(across.begin));
        const int64_t pixel = (row * self.out.width + x) * self.out.channels;
        for_vectors<T>(self.in.channels, [&](int64_t c, auto lanes) TENPLUG_INLINE_LAMBDA {
          visit(Patch{corner + c, down.end - down.begin, down.step * self.in.row_stride(),
                      across.end - across.begin, across.step * self.in.channels},
                pixel + c, lanes);
        });
      }
    }
  }

  template <class T, class Visit>
  void gather(Visit visit) const {
    parallel_for(out.count * out.height, work(),
                 [&](int64_t begin, int64_t end) { for_windows<T>(begin, end, visit); });
  }

  // Windows may overlap, so a thread takes whole images, and clears each just before adding to it.
  template <class T, class Visit>
  void scatter(T* grad_x, Visit visit) const {
    parallel_for(in.count, work(), [&](int64_t begin, int64_t end) {
      for (int64_t image = begin; image < end; ++image) {
        T* cleared = grad_x + image * in.image_stride();
        for (int64_t y = 0; y < out.height; ++y) {
          const Taps down(window, 0, y, in.height);
          const int64_t reached =
              y + 1 == out.height
                  ? in.height
                  : std::clamp<int64_t>(down.at(window.kernel[0] - 1) + 1, 0, in.height);
          T* const needed = grad_x + in.offset(image, reached, 0);
          std::fill(std::exchange(cleared, needed), needed, T(0));
          for_windows<T>(image * out.height + y, image * out.height + y + 1, visit);
        }
      }
    });
  }
};

template <class T>
void max_forward(const Pooling& pooling, Operands args) {
  pooling.gather<T>([x = args.at<T>(0), out = args.at<T>(1)](Patch patch, int64_t at, auto lanes) {
    Vector<T> best = splat(-kInfinity<T>);
    patch.for_taps([&](int64_t tap) { best = maximum(best, lanes.load(x + tap)); });
    lanes.store(out + at, best);
  });
}

template <class T>
void max_backward(const Pooling& pooling, Operands args) {
  const T *grad = args.at<T>(0), *x = args.at<T>(1);
  T* grad_x = args.at<T>(2);
  pooling.scatter(grad_x, [=](Patch patch, int64_t at, auto lanes) {
    using V = Vector<T>;
    V best = splat(-kInfinity<T>);
    patch.for_taps([&](int64_t tap) { best = maximum(best, lanes.load(x + tap)); });
    // The first tap that holds the maximum, or a NaN, takes the gradient and leaves none.
    V unclaimed = lanes.load(grad + at);
    patch.for_taps([&](int64_t tap) {
      const V value = lanes.load(x + tap);
      const auto wins = (value == best) | (value != value);
      lanes.store(grad_x + tap, lanes.load(grad_x + tap) + (wins ? unclaimed : V()));
      unclaimed = wins ? V() : unclaimed;
    });
  });
}

template <class T>
void sum_forward(const Pooling& pooling, Operands args) {
  const T scale = args.scalar(1);
  pooling.gather<T>(
      [=, x = args.at<T>(0), out = args.at<T>(2)](Patch patch, int64_t at, auto lanes) {
        Vector<T> total = {};
        patch.for_rows([&](int64_t row) {
          Vector<T> sum = {};
          patch.for_row(row, [&](int64_t tap) { sum += lanes.load(x + tap); });
          total += sum;
        });
        lanes.store(out + at, total * scale);
      });
}

template <class T>
void sum_backward(const Pooling& pooling, Operands args) {
  const T *grad = args.at<T>(0), scale = args.scalar(1);
  T* grad_x = args.at<T>(2);
  pooling.scatter(grad_x, [=](Patch patch, int64_t at, auto lanes) {
    const Vector<T> share = lanes.load(grad + at) * scale;
    patch.for_taps(
        [&](int64_t tap) { lanes.store(grad_x + tap, lanes.load(grad_x + tap) + share); });
  });
}

using Run = void (*)(const Pooling&, Operands);

Kernel kernel_of(const Layout& x, const Layout& pooled, const Window& window, Run float32,
                 Run float64) {
  const Pooling pooling = {Images(x.shape), Images(pooled.shape), window};
  const Run run = x.dtype == DType::kFloat32 ? float32 : float64;
  return {pooling.work(), [=](Operands args) { run(pooling, args); }};
}

}  // namespace

Kernel max_pool2d(const Layout& x, const Layout& pooled, const Window& window) {
  return kernel_of(x, pooled, window, max_forward<float>, max_forward<double>);
}

Kernel max_pool2d_backward(const Layout& x, const Layout& pooled, const Window& window) {
  return kernel_of(x, pooled, window, max_backward<float>, max_backward<double>);
}

Kernel sum_pool2d(const Layout& x, const Layout& pooled, const Window& window) {
  return kernel_of(x, pooled, window, sum_forward<float>, sum_forward<double>);
}

Kernel sum_pool2d_backward(const Layout& x, const Layout& pooled, const Window& window) {
  return kernel_of(x, pooled, window, sum_backward<float>, sum_backward<double>);
}

}  // namespace tenplug::cpu
