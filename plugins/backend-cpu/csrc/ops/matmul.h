// Matrix products.
#pragma once

#include "layout/layout.h"
#include "runtime/kernel.h"

namespace tenplug::cpu {

Kernel matmul(const Layout& a, const Layout& b, const Layout& out);

// The bias, if there is one, is contiguous.
Kernel linear(const Layout& x, const Layout& weight);

}  // namespace tenplug::cpu
