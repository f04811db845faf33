#include "simd/rectifier.h"

#include "simd/vector.h"

namespace tenplug::cpu {

void rectify(float* corner, int64_t rows, int64_t columns, int64_t row_stride, int64_t residual) {
  for (int64_t i = 0; i < rows; ++i) {
    float* const row = corner + i * row_stride;
    const auto* const terms = reinterpret_cast<float*>(reinterpret_cast<intptr_t>(row) + residual);
    for_vectors<float>(columns, [&](int64_t j, auto lanes) {
      const Vector<float> x = lanes.load(row + j);
      lanes.store(row + j, at_least(residual ? x + lanes.load(terms + j) : x, 0));
    });
  }
}

}  // namespace tenplug::cpu
