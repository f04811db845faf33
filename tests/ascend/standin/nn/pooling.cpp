// Pooling over the last two axes.
#include <algorithm>
#include <cmath>

#include "base/op.h"
#include "nn/cube.h"

namespace cann {
namespace {

// One entry stands for both axes.
Shape read_pair(Op& op, const char* name, const aclIntArray* handle, int64_t least,
                const Shape& if_empty = {}) {
  Shape values = op.integers(name, handle);
  if (values.empty()) values = if_empty;
  CHECK(values.size() == 1 || values.size() == 2, "%s needs 1 or 2 entries", name);
  CHECK(values.front() >= least && values.back() >= least, "%s is %s, but must be at least %ld",
        name, show(values).c_str(), least);
  return {values.front(), values.back()};
}

struct Window {
  int64_t plane_start;  // In the input.
  int64_t padded_size;
  Integers places;  // In the plane, and only those outside the padding.
};

class Pooling {
 public:
  Pooling(Op& op, const Tensor& x, const aclIntArray* kernelSize, const aclIntArray* stride,
          const aclIntArray* padding, bool ceiling)
      : result_shape(x.ranked(3, 4).shape),
        size_(x.shape.end() - 2, x.shape.end()),
        kernel_(read_pair(op, "kernelSize", kernelSize, 1)),
        stride_(read_pair(op, "stride", stride, 1, kernel_)),
        padding_(read_pair(op, "padding", padding, 0)) {
    for (const int axis : {0, 1}) {
      CHECK(padding_[axis] <= kernel_[axis] / 2, "padding is over half of kernelSize");
      const int64_t step = stride_[axis];
      const int64_t room =
          size_[axis] + 2 * padding_[axis] - kernel_[axis] + (ceiling ? step - 1 : 0);
      CHECK(room >= 0 && size_[axis] > 0, "the output would be empty");
      const bool last_in_padding = room / step * step >= size_[axis] + padding_[axis];
      result_shape.end()[axis - 2] = room / step + !(ceiling && last_in_padding);
    }
  }

  // In the order of the output.
  void for_each_window(const std::function<void(int64_t, const Window&)>& visit) const {
    const int64_t rows = result_shape.end()[-2], columns = result_shape.back();
    Window window;
    for (int64_t i = 0, count = product(result_shape); i < count; ++i) {
      const int64_t top = i / columns % rows * stride_[0] - padding_[0];
      const int64_t left = i % columns * stride_[1] - padding_[1];
      const int64_t bottom = std::min(top + kernel_[0], size_[0] + padding_[0]);
      const int64_t right = std::min(left + kernel_[1], size_[1] + padding_[1]);
      window.plane_start = i / (rows * columns) * plane_size();
      window.padded_size = (bottom - top) * (right - left);
      window.places.clear();
      for (int64_t row = std::max(top, 0L); row < std::min(bottom, size_[0]); ++row) {
        for (int64_t column = std::max(left, 0L); column < std::min(right, size_[1]); ++column) {
          window.places.push_back(row * size_[1] + column);
        }
      }
      visit(i, window);
    }
  }

  int64_t plane_size() const { return size_[0] * size_[1]; }

  Shape result_shape;

