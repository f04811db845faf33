// Matrix products.
#pragma once

#include "layout/layout.h"
#include "runtime/kernel.h"

namespace tenplug::cpu {

// Beside float32, `b` may be half precision; or `a` instead, where `out` has one column.
Kernel matmul(const Layout& a, const Layout& b, const Layout& out);

// The bias, if there is one, is contiguous. Beside float32, the weight may be half precision.
Kernel linear(const Layout& x, const Layout& weight);

}  // namespace tenplug::cpu
