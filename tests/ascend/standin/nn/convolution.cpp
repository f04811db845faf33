// Convolution over one to three axes, plain and transposed, as products with unfolded windows.
#include <algorithm>
#include <numeric>

#include "base/op.h"
#include "nn/cube.h"

namespace cann {
namespace {

constexpr int64_t kLongestAxis = 1000000, kMostGroups = 65535;

void check_range(const char* name, const Shape& values, int64_t least, int64_t most) {
  for (const int64_t value : values) {
    CHECK(value >= least && value <= most, "%s is %s, but each must be in [%ld, %ld]", name,
          show(values).c_str(), least, most);
  }
}

Shape spatial(const Shape& shape) { return {shape.begin() + 2, shape.end()}; }

// A plain convolution reads the image and gives the map. A transposed one goes the other way.
class Convolution {
 public:
  Convolution(Op& op, const Tensor& x, const Tensor& weight, const aclIntArray* stride,
              const aclIntArray* padding, const aclIntArray* dilation, bool transposed,
              const Shape& extra, int64_t groups)
      : kernel_(spatial(weight.ranked(x.rank(), x.rank()).not_empty().shape)),
        stride_(op.integers("stride", stride)),
        padding_(op.integers("padding", padding)),
        dilation_(op.integers("dilation", dilation)),
        groups_(groups),
        transposed_(transposed) {
    check_settings(x, weight, extra);
    result_shape = {x.shape[0], transposed ? weight.shape[1] * groups : weight.shape[0]};
    for (size_t axis = 0; axis < kernel_.size(); ++axis) {
      const int64_t length = x.shape[axis + 2], step = stride_[axis];
      const int64_t reach = (kernel_[axis] - 1) * dilation_[axis] + 1;
      const int64_t margin = padding_[2 * axis] + padding_[2 * axis + 1];
      CHECK(transposed || length + margin >= reach, "the padded input is smaller than the weight");
      result_shape.push_back(transposed ? (length - 1) * step + reach - margin + extra[axis]
                                        : (length + margin - reach) / step + 1);
    }
    check_range("the size of input", spatial(x.shape), 1, kLongestAxis);
    check_range("the size of the output", spatial(result_shape), 1, INT32_MAX);
    image_ = transposed ? result_shape : x.shape;
    map_ = transposed ? x.shape : result_shape;
  }

  // The output, from the input, or the gradient of the input, from that of the output.
  Floats forward(const Floats& x, const Floats& weight) const {
    return transposed_ ? to_image(x, weight) : to_map(x, weight);
  }
  Floats backward(const Floats& dy, const Floats& weight) const {
    return transposed_ ? to_map(dy, weight) : to_image(dy, weight);
  }
  Floats weight_gradient(const Floats& x, const Floats& dy) const {
    return transposed_ ? to_weight(dy, x) : to_weight(x, dy);
  }

  Shape result_shape;

 private:
  void check_settings(const Tensor& x, const Tensor& weight, const Shape& extra) {
    const size_t axes = kernel_.size();
    CHECK(stride_.size() == axes && dilation_.size() == axes,
          "stride and dilation need %zu entries", axes);
    if (padding_.size() == axes) {
      for (size_t at = 0; at < 2 * axes; at += 2) {
        padding_.insert(padding_.begin() + at, int64_t(padding_[at]));
      }
    } else {
      CHECK(padding_.size() == 2 * axes && (axes == 2 || (axes == 1 && !transposed_)),
            "padding cannot have %zu entries", padding_.size());
    }
    check_range("stride", stride_, 1, axes == 3 ? 63 : INT32_MAX);
    check_range("padding", padding_, 0, 255);
    check_range("dilation", dilation_, 1, 255);
    check_range("groups", {groups_}, 1, kMostGroups);
    check_range("the shape of input", x.shape, 0, kLongestAxis);
    check_range("the shape of weight", weight.shape, 1, kLongestAxis);
    check_range("the size of weight", kernel_, 1, transposed_ ? 255 : axes == 3 ? 511 : INT32_MAX);
    const int64_t channels = transposed_ ? weight.shape[0] : weight.shape[1] * groups_;
    CHECK(x.shape[1] == channels && weight.shape[0] % groups_ == 0,
          "input %s does not suit weight %s in %ld groups", show(x.shape).c_str(),
          show(weight.shape).c_str(), groups_);
    if (!transposed_) return;
    CHECK(extra.size() == axes, "outputPadding needs %zu entries", axes);
    for (size_t axis = 0; axis < axes; ++axis) {
      check_range("outputPadding", {extra[axis]}, 0, std::max(stride_[axis], dilation_[axis]) - 1);
    }
  }

