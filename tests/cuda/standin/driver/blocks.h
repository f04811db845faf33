// Runs a grid: one block at a time, and in it one thread at a time, both in a shuffled order.
#pragma once

#include <string>

#include "device/abi.h"

namespace standin {

struct Grid {
  const Kernel* kernel;
  void* const* arguments;
  uint3 blocks, threads;
  std::size_t shared_bytes, shared_alignment;
};

void run_grid(const Grid& grid);

// Forgets the grid that is running, if any, and says which of its threads was.
std::string abandon_grid();

std::string spell(uint3 shape);

}  // namespace standin
