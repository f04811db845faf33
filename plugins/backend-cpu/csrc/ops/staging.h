// Running a kernel on converted copies of some of its operands.
#pragma once

#include <tuple>
#include <vector>

#include "layout/layout.h"
#include "runtime/kernel.h"

namespace tenplug::cpu {

// The position of an operand, its layout in a launch, and the dense one that the kernel is to see.
using Stage = std::tuple<int, Layout, Layout>;

// `kernel` takes that many `operands` and no scratch. The result keeps the copies in its own.
Kernel staged(const Kernel& kernel, int operands, const std::vector<Stage>& inputs,
              const std::vector<Stage>& outputs);

}  // namespace tenplug::cpu
