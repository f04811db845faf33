#include "ops/convolution.h"

#include <cstring>
#include <numeric>

#include "ops/map.h"
#include "runtime/pool.h"
#include "simd/gemm.h"

namespace tenplug::cpu {
namespace {

// Weights are (O, C, KH, KW). The product's columns must be contiguous: O forward, C backward.
const std::vector<int> kOutputsLast = {1, 2, 3, 0};
const std::vector<int> kInputsLast = {0, 2, 3, 1};

bool same_places(const Layout& a, const Layout& b) {
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

// Makes a channels-last copy of a batch inside a border of zeros, unless it is one already.
class Bordered {
 public:
  Bordered(const Layout& source, Pair before, Pair after)
      : inner_(source.shape),
        outer_(inner_.count, inner_.channels, before[0] + inner_.height + after[0],
               before[1] + inner_.width + after[1]),
        before_(before),
        itemsize_(source.itemsize()),
        needed_(outer_.size() != inner_.size() ||
                !same_places(source, inner_.layout(source.dtype))),
        copy_(
            Map::copy(source, {source.dtype, source.shape, outer_.layout(source.dtype).strides})) {}

  const Images& images() const { return outer_; }
  int64_t bytes() const { return needed_ ? outer_.size() * itemsize_ : 0; }

  char* fill(char* source, char* memory) const {
    if (!needed_) return source;
    if (outer_.size() != inner_.size()) clear_border(memory);
    copy_.run(source, memory + outer_.offset(0, before_[0], before_[1]) * itemsize_);
    return memory;
  }

 private:
  void clear_border(char* data) const {
    parallel_for(outer_.count, outer_.size(), [&](int64_t begin, int64_t end) {
      // The border is all that lies between the end of one inner row and the start of the next.
      int64_t from = outer_.offset(begin, 0, 0);
      const auto clear_up_to = [&](int64_t to) {
        std::memset(data + from * itemsize_, 0, (to - from) * itemsize_);
      };
      for (int64_t image = begin; image < end; ++image) {
        for (int64_t y = 0; y < inner_.height; ++y) {
          const int64_t row = outer_.offset(image, before_[0] + y, before_[1]);
          clear_up_to(row);
          from = row + inner_.row_stride();
        }
      }
      clear_up_to(outer_.offset(end, 0, 0));
    });
  }

  Images inner_, outer_;
  Pair before_;
  int itemsize_;
  bool needed_;
  Map copy_;
};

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

// Along one axis, the input pixels `first`, `first + stride`, ... are reached by the same taps, so
// their gradient is a dense convolution of the output's. Zeros are never multiplied.
struct Phase {
  int64_t first, pixels;
  int64_t first_tap, tap_step, taps = 0;
  int64_t first_source = 0, source_step;  // Where in the output's gradient the taps read.

  Phase(const Window& window, int axis, int64_t extent, int64_t first) : first(first) {
    const int64_t stride = window.stride[axis], dilation = window.dilation[axis];
    const int64_t kernel = window.kernel[axis], common = std::gcd(stride, dilation);
    const auto reach = [&](int64_t tap) { return first + window.padding[axis] - tap * dilation; };
    pixels = ceil_div(extent - first, stride);
    tap_step = stride / common;
    source_step = -dilation / common;
    first_tap = 0;
    while (first_tap < kernel && reach(first_tap) % stride != 0) ++first_tap;
    if (first_tap == kernel) return;
    taps = ceil_div(kernel - first_tap, tap_step);
    first_source = reach(first_tap) / stride;
  }
};

}  // namespace

Multiplication conv2d(const Layout& x, const Layout& weight, const Layout& out,
                      const ConvolutionOptions& options) {
  const auto& [window, groups, winograd] = options;
  const DType dtype = x.dtype;
  const Images result(out.shape);
  const int64_t inputs = weight.shape[1], outputs = weight.shape[0] / groups;
  const Bordered padded(x, window.padding, window.padding);
  // A pointwise filter is a plain matrix, which the product packs in any layout.
  const bool pointwise = window.kernel == Pair{1, 1};
  const Layout filters = pointwise ? weight : Layout::dense(dtype, weight.shape, kOutputsLast);
  const Map arrange = Map::copy(weight, filters);
  const Product p = {
      .a_rows = pixels(padded.images(), {result.height, result.width}, window.stride),
      .a_depth = patch(padded.images(), window.kernel, window.dilation, inputs),
      .b_depth = filter(filters),
      .b_columns = Axis(outputs, filters.strides[0]),
      .c_rows = pixels(result, {result.height, result.width}, {1, 1}),
      .batch = each_group(dtype, groups, {inputs, outputs * filters.strides[0], outputs, outputs}),
  };
  return {
      .product = p,
      .dtype = dtype,
      .a = {padded.bytes(), [=](char* from, char* to) { padded.fill(from, to); }},
      .b = {pointwise ? 0 : filters.bytes(), [=](char* from, char* to) { arrange.run(from, to); }},
  };
}

Kernel conv2d_backward_weight(const Layout& grad, const Layout& x, const Layout& out,
                              const ConvolutionOptions& options) {
  const auto& [window, groups, winograd] = options;
  const DType dtype = x.dtype;
  const int64_t inputs = out.shape[1], outputs = out.shape[0] / groups;
  const Pair grid = {grad.shape[2], grad.shape[3]};
  const Bordered padded(x, window.padding, window.padding), dense(grad, {}, {});
  const Layout filters = Layout::dense(dtype, out.shape, kOutputsLast);
  const Map arrange = Map::copy(filters, out);
  const Product p = {
      .a_rows = patch(padded.images(), window.kernel, window.dilation, inputs),
      .a_depth = pixels(padded.images(), grid, window.stride),
      .b_depth = pixels(dense.images(), grid, {1, 1}),
      .b_columns = Axis(outputs, 1),
      .c_rows = filter(filters),
      .batch = each_group(dtype, groups, {inputs, outputs, outputs}),
  };
  Scratch scratch(/*position=*/3);
  const auto images = scratch.add(padded.bytes()), grads = scratch.add(dense.bytes()),
             sums = scratch.add(filters.bytes());
  const auto run = [=](Operands args) {
    char* const* at = args.addresses;
    multiply(p, dtype, padded.fill(at[1], images(args)), dense.fill(at[0], grads(args)), nullptr,
             sums(args));
    arrange.run(sums(args), at[2]);
  };
  return {p.work(), run, scratch.bytes()};
}

Kernel conv2d_backward_input(const Layout& grad, const Layout& weight, const Layout& out,
                             const ConvolutionOptions& options) {
  const auto& [window, groups, winograd] = options;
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
      before[axis] =
          std::max(before[axis], -phase.first_source - (phase.taps - 1) * phase.source_step);
      after[axis] = std::max(after[axis], phase.first_source + phase.pixels - grad.shape[2 + axis]);
      phases[axis].push_back(phase);
    }
  }
  const Bordered padded(grad, before, after);
  // With one input to each group, it is the groups that vectors lie along.
  const Layout filters =
      Layout::dense(dtype, weight.shape, inputs == 1 ? kOutputsLast : kInputsLast);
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
