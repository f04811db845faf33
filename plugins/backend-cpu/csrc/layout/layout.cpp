#include "layout/layout.h"

#include <functional>
#include <numeric>

namespace tenplug::cpu {

Layout Layout::dense(DType dtype, Extents shape, const std::vector<int>& order) {
  Extents strides(shape.size());
  int64_t step = 1;
  for (int i = static_cast<int>(shape.size()) - 1; i >= 0; --i) {
    const int axis = order.empty() ? i : order[i];
    strides[axis] = step;
    step *= shape[axis];
  }
  return {dtype, std::move(shape), std::move(strides)};
}

int64_t Layout::size() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Layout Layout::first_along(int axis) const {
  Layout first = *this;
  first.shape[axis] = 1;
  return first;
}

}  // namespace tenplug::cpu
