// Ops that make a contiguous tensor of `count` elements from nothing but a seed.
#pragma once

#include "runtime/kernel.h"

namespace tenplug::cpu {

Kernel iota(int64_t count);
Kernel random_bits(int64_t count);
Kernel random_uniform(int64_t count);

}  // namespace tenplug::cpu
