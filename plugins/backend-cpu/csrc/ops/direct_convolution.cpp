#include "ops/direct_convolution.h"

#include <cstring>

#include "layout/reach.h"
#include "ops/convolution_operands.h"
#include "runtime/memory.h"
#include "runtime/pool.h"
#include "simd/panels.h"

namespace tenplug::cpu {
namespace {

// The pixels of `images` at which a `grid` of windows starts, `stride` apart.
Axis pixels(const Images& images, Pair grid, Pair stride) {
  return Axis::nested({images.count, images.image_stride()},
                      {grid[0], stride[0] * images.row_stride()},
                      {grid[1], stride[1] * images.channels});
}

// The elements of one window, `channels` at each tap.
Axis patch(const Images& images, Pair taps, Pair step, int64_t channels) {
  return Axis::nested({taps[0], step[0] * images.row_stride()},
                      {taps[1], step[1] * images.channels}, {channels, 1});
}

// The elements of one filter, in the order of `patch`.
Axis filter(const Layout& weight) {
  const auto step = [&](int axis) { return Axis::Step{weight.shape[axis], weight.strides[axis]}; };
  return Axis::nested(step(2), step(3), step(1));
}

// Repeats a product for each group, moving its operands by these numbers of elements.
Nest each_group(DType dtype, int64_t groups, const Extents& steps) {
  std::vector<Layout> operands;
  for (const int64_t step : steps) operands.push_back({dtype, {groups}, {step}});
  return Nest({groups}, operands);
}

// `p` with its patches in `padded` and its rows in `result`.
Product between(Product p, const Images& padded, const Images& result, const Window& window) {
  const Pair grid = {result.height, result.width};
  const int64_t inputs = p.b_depth.size() / (window.kernel[0] * window.kernel[1]);
  p.a_rows = pixels(padded, grid, window.stride);
  p.a_depth = patch(padded, window.kernel, window.dilation, inputs);
  p.c_rows = pixels(result, grid, {1, 1});
  return p;
}

// The results, cut into a few rows or a few images at a time. The pixels that such a band reads
// are padded and laid out in a core's cache, where every group then finds them.
class Bands {
 public:
  Bands(const Layout& x, const Images& result, const Window& window, int64_t work)
      : x_(x), result_(result), window_(window) {
    const int64_t pixel_bytes = x.shape[1] * x.itemsize() * window.stride[0] * window.stride[1];
    const int64_t pixels =
        std::min(result.size() / result.channels / kEnoughBands, kGoodBytes / pixel_bytes);
    const int64_t rows = std::max(ceil_div(std::max(pixels, kFewestPixels), result.width),
                                  ceil_div(kLeastWork * result.count * result.height, work));
    rows_ = std::min(ceil_div(rows, kRowsUnit) * kRowsUnit, result.height);
    images_ = std::max<int64_t>(rows / result.height, 1);
  }

  bool suit(const Layout& weight) const {
    const int64_t rows = rows_ * window_.stride[0] + span();
    const int64_t bytes = images_ * rows * x_.shape[1] * x_.shape[3] * x_.itemsize();
    // The last condition leaves no band wholly in the padding.
    return count() >= kFewestBands && bytes <= kCachedBytes && weight.bytes() <= kCachedBytes &&
           window_.padding[0] < span();
  }

  void multiply(const Product& whole, DType dtype, const char* x, const char* filters,
                const char* bias, char* out, const Finished* finished) const {
    parallel(count(), threads_for(whole.work()), [&](Tasks& tasks) {
      for (int64_t i; tasks.next(i);) {
        const int64_t image = i / down() * images_, top = i % down() * rows_;
        const Images band(std::min(images_, result_.count - image), result_.channels,
                          std::min(rows_, result_.height - top), result_.width);
        const auto [padded, offset] = source(band, image, top);
        const ScopedMemory memory(padded.bytes());
        const char* const patches = padded.fill(const_cast<char*>(x) + offset, memory.bytes());
        char* const results = out + result_.offset(image, top, 0) * x_.itemsize();
        cpu::multiply(between(whole, padded.images(), band, window_), dtype, patches, filters, bias,
                      results);
        if (finished) finished->run(results, band.size() / band.channels, band.channels);
      }
    });
  }

 private:
  // Measured with AVX2 on Zen 3. So large a band repays setting it up and reading the filters.
  static constexpr int64_t kFewestPixels = 96, kLeastWork = 32 * kWorkPerThread;
  static constexpr int64_t kRowsUnit = 3;  // At any even width, these are whole tiles of a product.
  static constexpr int64_t kFewestBands = 16, kEnoughBands = 64;
  static constexpr int64_t kGoodBytes = 80 << 10,
                           kCachedBytes = 512 << 10;  // Of what a band reads.

  int64_t down() const { return ceil_div(result_.height, rows_); }
  int64_t count() const { return ceil_div(result_.count, images_) * down(); }
  int64_t span() const { return window_.dilation[0] * (window_.kernel[0] - 1) + 1; }

  // What a band reads, and how many bytes into the images that starts.
  std::pair<Bordered, int64_t> source(const Images& band, int64_t image, int64_t top) const {
    const int64_t begin = top * window_.stride[0] - window_.padding[0];
    const int64_t end = begin + (band.height - 1) * window_.stride[0] + span();
    const int64_t first = std::max<int64_t>(begin, 0), last = std::min(end, x_.shape[2]);
    Layout inside = x_;
    inside.shape[0] = band.count, inside.shape[2] = last - first;
    return {Bordered(inside, {first - begin, window_.padding[1]}, {end - last, window_.padding[1]}),
            (image * x_.strides[0] + first * x_.strides[2]) * x_.itemsize()};
  }

