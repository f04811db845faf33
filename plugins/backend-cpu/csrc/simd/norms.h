// Layer, RMS and batch normalisation. Weights, biases and statistics are contiguous.
#pragma once

#include "layout/layout.h"
#include "runtime/kernel.h"

namespace tenplug::cpu {

// Over contiguous rows.
Kernel layer_norm(DType dtype, int64_t rows, int64_t length);
Kernel layer_norm_backward(DType dtype, int64_t rows, int64_t length);
Kernel rms_norm(DType dtype, int64_t rows, int64_t length);
Kernel rms_norm_backward(DType dtype, int64_t rows, int64_t length);

// Over dense (outer, channels, inner). Channels-last is the case of `inner` 1.
Kernel batch_norm(DType dtype, int64_t outer, int64_t channels, int64_t inner);
Kernel batch_norm_backward(DType dtype, int64_t outer, int64_t channels, int64_t inner);

}  // namespace tenplug::cpu
