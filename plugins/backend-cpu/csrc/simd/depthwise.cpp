#include "simd/depthwise.h"

#include <array>

#include "runtime/memory.h"
#include "runtime/pool.h"
#include "simd/prefetch.h"

namespace tenplug::cpu {
namespace {

using Run = Reach::Run;

// So many sums of so many vectors hide the latency of a multiply-add, and use whole cache lines.
constexpr int kSums = 4, kVectors = 2;
// The results that a thread takes at a time, unless their row is shorter.
constexpr int64_t kSegment = 256;
// Several pixels of so many cache lines are read side by side, which the processor's prefetcher
// cannot follow. Beyond a core's own caches, that takes up to three times as long on Zen 3.
constexpr int64_t kPrefetchedLines = 4, kPrefetchedElements = 1 << 18, kPixelsAhead = 10;
// The pixels that the filters' gradient sums in registers. They stay in cache for all taps.
constexpr int64_t kPatchHeight = 2, kPatchWidth = 16;
// That gradient is cut into at most this many parts, by shape alone, for threads to share.
constexpr int64_t kMostParts = 32;

// For each channel, c[i] = start[i] + the sum over two loops of a[i] * b. The convolution has
// pixels for `i` and loops over taps. The gradient of the filters has it the other way round.
template <class T>
struct Sums {
  struct Loop {
    int64_t count, a_step, b_step;
  };

  const T *a, *b, *start;  // Without a start, it is zero.
  T* c;
  int64_t a_step, start_step, c_step;
  Loop outer, inner;
  int64_t channels;
  bool prefetches = false;  // Whether to ask for later elements of `c`, and of the last row of `a`.
};

template <int Count, int Vectors, class T>
TENPLUG_INLINE void add_channels(const Sums<T>& s, int64_t first, auto lanes) {
  Vector<T> sums[Count][Vectors];
  const auto each = [&](auto body) TENPLUG_INLINE_LAMBDA {
    unroll<Count * Vectors>([&](int k) TENPLUG_INLINE_LAMBDA { body(k / Vectors, k % Vectors); });
  };
  each([&](int i, int j) TENPLUG_INLINE_LAMBDA {
    sums[i][j] =
        s.start ? lanes.load(s.start + first + i * s.start_step + j * kLanes<T>) : Vector<T>();
  });
  if (s.prefetches) {
    const T* const newest = s.a + first + (s.outer.count - 1) * s.outer.a_step;
    each([&](int i, int j) TENPLUG_INLINE_LAMBDA {
      if (j * kLanes<T> % kLineElements<T>) return;
      prefetch(newest + i * s.a_step + j * kLanes<T>, kPixelsAhead * s.a_step * sizeof(T));
      prefetch(s.c + first + i * s.c_step + j * kLanes<T>, kPixelsAhead * s.c_step * sizeof(T));
    });
  }
  for (int64_t y = 0; y < s.outer.count; ++y) {
    const T *a = s.a + first + y * s.outer.a_step, *b = s.b + first + y * s.outer.b_step;
    for (int64_t x = s.inner.count; x > 0; --x, a += s.inner.a_step, b += s.inner.b_step) {
      each([&](int i, int j) TENPLUG_INLINE_LAMBDA {
        sums[i][j] += lanes.load(a + i * s.a_step + j * kLanes<T>) * lanes.load(b + j * kLanes<T>);
      });
    }
  }
  each([&](int i, int j) TENPLUG_INLINE_LAMBDA {
    lanes.store(s.c + first + i * s.c_step + j * kLanes<T>, sums[i][j]);
  });
}

template <int Count, class T>
void add_some(const Sums<T>& given) {
  const Sums<T> s = given;  // A copy that no store can alias.
  int64_t first = 0;
  for (; first + kVectors * kLanes<T> <= s.channels; first += kVectors * kLanes<T>) {
    add_channels<Count, kVectors>(s, first, kAllLanes);
  }
  for (; first < s.channels; first += kLanes<T>) {
    const int count = std::min<int64_t>(kLanes<T>, s.channels - first);
    add_channels<Count, 1>(s, first, SomeLanes{count});
  }
}

template <class T>
void add(Sums<T> s, int64_t count) {
  static constexpr std::array kKernels = {add_some<1, T>, add_some<2, T>, add_some<3, T>,
                                          add_some<kSums, T>};
  for (; count > 0; count -= kSums) {
    kKernels[std::min<int64_t>(count, kSums) - 1](s);
    s.a += kSums * s.a_step, s.start += kSums * s.start_step, s.c += kSums * s.c_step;
  }
}

// The results, cut into rectangles that are numbered row by row through the batch.
class Patches {
 public:
  Patches(const Depthwise& d, int64_t height, int64_t width)
      : d_(d),
        height_(height),
        width_(width),
        down_(ceil_div(d.result.height, height)),
        across_(ceil_div(d.result.width, width)) {}

  int64_t count() const { return d_.result.count * down_ * across_; }

