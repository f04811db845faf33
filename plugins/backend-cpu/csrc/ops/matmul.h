// Matrix products.
#pragma once

#include "layout/layout.h"
#include "ops/multiplication.h"

namespace tenplug::cpu {

// Beside float32, `b` may be half precision; or `a` instead, where `out` has one column.
Multiplication matmul(const Layout& a, const Layout& b, const Layout& out);
Kernel integer_matmul(const Layout& a, const Layout& b, const Layout& out);

// The bias, if there is one, is contiguous. Beside float32, the weight may be half precision.
Multiplication linear(const Layout& x, const Layout& weight);

}  // namespace tenplug::cpu
