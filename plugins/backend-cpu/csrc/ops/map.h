// Applies a contiguous inner loop to tensors of any strides.
#pragma once

#include <vector>

#include "layout/nest.h"
#include "simd/loops.h"

namespace tenplug::cpu {

// The elements are cut into tiles that fit the L1 cache. An operand whose tile is contiguous is
// used where it lies; any other (stepped, transposed, broadcast, a number) passes through a buffer.
// So one loop per op and dtype serves every layout, always with whole vectors.
class Map {
 public:
  // `operands` have one shape. The first `inputs` of them are read, and the rest written.
  Map(Loop loop, const std::vector<Layout>& operands, int inputs);

  static Map copy(const Layout& from, const Layout& to) { return Map(Loop(), {from, to}, 1); }

  int64_t work() const { return work_; }

  void run(char* const* operands, const void* constants = nullptr) const;

  void run(char* from, char* to) const {
    char* const operands[] = {from, to};
    run(operands);
  }

 private:
  struct Tile;
  class Staging;

  template <class Visit>
  void for_tiles(char* const* operands, int64_t begin, int64_t end, Visit visit) const;

  Loop loop_;
  int inputs_;
  int operands_;
  int64_t work_;
  int itemsizes_[kMaxOperands] = {};
  bool staged_[kMaxOperands] = {};
  bool flat_;  // Every operand is one contiguous array.

  Level rows_, columns_;
  int64_t tile_rows_, tile_columns_;
  Nest planes_;
};

}  // namespace tenplug::cpu
