// Packing all of a product's B ahead of time, for `Product::b_in_panels`. It is float32 or float64.
#pragma once

#include "simd/gemm.h"

namespace tenplug::cpu {

// Whether `multiply` would otherwise pack B at every call, and no matrix of B is repeated.
bool gains_from_panels(const Product& product, DType dtype);

// The panels depend on B alone, not on the rows of the product or on the number of threads.
int64_t panel_bytes(const Product& product, DType dtype);
void pack_panels(const Product& product, DType dtype, const char* b, char* panels);

// One panel, of `count` columns from `first` on, whose rows are whole vectors.
template <class T>
void pack_panel(const T* b, const Axis& depth, const Axis& columns, int64_t first, int64_t count,
                T* panel);

}  // namespace tenplug::cpu
