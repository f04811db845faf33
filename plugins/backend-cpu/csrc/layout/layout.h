// The part of a `tenplug.plugin.Spec` that kernels need.
#pragma once

#include <cstdint>
#include <vector>

#include "layout/dtype.h"

namespace tenplug::cpu {

using Extents = std::vector<int64_t>;

struct Layout {
  DType dtype = DType::kFloat32;
  Extents shape;
  Extents strides;  // In elements.

  // Without gaps. `order` lists the axes from the slowest to the fastest; empty is row-major.
  static Layout dense(DType dtype, Extents shape, const std::vector<int>& order = {});

  int rank() const { return static_cast<int>(shape.size()); }
  int itemsize() const { return size_of(dtype); }
  int64_t size() const;
  int64_t bytes() const { return size() * itemsize(); }

  // The layout of the first element along `axis`, which stays with size 1.
  Layout first_along(int axis) const;
};

}  // namespace tenplug::cpu
