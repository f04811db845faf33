// Any convolution and its gradients as matrix products, whose patches are read where they lie.
#pragma once

#include "layout/window.h"
#include "ops/multiplication.h"

namespace tenplug::cpu {

// The layouts are those of `ops/convolution.h`.
Multiplication direct_conv2d(const Layout& x, const Layout& weight, const Layout& out,
                             const Window& window, int64_t groups);
Kernel direct_conv2d_backward_input(const Layout& grad, const Layout& weight, const Layout& out,
                                    const Window& window, int64_t groups);
Kernel direct_conv2d_backward_weight(const Layout& grad, const Layout& x, const Layout& out,
                                     const Window& window, int64_t groups);

}  // namespace tenplug::cpu
