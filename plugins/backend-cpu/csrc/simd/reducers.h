// The inner loops of reductions. They see only contiguous runs: ops/reduce.cpp does the rest.
#pragma once

#include <cstdint>
#include <string_view>

#include "layout/dtype.h"

namespace tenplug::cpu {

struct Reducer {
  DType total;  // Sums and products are kept in 64 bits, so long ones neither stall nor drift.
  void (*reset)(void* totals, int64_t count);
  // Combines each row of a matrix, whose rows are `stride` elements apart, into its own total.
  void (*add_runs)(void* totals, const void* x, int64_t stride, int64_t rows, int64_t columns);
  // The same for each column.
  void (*add_rows)(void* totals, const void* x, int64_t stride, int64_t rows, int64_t columns);
  void (*merge)(void* totals, const void* others, int64_t count);
  int64_t shortest_run;  // Shorter rows are better transposed, and combined as columns.
};

// `op` is sum, prod, max or min.
Reducer find_reducer(std::string_view op, DType dtype);

}  // namespace tenplug::cpu
