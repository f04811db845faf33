// Sums, products and extremes over any axes of a tensor with any strides.
#pragma once

#include <string_view>

#include "layout/layout.h"
#include "runtime/kernel.h"

namespace tenplug::cpu {

// `out` has the rank of `x`, with size 1 along the axes to reduce.
Kernel reduce(std::string_view op, const Layout& x, const Layout& out);

}  // namespace tenplug::cpu
