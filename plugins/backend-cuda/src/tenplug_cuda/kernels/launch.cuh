// How every kernel is launched.
//
// A kernel is a struct of 64-bit words with an `operator()(Grid)`, called its body. Python names
// the body and lists its fields in order. Shapes are fields, so that no shape costs a compilation.
#pragma once

#include "types.cuh"

namespace tenplug {

constexpr int kThreads = 256;
constexpr int kWarp = 32;

// A block's place among those that share a body. There may be fewer of them than pieces of work.
struct Grid {
  int64 block;
  int64 blocks;

  // Calls `visit(item)` in one thread for each item.
  template <class Visit>
  void for_threads(int64 count, Visit visit) const {
    for (int64 i = block * kThreads + threadIdx.x; i < count; i += blocks * kThreads) visit(i);
  }

  // Calls `visit(item)` in all threads of one block for each item.
  template <class Visit>
  void for_blocks(int64 count, Visit visit) const {
    for (int64 i = block; i < count; i += blocks) visit(i);
  }
};

template <class Body>
__global__ void __launch_bounds__(kThreads) run(const __grid_constant__ Body body) {
  body(Grid{blockIdx.x, gridDim.x});
}

// Many bodies in one launch, such as the optimizer steps of all parameters.
template <class Body, int Bytes>
struct Batch {
  struct Job {
    int64 end;  // Of its range of blocks. Unused jobs have an empty range.
    Body body;
  };

  static constexpr int kJobs = Bytes / sizeof(Job);

  Job jobs[kJobs];

  void operator()(Grid grid) const {
    int low = 0, high = kJobs - 1;
    while (low < high) {
      const int middle = (low + high) / 2;
      if (jobs[middle].end <= grid.block) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    const int64 start = low ? jobs[low - 1].end : 0;
    jobs[low].body(Grid{grid.block - start, jobs[low].end - start});
  }
};

}  // namespace tenplug
