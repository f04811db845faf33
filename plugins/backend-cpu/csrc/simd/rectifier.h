// The epilogues of convolutional networks, in one pass over a block of float32 rows.
#pragma once

#include <cstdint>

namespace tenplug::cpu {

// Replaces each element with its ReLU, after adding the one `residual` bytes on, if that is not 0.
void rectify(float* corner, int64_t rows, int64_t columns, int64_t row_stride, int64_t residual);

}  // namespace tenplug::cpu
