// Convolution of dense channels-last images with one filter for each channel, which has a lane.
#pragma once

#include "layout/reach.h"
#include "simd/gemm.h"

namespace tenplug::cpu {

// Filters are laid out as (tap y, tap x, channel).
struct Depthwise {
  DType dtype;
  Images source, result;
  Pair kernel;
  Reach down, across;

  int64_t work() const;

  // With `Reach::backward`, this gives the gradient of the input. `bias` may be null.
  void convolve(const char* images, const char* filters, const char* bias, char* out,
                const Finished* finished) const;

  void filter_gradient(const char* images, const char* grad, char* out) const;
};

}  // namespace tenplug::cpu
