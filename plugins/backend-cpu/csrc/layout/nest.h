// Nested loops that step through several tensors together.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "layout/layout.h"

namespace tenplug::cpu {

inline constexpr int kMaxOperands = 14;  // Those of the longest chain that the core fuses.
inline constexpr int kMaxRank = 32;

using Offsets = std::array<int64_t, kMaxOperands>;  // In bytes, one for each operand.

struct Level {
  int64_t size = 1;
  Offsets strides = {};
};

// No loops at all visit one position.
class Nest {
 public:
  Nest() = default;

  // One loop for each axis of `shape` longer than 1, the first outermost. Operands may have further
  // axes, which are ignored.
  Nest(const Extents& shape, const std::vector<Layout>& operands);

  // Puts the loops in the order in which `operand` lies in memory.
  Nest& follow(int operand);

  // Joins neighbouring loops that every operand walks as one. The order of visits is unchanged.
  Nest& merge();

  // Removes a loop and returns it. Where there is none, that is a loop of one step.
  Level take_innermost();
  Level take(int level);

  const std::vector<Level>& levels() const { return levels_; }
  int64_t size() const;
  Offsets offsets(int64_t position) const;

  // Calls `visit(offsets)` at the positions [begin, end).
  template <class Visit>
  void for_each(int64_t begin, int64_t end, Visit visit) const {
    const int operands = operands_;
    int64_t counters[kMaxRank];
    Offsets at = locate(begin, counters);
    for (int64_t position = begin; position < end; ++position) {
      visit(static_cast<const Offsets&>(at));
      for (int i = static_cast<int>(levels_.size()) - 1; i >= 0; --i) {
        const Level& level = levels_[i];
        const bool carries = ++counters[i] == level.size;
        if (!carries) {
          for (int k = 0; k < operands; ++k) at[k] += level.strides[k];
          break;
        }
        counters[i] = 0;
        for (int k = 0; k < operands; ++k) at[k] -= (level.size - 1) * level.strides[k];
      }
    }
  }

 private:
  Offsets locate(int64_t position, int64_t* counters) const;

  std::vector<Level> levels_;
  int operands_ = 0;
};

}  // namespace tenplug::cpu
