// Softmax and its relatives, along the rows of contiguous tensors.
#pragma once

#include "layout/layout.h"
#include "runtime/kernel.h"

namespace tenplug::cpu {

Kernel softmax(const Layout& x);
Kernel softmax_backward(const Layout& x);
Kernel log_softmax(const Layout& x);
Kernel log_softmax_backward(const Layout& x);

Kernel cross_entropy(const Layout& logits, int64_t ignore_index);
// The gradient of the losses may have any stride: that of their sum or mean has none.
Kernel cross_entropy_backward(const Layout& logits, int64_t ignore_index, int64_t grad_stride);

}  // namespace tenplug::cpu