  // Calls `visit(y, x, source, tap, result)` for each part of a patch in which the taps are the
  // same, with the offsets of its first term. Returns the patch's own offset and its width.
  template <class Visit>
  Pair for_runs(int64_t patch, Visit visit) const {
    const int64_t row = patch / across_, image = row / down_;
    const int64_t top = row % down_ * height_, left = patch % across_ * width_;
    d_.down.within(top, top + height_, [&](const Run& y) {
      d_.across.within(left, left + width_, [&](const Run& x) {
        visit(y, x, d_.source.offset(image, y.source, x.source),
              (y.tap * d_.kernel[1] + x.tap) * d_.source.channels,
              d_.result.offset(image, y.pixel, x.pixel));
      });
    });
    return {d_.result.offset(image, top, left), std::min(width_, d_.result.width - left)};
  }

 private:
  const Depthwise& d_;
  const int64_t height_, width_, down_, across_;
};

template <class T>
void convolve(const Depthwise& d, const T* images, const T* filters, const T* bias, T* out,
              const Finished* finished) {
  const int64_t channels = d.source.channels, filter_row = d.kernel[1] * channels;
  const bool prefetches = d.across.stride == 1 && channels >= kPrefetchedLines * kLineElements<T> &&
                          d.result.size() >= kPrefetchedElements;
  const auto compute = [&](const Run& y, const Run& x, int64_t source, int64_t tap,
                           int64_t result) {
    add<T>({.a = images + source,
            .b = filters + tap,
            .start = bias,
            .c = out + result,
            .a_step = d.across.stride * channels,
            .start_step = 0,
            .c_step = d.across.pixel_step * channels,
            .outer = {y.taps, d.down.source_step * d.source.row_stride(),
                      d.down.tap_step * filter_row},
            .inner = {x.taps, d.across.source_step * channels, d.across.tap_step * channels},
            .channels = channels,
            .prefetches = prefetches},
           x.count);
  };
  const Patches segments(d, 1, kSegment);
  parallel_for(segments.count(), d.work(), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto [offset, width] = segments.for_runs(i, compute);
      if (finished) finished->run(reinterpret_cast<const char*>(out + offset), width, channels);
    }
  });
}

template <class T>
void filter_gradient(const Depthwise& d, const T* images, const T* grad, T* out) {
  const int64_t channels = d.source.channels, filter_row = d.kernel[1] * channels;
  const int64_t size = d.kernel[0] * filter_row, source_row = d.source.row_stride();
  const Patches patches(d, kPatchHeight, kPatchWidth);
  const int64_t parts = std::min({patches.count(), ceil_div(d.work(), kWorkPerThread), kMostParts});
  const Temporary<T> totals(parts * size);

  // Sums pass through three levels, so that none is long enough to stall.
  constexpr int64_t kPatchesPerSum = 32;
  const auto add_to = [size](T* total, const T* terms) {
    for_vectors<T>(size, [&](int64_t i, auto lanes) {
      lanes.store(total + i, lanes.load(total + i) + lanes.load(terms + i));
    });
  };
  parallel(parts, threads_for(d.work()), [&](Tasks& tasks) {
    const Temporary<T> sums(size);
    const auto compute = [&](const Run& y, const Run& x, int64_t source, int64_t tap,
                             int64_t result) {
      for (int64_t k = 0; k < y.taps; ++k) {
        T* const row = sums.data() + tap + k * filter_row;
        add<T>({.a = images + source + k * d.down.source_step * source_row,
                .b = grad + result,
                .start = row,
                .c = row,
                .a_step = d.across.source_step * channels,
                .start_step = channels,
                .c_step = channels,
                .outer = {y.count, d.down.stride * source_row, d.result.row_stride()},
                .inner = {x.count, d.across.stride * channels, channels},
                .channels = channels},
               x.taps);
      }
    };
    for (int64_t part; tasks.next(part);) {
      T* const total = totals.data() + part * size;
      std::fill_n(total, size, T(0));
      const int64_t end = patches.count() * (part + 1) / parts;
      for (int64_t i = patches.count() * part / parts; i < end;) {
        std::fill_n(sums.data(), size, T(0));
        for (const int64_t stop = std::min(i + kPatchesPerSum, end); i < stop; ++i) {
          patches.for_runs(i, compute);
        }
        add_to(total, sums.data());
      }
    }
  });
  std::fill_n(out, size, T(0));
  for (int64_t part = 0; part < parts; ++part) add_to(out, totals.data() + part * size);
}

}  // namespace

int64_t Depthwise::work() const {
  const int64_t terms = std::min(source.size(), result.size()) * kernel[0] * kernel[1];
  return source.size() + result.size() + terms / kMultiplyAddsPerWork;
}

void Depthwise::convolve(const char* images, const char* filters, const char* bias, char* out,
                         const Finished* finished) const {
  with_float(dtype, [&]<class T>(T) {
    cpu::convolve(*this, reinterpret_cast<const T*>(images), reinterpret_cast<const T*>(filters),
                  reinterpret_cast<const T*>(bias), reinterpret_cast<T*>(out), finished);
  });
}

void Depthwise::filter_gradient(const char* images, const char* grad, char* out) const {
  with_float(dtype, [&]<class T>(T) {
    cpu::filter_gradient(*this, reinterpret_cast<const T*>(images),
                         reinterpret_cast<const T*>(grad), reinterpret_cast<T*>(out));
  });
}

}  // namespace tenplug::cpu
