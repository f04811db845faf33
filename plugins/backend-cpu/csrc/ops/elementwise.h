// Elementwise ops, copies and optimizer steps among them.
#pragma once

#include <string_view>
#include <vector>

#include "layout/layout.h"
#include "ops/chain.h"
#include "runtime/kernel.h"

namespace tenplug::cpu {

// `operands` are the inputs and then the outputs, here and below. Half precision is computed in
// float32, and may stand beside it.
Kernel elementwise(std::string_view op, const std::vector<Layout>& operands);
Kernel chained(const Chain& chain, const std::vector<Layout>& operands);

// Copies, or casts if the dtypes differ. With a number as `from`, it fills.
Kernel convert(const Layout& from, const Layout& to);

// Joins tensors of the output's dtype.
Kernel concat(const std::vector<Layout>& inputs, const Layout& out, int axis);

// `operands` leave out `lr` and `step`, which have their dtype.
Kernel sgd_step(const std::vector<Layout>& operands, bool nesterov);
Kernel adam_step(const std::vector<Layout>& operands, bool decoupled);

}  // namespace tenplug::cpu
