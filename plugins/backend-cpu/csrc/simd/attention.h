// Scaled dot-product attention, a block of queries at a time: memory is linear in the sequence.
#pragma once

#include <optional>

#include "layout/layout.h"
#include "runtime/kernel.h"

namespace tenplug::cpu {

// All are (batch, head, position, feature). Inputs may have any strides; `out`, `grad` and the
// gradients have contiguous features, and `logsumexp` is contiguous.
struct AttentionLayouts {
  Layout query, key, value;
  std::optional<Layout> mask;
  Layout out;
};

// Keys and values may be half precision beside float32. Runs of keys that the mask hides from a
// whole block of queries with -inf are not read, here or in the backward pass.
Kernel attention(const AttentionLayouts& layouts, bool causal);

Kernel attention_backward(const AttentionLayouts& layouts, const Layout& grad,
                          const Layout& grad_query, const Layout& grad_key,
                          const Layout& grad_value, bool causal);

}  // namespace tenplug::cpu
