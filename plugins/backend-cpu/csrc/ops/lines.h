// Ops that walk each line of a tensor along one axis, in order.
#pragma once

#include "layout/layout.h"
#include "runtime/kernel.h"

namespace tenplug::cpu {

// argmax, or argmin. `out` has the rank of `x`.
Kernel arg_extreme(const Layout& x, const Layout& out, int axis, bool largest);

Kernel cumulative_sum(const Layout& x, const Layout& out, int axis);
Kernel argsort(const Layout& x, const Layout& out, int axis, bool descending);

}  // namespace tenplug::cpu
