// Convolution of dense channels-last float32 images with 3x3 filters at stride 1, by Winograd's
// method: 36 products for each tile of 4x4 results, where direct sums take 144.
#pragma once

#include "layout/window.h"
#include "simd/gemm.h"

namespace tenplug::cpu::winograd {

struct Geometry {
  Images in, out;
  Pair padding;  // A negative one crops.
};

// Whether the method is clearly faster than direct sums. That depends on the shapes alone.
bool pays(const Geometry& geometry);

// Of `product` only B is read: the filters, as a matrix of (input, tap y, tap x) by output. A tile
// that comes out with a NaN or an infinity is summed directly, so that they spread no further.
void convolve(const Geometry& geometry, const Product& product, const float* images,
              const float* filters, const float* bias, float* out, const Finished* finished);

// Writes the gradient of the filters as (input, tap y, tap x, output). Returns whether all of it
// is finite; if not, direct sums may leave more of it so.
bool filter_gradient(const Geometry& geometry, const float* images, const float* grad, float* out);

}  // namespace tenplug::cpu::winograd
