#include "ops/convolution.h"

#include "ops/convolution_operands.h"
#include "ops/direct_convolution.h"
#include "runtime/memory.h"
#include "simd/depthwise.h"
#include "simd/winograd.h"

namespace tenplug::cpu {
namespace {

constexpr Multiplication::Positions kWithoutBias = {0, 1, -1, 2};

const float* floats(const char* bytes) { return reinterpret_cast<const float*>(bytes); }
float* floats(char* bytes) { return reinterpret_cast<float*>(bytes); }

bool is_depthwise(const Layout& weight, int64_t groups) {
  return groups > 1 && weight.shape[0] == groups && weight.shape[1] == 1;
}

// `in` and `out` are the images of the forward op.
Depthwise depthwise(const Layout& in, const Layout& out, const Window& window, bool backward) {
  const auto reach = [&](int axis) {
    return (backward ? Reach::backward : Reach::forward)(window, axis, in.shape[2 + axis],
                                                         out.shape[2 + axis]);
  };
  const Images source((backward ? out : in).shape), result((backward ? in : out).shape);
  return {in.dtype, source, result, window.kernel, reach(0), reach(1)};
}

Multiplication by_depthwise(const Depthwise& method, const Layout& source, const Layout& weight) {
  const int64_t taps = method.kernel[0] * method.kernel[1];
  const Images& result = method.result;
  const auto run = [method](const Product&, DType, auto... operands) {
    method.convolve(operands...);
  };
  return {
      // Only its size matters: one matrix-vector product for each channel.
      .product = {Axis(result.size(), 1), Axis(taps, 1), Axis(taps, 1), {}, {}},
      .dtype = method.dtype,
      .a = Bordered(source).arrangement(),
      .b = rearranged(weight, taps_first(weight)),
      .algorithm = {"depthwise", run},
  };
}

std::optional<winograd::Geometry> winograd_geometry(const Layout& source, const Layout& result,
                                                    Pair padding,
                                                    const ConvolutionOptions& options) {
  const auto& [window, groups, allowed] = options;
  const winograd::Geometry geometry = {Images(source.shape), Images(result.shape), padding};
  const bool applies = source.dtype == DType::kFloat32 && groups == 1 &&
                       window.kernel == Pair{3, 3} && window.stride == Pair{1, 1} &&
                       window.dilation == Pair{1, 1};
  if (!allowed || !applies || !winograd::pays(geometry)) return std::nullopt;
  return geometry;
}

// The filters are those of the layout `filters` that starts `first` elements into the weight.
Multiplication by_winograd(const winograd::Geometry& geometry, const Layout& source,
                           const Layout& filters, int64_t first) {
  const auto step = [&](int axis) {
    return Axis::Step{filters.shape[axis], filters.strides[axis]};
  };
  const Axis depth = Axis::nested(step(1), step(2), step(3));
  const Images& result = geometry.out;
  const auto run = [=](const Product& product, DType, const char* a, const char* b,
                       const char* bias, char* c, const Finished* finished) {
    winograd::convolve(geometry, product, floats(a), floats(b) + first, floats(bias), floats(c),
                       finished);
  };
  return {
      // A and C only have their sizes.
      .product = {Axis(result.size() / result.channels, 1),
                  depth,
                  depth,
                  Axis(result.channels, filters.strides[0]),
                  {}},
      .dtype = DType::kFloat32,
      .a = Bordered(source).arrangement(),
      .algorithm = {"winograd", run},
  };
}

}  // namespace

Multiplication conv2d(const Layout& x, const Layout& weight, const Layout& out,
                      const ConvolutionOptions& options) {
  const Window& window = options.window;
  if (is_depthwise(weight, options.groups)) {
    return by_depthwise(depthwise(x, out, window, /*backward=*/false), x, weight);
  }
  if (const auto geometry = winograd_geometry(x, out, window.padding, options)) {
    return by_winograd(*geometry, x, weight, 0);
  }
  return direct_conv2d(x, weight, out, window, options.groups);
}

Kernel conv2d_backward_input(const Layout& grad, const Layout& weight, const Layout& out,
                             const ConvolutionOptions& options) {
  const Window& window = options.window;
  if (is_depthwise(weight, options.groups)) {
    return by_depthwise(depthwise(out, grad, window, /*backward=*/true), grad, weight)
        .kernel(kWithoutBias, std::nullopt);
  }
  // At stride 1 it is a convolution, with the filters transposed and turned by half a turn.
  const Pair padding = {2 - window.padding[0], 2 - window.padding[1]};
  if (const auto geometry = winograd_geometry(grad, out, padding, options)) {
    const auto& [dtype, size, step] = weight;
    const Layout turned = {dtype, {size[1], size[0], 3, 3}, {step[1], step[0], -step[2], -step[3]}};
    return by_winograd(*geometry, grad, turned, 2 * (step[2] + step[3]))
        .kernel(kWithoutBias, std::nullopt);
  }
  return direct_conv2d_backward_input(grad, weight, out, window, options.groups);
}

Kernel conv2d_backward_weight(const Layout& grad, const Layout& x, const Layout& out,
                              const ConvolutionOptions& options) {
  const Window& window = options.window;
  if (is_depthwise(out, options.groups)) {
    const Depthwise method = depthwise(x, grad, window, /*backward=*/false);
    const auto sum = [method](auto... operands) { method.filter_gradient(operands...); };
    return weight_gradient(Bordered(grad), Bordered(x), out, method.work(), sum);
  }
  const auto geometry = winograd_geometry(x, grad, window.padding, options);
  if (!geometry) return direct_conv2d_backward_weight(grad, x, out, window, options.groups);

  const DType dtype = out.dtype;
  const Kernel direct =
      direct_conv2d_backward_weight(geometry->out.layout(dtype), geometry->in.layout(dtype),
                                    outputs_last(out), window, /*groups=*/1);
  const auto sum = [direct, geometry = *geometry](char* x, char* grad, char* sums) {
    if (winograd::filter_gradient(geometry, floats(x), floats(grad), floats(sums))) return;
    const ScopedMemory scratch(direct.scratch);
    char* const operands[] = {grad, x, sums, scratch.bytes()};
    direct.run({operands});
  };
  return weight_gradient(Bordered(grad), Bordered(x), out, direct.work, sum);
}

}  // namespace tenplug::cpu