  // The sizes of the matrices of one group of one sample, and how windows are unfolded.
  struct Layout {
    int64_t filters, depth, places, image_size;
    Integers sources;  // For each (depth, place), an offset in the group's image, or -1 in padding.
  };

  Layout layout() const {
    const int64_t channels = image_[1] / groups_, taps = product(kernel_);
    const int64_t places = product(map_, 2), plane = product(image_, 2);
    Integers sources(channels * taps * places);
    for (int64_t i = 0; i < taps * places; ++i) {
      int64_t tap = i / places, place = i % places, offset = 0, step = 1;
      for (int axis = kernel_.size() - 1; axis >= 0 && offset >= 0; --axis) {
        const int64_t at = place % map_[axis + 2] * stride_[axis] - padding_[2 * axis] +
                           tap % kernel_[axis] * dilation_[axis];
        offset = at < 0 || at >= image_[axis + 2] ? -1 : offset + at * step;
        tap /= kernel_[axis], place /= map_[axis + 2], step *= image_[axis + 2];
      }
      for (int64_t channel = 0; channel < channels; ++channel) {
        sources[channel * taps * places + i] = offset < 0 ? -1 : channel * plane + offset;
      }
    }
    return {map_[1] / groups_, channels * taps, places, channels * plane, std::move(sources)};
  }

  static void unfold(const float* image, const Integers& sources, Floats& windows) {
    for (size_t i = 0; i < sources.size(); ++i) windows[i] = sources[i] < 0 ? 0 : image[sources[i]];
  }

  Floats to_map(const Floats& image, const Floats& weight) const {
    const auto [filters, depth, places, image_size, sources] = layout();
    Floats map(product(map_)), windows(sources.size());
    for (int64_t part = 0; part < image_[0] * groups_; ++part) {
      unfold(&image[part * image_size], sources, windows);
      multiply_add(&weight[part % groups_ * filters * depth], windows.data(),
                   &map[part * filters * places], filters, depth, places);
    }
    return map;
  }

  Floats to_image(const Floats& map, const Floats& weight) const {
    const auto [filters, depth, places, image_size, sources] = layout();
    Floats image(product(image_)), windows(sources.size()), turned(weight.size());
    for (size_t start = 0; start < weight.size(); start += filters * depth) {
      transpose(&weight[start], &turned[start], filters, depth);
    }
    for (int64_t part = 0; part < image_[0] * groups_; ++part) {
      std::fill(windows.begin(), windows.end(), 0);
      multiply_add(&turned[part % groups_ * filters * depth], &map[part * filters * places],
                   windows.data(), depth, filters, places);
      for (size_t i = 0; i < sources.size(); ++i) {
        if (sources[i] >= 0) image[part * image_size + sources[i]] += windows[i];
      }
    }
    return image;
  }

  Floats to_weight(const Floats& image, const Floats& map) const {
    const auto [filters, depth, places, image_size, sources] = layout();
    Floats weight(groups_ * filters * depth), windows(sources.size()), turned(sources.size());
    for (int64_t part = 0; part < image_[0] * groups_; ++part) {
      unfold(&image[part * image_size], sources, windows);
      transpose(windows.data(), turned.data(), depth, places);
      multiply_add(&map[part * filters * places], turned.data(),
                   &weight[part % groups_ * filters * depth], filters, places, depth);
    }
    return weight;
  }

