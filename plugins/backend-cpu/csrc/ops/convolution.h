// Convolution and its gradients, each by the method that suits its shapes: depthwise, Winograd's,
// or direct.
#pragma once

#include "layout/window.h"
#include "ops/multiplication.h"

namespace tenplug::cpu {

struct ConvolutionOptions {
  Window window;
  int64_t groups;
  bool winograd;  // Whether that method is allowed.
};

// Inputs may have any strides, apart from the contiguous bias. Images come out channels-last and
// the weight's gradient row-major.
Multiplication conv2d(const Layout& x, const Layout& weight, const Layout& out,
                      const ConvolutionOptions& options);
Kernel conv2d_backward_input(const Layout& grad, const Layout& weight, const Layout& out,
                             const ConvolutionOptions& options);
Kernel conv2d_backward_weight(const Layout& grad, const Layout& x, const Layout& out,
                              const ConvolutionOptions& options);

}  // namespace tenplug::cpu
