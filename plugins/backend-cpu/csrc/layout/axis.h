// One axis of a matrix whose elements are scattered through a tensor.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <utility>

namespace tenplug::cpu {

// Up to three nested loops that count as one index. The rows of a convolution's patch matrix are
// (image, y, x) and its columns (tap y, tap x, channel), so that matrix need never be built.
class Axis {
 public:
  struct Step {
    int64_t size;
    int64_t stride;  // In elements.
  };

  Axis() = default;
  Axis(int64_t size, int64_t stride) : Axis({Step{size, stride}}) {}

  // The outermost loop comes first.
  static Axis nested(Step outer, Step middle, Step inner) { return Axis({inner, middle, outer}); }

  int64_t size() const { return steps_[0].size * steps_[1].size * steps_[2].size; }

  // The distance between most neighbours; between all of them if `regular`.
  int64_t stride() const { return steps_[0].stride; }
  bool regular() const { return steps_[1].size == 1; }
  bool contiguous() const { return regular() && stride() == 1; }

  // The first `count` indices, which must be whole turns of the outermost loop.
  Axis prefix(int64_t count) const {
    Axis shorter = *this;
    Step& outermost = shorter.steps_[regular() ? 0 : steps_[2].size == 1 ? 1 : 2];
    outermost.size = count / (size() / outermost.size);
    return shorter;
  }

  // The same offsets with the loops nested as they are in memory, and the index of each in this.
  std::pair<Axis, Axis> in_memory_order() const {
    Step places[3];
    for (int64_t k = 0, step = 1; k < 3; step *= steps_[k++].size) {
      places[k] = {steps_[k].size, step};
    }
    int order[] = {0, 1, 2};
    for (const int k : {0, 1, 0}) {
      if (steps_[order[k]].stride > steps_[order[k + 1]].stride) std::swap(order[k], order[k + 1]);
    }
    const auto sorted = [&](const Step* s) {
      return Axis({s[order[0]], s[order[1]], s[order[2]]});
    };
    return {sorted(steps_), sorted(places)};
  }

  // Writes the offsets of the `count` indices from `begin`.
  void tabulate(int64_t begin, int64_t count, int64_t* table) const {
    const auto [inner, middle, outer] = steps_;
    if (regular()) {
      for (int64_t i = 0; i < count; ++i) table[i] = (begin + i) * inner.stride;
      return;
    }
    int64_t x = begin % inner.size;
    int64_t y = begin / inner.size % middle.size;
    int64_t z = begin / inner.size / middle.size;
    for (const int64_t* end = table + count; table != end; x = 0) {
      const int64_t run = std::min<int64_t>(inner.size - x, end - table);
      const int64_t base = z * outer.stride + y * middle.stride;
      for (int64_t i = 0; i < run; ++i) table[i] = base + (x + i) * inner.stride;
      table += run;
      if (++y == middle.size) y = 0, ++z;
    }
  }

 private:
  explicit Axis(std::initializer_list<Step> innermost_first) {
    Step* last = steps_;
    for (const Step& step : innermost_first) {
      if (step.size == 1) continue;
      if (last->size == 1) {
        *last = step;
      } else if (step.stride == last->size * last->stride) {
        last->size *= step.size;
      } else {
        *++last = step;
      }
    }
  }

  Step steps_[3] = {{1, 1}, {1, 0}, {1, 0}};  // The innermost first.
};

}  // namespace tenplug::cpu