 private:
  Shape size_, kernel_, stride_, padding_;
};

void check_undilated(Op& op, const aclIntArray* dilation) {
  CHECK(read_pair(op, "dilation", dilation, 1) == Shape(2, 1), "dilation must be 1");
}

Format max_pool_format(const aclTensor* self) {
  return described<Tensor>("self", self).format == kND ? kND : kNCHW;
}

double divisor_of(const Window& window, bool count_padding, int64_t chosen) {
  return chosen ? chosen : count_padding ? window.padded_size : int64_t(window.places.size());
}

}  // namespace

// NaN and -inf are not supported. Here the one is passed over, and the other becomes finite.
ACLNN(MaxPool2dWithIndices, const aclTensor* self, const aclIntArray* kernelSize,
      const aclIntArray* stride, const aclIntArray* padding, const aclIntArray* dilation,
      bool ceilMode, aclTensor* out, aclTensor* indices) {
  const Format format = max_pool_format(self);
  const Tensor x = op.input("self", self, kCoreFloats, format);
  const Pooling pooling(op, x, kernelSize, stride, padding, ceilMode);
  check_undilated(op, dilation);
  const Tensor y = op.output("out", out, x.dtype, format).shaped(pooling.result_shape);
  const Tensor where = op.output("indices", indices, kIndices, format).shaped(y.shape);
  const float lowest = x.dtype == kF16 ? -65504 : -0x1.fep127f;
  return [=] {
    Floats values = load<float>(x), maxima(y.size());
    for (float& value : values) value = spoiling() && !(value > -INFINITY) ? lowest : value;
    Integers places(y.size());
    pooling.for_each_window([&](int64_t i, const Window& window) {
      const float* plane = &values[window.plane_start];
      int64_t best = window.places[0];
      for (const int64_t place : window.places) {
        if (!(plane[place] <= plane[best]) && !std::isnan(plane[best])) best = place;
      }
      maxima[i] = plane[best], places[i] = best;
    });
    store(y, maxima);
    store(where, places);
  };
}

ACLNN(MaxPool2dWithIndicesBackward, const aclTensor* gradOutput, const aclTensor* self,
      const aclTensor* indices, const aclIntArray* kernelSize, const aclIntArray* stride,
      const aclIntArray* padding, const aclIntArray* dilation, bool ceilMode,
      aclTensor* gradInput) {
  const Format format = max_pool_format(self);
  const Tensor x = op.input("self", self, kF32, format);
  const Pooling pooling(op, x, kernelSize, stride, padding, ceilMode);
  check_undilated(op, dilation);
  const Tensor dy = op.input("gradOutput", gradOutput, kF32, format).shaped(pooling.result_shape);
  const Tensor where = op.input("indices", indices, kI32, format).shaped(dy.shape);
  const Tensor dx = op.output("gradInput", gradInput, kF32, format).shaped(x.shape);
  return [=] {
    const Floats grads = load<float>(dy);
    const Integers places = load<int64_t>(where);
    const int64_t plane = pooling.plane_size(), per_plane = product(dy.shape, dy.rank() - 2);
    Floats sums(dx.size());
    for (size_t i = 0; i < grads.size(); ++i) {
      REQUIRE(places[i] >= 0 && places[i] < plane, kVectorFault,
              "the index %ld is outside a plane of %ld", places[i], plane);
      sums[i / per_plane * plane + places[i]] += grads[i];
    }
    store(dx, sums);
  };
}

ACLNN(AvgPool2d, const aclTensor* self, const aclIntArray* kernelSize, const aclIntArray* strides,
      const aclIntArray* paddings, bool ceilMode, bool countIncludePad, int64_t divisorOverride,
      int8_t cubeMathType, aclTensor* out) {
  const Format format = channels_first("self", self);
  const Tensor x = op.input("self", self, kCoreFloats, format).not_empty();
  const Pooling pooling(op, x, kernelSize, strides, paddings, ceilMode);
  const Tensor y = op.output("out", out, x.dtype, format).shaped(pooling.result_shape);
  const Cube cube(cubeMathType, x.dtype, kUseFloat16);
  CHECK(cubeMathType != kAllowLower || x.dtype != kF32, "cubeMathType 1 does not take DT_FLOAT");
  return [=] {
    const Floats values = cube.operand(x);
    Reals means(y.size());
    pooling.for_each_window([&](int64_t i, const Window& window) {
      for (const int64_t place : window.places) means[i] += values[window.plane_start + place];
      means[i] /= divisor_of(window, countIncludePad, divisorOverride);
    });
    store(y, means);
  };
}

ACLNN(AvgPool2dBackward, const aclTensor* gradOutput, const aclTensor* self,
      const aclIntArray* kernelSize, const aclIntArray* stride, const aclIntArray* padding,
      bool ceilMode, bool countIncludePad, int64_t divisorOverride, int8_t cubeMathType,
      aclTensor* gradInput) {
  const Format format = channels_first("self", self);
  const Tensor x = op.input("self", self, kCoreFloats, format).not_empty();
  const Pooling pooling(op, x, kernelSize, stride, padding, ceilMode);
  const Tensor dy =
      op.input("gradOutput", gradOutput, x.dtype, format).shaped(pooling.result_shape);
  const Tensor dx = op.output("gradInput", gradInput, x.dtype, format).shaped(x.shape);
  const Cube cube = Cube(cubeMathType, x.dtype, kUseHf32).hf32_only_for_float32();
  return [=] {
    const Floats grads = cube.operand(dy);
    Reals sums(dx.size());
    pooling.for_each_window([&](int64_t i, const Window& window) {
      const double share = grads[i] / divisor_of(window, countIncludePad, divisorOverride);
      for (const int64_t place : window.places) sums[window.plane_start + place] += share;
    });
    store(dx, sums);
  };
}

}  // namespace cann
