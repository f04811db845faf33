// How a window slides over an image.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "layout/layout.h"

namespace tenplug::cpu {

using Pair = std::array<int64_t, 2>;  // Height, then width.

struct Window {
  Pair kernel, stride, padding, dilation;
};

// A dense channels-last batch.
struct Images {
  int64_t count, channels, height, width;

  Images(int64_t count, int64_t channels, int64_t height, int64_t width)
      : count(count), channels(channels), height(height), width(width) {}
  explicit Images(const Extents& nchw) : Images(nchw[0], nchw[1], nchw[2], nchw[3]) {}

  int64_t row_stride() const { return width * channels; }
  int64_t image_stride() const { return height * row_stride(); }
  int64_t size() const { return count * image_stride(); }
  int64_t offset(int64_t image, int64_t y, int64_t x) const {
    return ((image * height + y) * width + x) * channels;
  }

  Layout layout(DType dtype) const {
    return Layout::dense(dtype, {count, channels, height, width}, {0, 2, 3, 1});
  }
};

// The taps of one window that fall inside the image, along one axis.
struct Taps {
  int64_t origin;  // Where tap 0 falls, perhaps in the padding.
  int64_t step;
  int64_t begin, end;

  Taps(const Window& window, int axis, int64_t position, int64_t extent)
      : origin(position * window.stride[axis] - window.padding[axis]),
        step(window.dilation[axis]),
        begin(0),
        end(window.kernel[axis]) {
    if (origin < 0) begin = (step - 1 - origin) / step;
    if (at(end - 1) >= extent) end = std::max<int64_t>(extent - origin + step - 1, 0) / step;
  }

  int64_t at(int64_t tap) const { return origin + tap * step; }
};

}  // namespace tenplug::cpu