  Layout x_;
  Images result_;
  Window window_;
  int64_t images_, rows_;  // Of one band.
};

}  // namespace

Multiplication direct_conv2d(const Layout& x, const Layout& weight, const Layout& out,
                             const Window& window, int64_t groups) {
  const Images result(out.shape);
  const int64_t inputs = weight.shape[1], outputs = weight.shape[0] / groups;
  const Bordered padded(x, window.padding, window.padding);
  const auto with_filters = [&](const Layout& filters) {
    Product p;
    p.b_depth = filter(filters);
    p.b_columns = Axis(outputs, filters.strides[0]);
    p.batch = each_group(x.dtype, groups, {inputs, outputs * filters.strides[0], outputs, outputs});
    return between(p, padded.images(), result, window);
  };
  Multiplication m = {.product = with_filters(weight), .dtype = x.dtype};
  const Bands bands(x, result, window, m.product.work());
  const bool in_bands = (padded.bytes() || groups > 1) && bands.suit(weight);
  // One product packs a plain matrix well by itself, as it goes.
  if (in_bands || !m.product.b_depth.regular()) {
    if (gains_from_panels(m.product, x.dtype)) {
      m = m.in_panels();
    } else {
      m.product = with_filters(taps_first(weight));
      m.b = rearranged(weight, taps_first(weight));
    }
  }
  if (in_bands) {
    m.algorithm.run = std::bind_front(&Bands::multiply, bands);
  } else {
    m.a = padded.arrangement();
  }
  return m;
}

Kernel direct_conv2d_backward_weight(const Layout& grad, const Layout& x, const Layout& out,
                                     const Window& window, int64_t groups) {
  const DType dtype = x.dtype;
  const int64_t inputs = out.shape[1], outputs = out.shape[0] / groups;
  const Pair grid = {grad.shape[2], grad.shape[3]};
  const Bordered padded(x, window.padding, window.padding), dense(grad);
  const Layout filters = outputs_last(out);
  const Product p = {
      .a_rows = patch(padded.images(), window.kernel, window.dilation, inputs),
      .a_depth = pixels(padded.images(), grid, window.stride),
      .b_depth = pixels(dense.images(), grid, {1, 1}),
      .b_columns = Axis(outputs, 1),
      .c_rows = filter(filters),
      .batch = each_group(dtype, groups, {inputs, outputs, outputs}),
  };
  return weight_gradient(dense, padded, out, p.work(), [=](char* x, char* grad, char* sums) {
    multiply(p, dtype, x, grad, nullptr, sums);
  });
}

Kernel direct_conv2d_backward_input(const Layout& grad, const Layout& weight, const Layout& out,
                                    const Window& window, int64_t groups) {
  const DType dtype = grad.dtype;
  const Images result(out.shape);
  const int64_t inputs = weight.shape[1], outputs = weight.shape[0] / groups;

  std::vector<Phase> phases[2];
  Pair before = {}, after = {};
  bool some_unreached = false;
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t extent = out.shape[2 + axis];
    for (int64_t first = 0; first < std::min(window.stride[axis], extent); ++first) {
      const Phase phase(window, axis, extent, first);
      some_unreached |= phase.taps == 0;
      if (phase.taps == 0) continue;
      before[axis] = std::max(before[axis], -phase.last_source());
      after[axis] = std::max(after[axis], phase.first_source + phase.pixels - grad.shape[2 + axis]);
      phases[axis].push_back(phase);
    }
  }
  const Bordered padded(grad, before, after);
  // The product's columns must be contiguous.
  const Layout filters = Layout::dense(dtype, weight.shape, {2, 3, 0, 1});
  const Map arrange = Map::copy(weight, filters);

  struct Piece {
    Product product;
    int64_t a, b, c;  // Offsets in bytes.
  };
  std::vector<Piece> pieces;
  int64_t work = result.size();
  for (const Phase& y : phases[0]) {
    for (const Phase& x : phases[1]) {
      const Extents& step = filters.strides;
      const Product p = {
          .a_rows = pixels(padded.images(), {y.pixels, x.pixels}, {1, 1}),
          .a_depth =
              patch(padded.images(), {y.taps, x.taps}, {y.source_step, x.source_step}, outputs),
          .b_depth = Axis::nested({y.taps, y.tap_step * step[2]}, {x.taps, x.tap_step * step[3]},
                                  {outputs, step[0]}),
          .b_columns = Axis(inputs, 1),
          .c_rows = pixels(result, {y.pixels, x.pixels}, window.stride),
          .batch = each_group(dtype, groups, {outputs, outputs * step[0], inputs}),
      };
      const int64_t a =
          padded.images().offset(0, before[0] + y.first_source, before[1] + x.first_source);
      const int64_t b = y.first_tap * step[2] + x.first_tap * step[3];
      const int64_t c = result.offset(0, y.first, x.first), itemsize = size_of(dtype);
      pieces.push_back({p, a * itemsize, b * itemsize, c * itemsize});
      work += p.work();
    }
  }
  Scratch scratch(/*position=*/3);
  const auto grads = scratch.add(padded.bytes()), arranged = scratch.add(filters.bytes());
  const auto run = [=, out_bytes = out.bytes()](Operands args) {
    char* const* at = args.addresses;
    const char* source = padded.fill(at[0], grads(args));
    arrange.run(at[1], arranged(args));
    if (some_unreached) std::memset(at[2], 0, out_bytes);
    for (const auto& [product, a, b, c] : pieces) {
      multiply(product, dtype, source + a, arranged(args) + b, nullptr, at[2] + c);
    }
  };
  return {work, run, scratch.bytes()};
}

}  // namespace tenplug::cpu
