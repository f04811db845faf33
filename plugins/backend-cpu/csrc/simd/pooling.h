// Pooling of dense channels-last images, with vectors along the channels.
#pragma once

#include "layout/window.h"
#include "runtime/kernel.h"

namespace tenplug::cpu {

// In the backward ops too, `x` is the image that was pooled and `pooled` the result.
Kernel max_pool2d(const Layout& x, const Layout& pooled, const Window& window);
Kernel max_pool2d_backward(const Layout& x, const Layout& pooled, const Window& window);
Kernel sum_pool2d(const Layout& x, const Layout& pooled, const Window& window);
Kernel sum_pool2d_backward(const Layout& x, const Layout& pooled, const Window& window);

}  // namespace tenplug::cpu
