// Ops that walk each line of a tensor along one axis, in order.
#pragma once

#include "layout/layout.h"
#include "runtime/kernel.h"

namespace tenplug::cpu {

// argmax, or argmin. `out` has the rank of `x`.
Kernel arg_extreme(const Layout& x, const Layout& out, int axis, bool largest);

// The running sum, or product.
Kernel cumulative(const Layout& x, const Layout& out, int axis, bool product);

// An `out` that is shorter than `x` along the axis gets the first positions.
Kernel argsort(const Layout& x, const Layout& out, int axis, bool descending);

Kernel searchsorted(const Layout& table, const Layout& values, const Layout& out, bool right);

}  // namespace tenplug::cpu
