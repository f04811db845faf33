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
  Map(Loop loop, const std::vector<Layout>& operands, int inputs)
      : Map(loop, operands, inputs, /*keep_rows=*/false) {}

  static Map copy(const Layout& from, const Layout& to) { return Map(Loop(), {from, to}, 1); }

  // For `run_block`. The last operand is the output: dense, and with rows longer than 1.
  static Map over_rows(Loop loop, const std::vector<Layout>& operands) {
    return Map(loop, operands, static_cast<int>(operands.size()) - 1, /*keep_rows=*/true);
  }

  int64_t work() const { return work_; }

  void run(char* const* operands, const void* constants = nullptr) const;

  void run(char* from, char* to) const {
    char* const operands[] = {from, to};
    run(operands);
  }

  // Runs on this thread, on so many rows and columns of the output from the element at `corner`.
  void run_block(char* const* operands, const void* constants, const char* corner, int64_t rows,
                 int64_t columns) const;

 private:
  struct Tile;
  class Staging;

  struct Tiling {
    int64_t rows, columns;
    bool staged[kMaxOperands] = {};
    int buffers = 0;
  };

  Map(Loop loop, const std::vector<Layout>& operands, int inputs, bool keep_rows);

  Tiling tiling_of(int64_t rows, int64_t columns) const;
  Tile tile_at(char* const* operands, const Offsets& plane, int64_t row, int64_t column) const;

  template <class Visit>
  void for_tiles(char* const* operands, int64_t begin, int64_t end, Visit visit) const;

  Loop loop_;
  int inputs_;
  int operands_;
  int64_t work_;
  int itemsizes_[kMaxOperands] = {};
  bool flat_;        // Every operand is one contiguous array.
  bool transposed_;  // Some operand is contiguous down the rows instead of along them.

  Level rows_, columns_;
  Tiling tiling_;
  Nest planes_;
};

}  // namespace tenplug::cpu
