#include "layout/nest.h"

#include <algorithm>
#include <cstdlib>

namespace tenplug::cpu {

Nest::Nest(const Extents& shape, const std::vector<Layout>& operands) : operands_(operands.size()) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    Level& level = levels_.emplace_back(Level{shape[axis]});
    for (size_t k = 0; k < operands.size(); ++k) {
      level.strides[k] = operands[k].strides[axis] * operands[k].itemsize();
    }
  }
}

Nest& Nest::follow(int operand) {
  // Repeating an element is no step through memory, so such a loop goes outermost.
  const auto step = [&](const Level& level) {
    return level.strides[operand] ? std::abs(level.strides[operand]) : INT64_MAX;
  };
  std::stable_sort(levels_.begin(), levels_.end(),
                   [&](const Level& a, const Level& b) { return step(a) > step(b); });
  return *this;
}

Nest& Nest::merge() {
  for (int i = static_cast<int>(levels_.size()) - 1; i > 0; --i) {
    const Level& inner = levels_[i];
    Level& outer = levels_[i - 1];
    const auto continues = [&](int64_t a, int64_t b) { return a == b * inner.size; };
    if (std::equal(outer.strides.begin(), outer.strides.end(), inner.strides.begin(), continues)) {
      outer = {outer.size * inner.size, inner.strides};
      take(i);
    }
  }
  return *this;
}

Level Nest::take_innermost() { return levels_.empty() ? Level() : take(levels_.size() - 1); }

Level Nest::take(int level) {
  const Level taken = levels_[level];
  levels_.erase(levels_.begin() + level);
  return taken;
}

int64_t Nest::size() const {
  int64_t size = 1;
  for (const Level& level : levels_) size *= level.size;
  return size;
}

Offsets Nest::offsets(int64_t position) const {
  int64_t counters[kMaxRank];
  return locate(position, counters);
}

Offsets Nest::locate(int64_t position, int64_t* counters) const {
  Offsets at = {};
  for (int i = static_cast<int>(levels_.size()) - 1; i >= 0; --i) {
    counters[i] = position % levels_[i].size;
    position /= levels_[i].size;
    for (int k = 0; k < operands_; ++k) at[k] += counters[i] * levels_[i].strides[k];
  }
  return at;
}

}  // namespace tenplug::cpu
