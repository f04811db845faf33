#include "ops/direct_convolution.h"

#include <cstring>

#include "layout/reach.h"
#include "ops/convolution_operands.h"
#include "simd/gemm.h"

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

}  // namespace

Multiplication direct_conv2d(const Layout& x, const Layout& weight, const Layout& out,
                             const Window& window, int64_t groups) {
  const DType dtype = x.dtype;
  const Images result(out.shape);
  const int64_t inputs = weight.shape[1], outputs = weight.shape[0] / groups;
  const Bordered padded(x, window.padding, window.padding);
  // A pointwise filter is a plain matrix, which the product packs in any layout.
  const bool pointwise = window.kernel == Pair{1, 1};
  const Layout filters = pointwise ? weight : taps_first(weight);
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
      .a = padded.arrangement(),
      .b = pointwise ? Multiplication::Arrangement() : rearranged(weight, filters),
  };
}

Kernel direct_conv2d_backward_weight(const Layout& grad, const Layout& x, const Layout& out,
                                     const Window& window, int64_t groups) {
  const DType dtype = x.dtype;
  const int64_t inputs = out.shape[1], outputs = out.shape[0] / groups;
  const Pair grid = {grad.shape[2], grad.shape[3]};
  const Bordered padded(x, window.padding, window.padding), dense(grad);
  const Layout filters = taps_first(out);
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
