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
Kernel cross_entropy_backward(const Layout& logits, int64_t ignore_index);

}  // namespace tenplug::cpu