  Shape kernel_, stride_, padding_, dilation_, image_, map_;
  int64_t groups_;
  bool transposed_;
};

}  // namespace

ACLNN(Convolution, const aclTensor* input, const aclTensor* weight, const aclTensor* bias,
      const aclIntArray* stride, const aclIntArray* padding, const aclIntArray* dilation,
      bool transposed, const aclIntArray* outputPadding, int64_t groups, aclTensor* output,
      int8_t cubeMathType) {
  const Format format = channels_first("input", input);
  const Tensor x = op.input("input", input, kCoreFloats, format).ranked(3, 5);
  const Tensor w = op.input("weight", weight, kCoreFloats, format);
  const DType dtype = promote(x.dtype, w.dtype);
  const Cube cube(cubeMathType, dtype, kUseHf32);
  // The op's page says so of A2 and A3, but its source accepts the call.
  if (dtype == kF32 && cubeMathType == kKeepDtype && !number_option("FLOAT32_CONVOLUTION", 1)) {
    throw Refusal{kNnInvalidParam, "cubeMathType 0 does not take DT_FLOAT", false};
  }
  const Convolution convolution(op, x, w, stride, padding, dilation, transposed,
                                op.integers("outputPadding", outputPadding), groups);
  const Tensor y = op.output("output", output, dtype, format).shaped(convolution.result_shape);
  const Tensor b = op.optional_input("bias", bias, dtype).shaped({y.shape[1]});
  return [=] {
    Floats values = convolution.forward(cube.operand(x), cube.operand(w));
    if (b) {
      const Floats terms = load<float>(b);
      const size_t plane = product(y.shape, 2);
      for (size_t row = 0; row < values.size() / plane; ++row) {
        const float term = terms[row % terms.size()];
        for (size_t i = 0; i < plane; ++i) values[row * plane + i] += term;
      }
    }
    store(y, values);
  };
}

ACLNN(ConvolutionBackward, const aclTensor* gradOutput, const aclTensor* input,
      const aclTensor* weight, const aclIntArray* biasSizes, const aclIntArray* stride,
      const aclIntArray* padding, const aclIntArray* dilation, bool transposed,
      const aclIntArray* outputPadding, int groups, const aclBoolArray* outputMask,
      int8_t cubeMathType, aclTensor* gradInput, aclTensor* gradWeight, aclTensor* gradBias) {
  const Format format = channels_first("input", input);
  const Tensor x = op.input("input", input, kCoreFloats, format).ranked(3, 5);
  const Tensor w = op.input("weight", weight, kCoreFloats, format);
  const Tensor dy = op.input("gradOutput", gradOutput, kCoreFloats, format);
  const Cube cube(cubeMathType, promote(dy.dtype, promote(x.dtype, w.dtype)), kUseHf32);
  const Shape extra = op.integers("outputPadding", outputPadding);
  const Convolution convolution(op, x, w, stride, padding, dilation, transposed, extra, groups);
  dy.shaped(convolution.result_shape);
  if (!transposed) check_range("outputPadding", extra, 0, 0);
  check_range("the size of weight", spatial(w.shape), 1, 255);
  CHECK(x.rank() != 3 || op.integers("padding", padding).size() == 1, "padding needs 1 entry");
  const Shape wanted = op.output_mask(outputMask), channels = {dy.shape[1]};
  CHECK(!biasSizes || !wanted[2] || op.integers("biasSizes", biasSizes) == channels,
        "biasSizes must be %s", show(channels).c_str());
  Tensor dx, dw, db;
  if (wanted[0]) dx = op.output("gradInput", gradInput, kCoreFloats, format).like(x).contiguous();
  if (wanted[1]) dw = op.output("gradWeight", gradWeight, kCoreFloats, format).like(w).contiguous();
  if (wanted[2]) db = op.output("gradBias", gradBias, dy.dtype).shaped(channels).contiguous();
  return [=] {
    const Floats grads = cube.operand(dy);
    if (dx) store(dx, convolution.backward(grads, cube.operand(w)));
    if (dw) store(dw, convolution.weight_gradient(cube.operand(x), grads));
    if (!db) return;
    const Floats by_channel = load<float>(dy.swapped(0, 1));
    Reals sums(db.size());
    const size_t length = by_channel.size() / sums.size();
    for (size_t channel = 0; channel < sums.size(); ++channel) {
      const float* first = by_channel.data() + channel * length;
      sums[channel] = std::accumulate(first, first + length, 0.0);
    }
    store(db, sums);
  };
}

}  // namespace cann
