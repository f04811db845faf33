// Several elementwise ops as one inner loop.
#pragma once

#include <array>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "simd/loops.h"

namespace tenplug::cpu {

// Runs each op's own loop on a block of elements before it moves on, so that what lies between the
// ops never leaves the L1 cache. Half precision is computed in float32 and rounded after each op.
// The results are therefore those of separate kernels, bit for bit.
class Chain {
 public:
  // Values are numbered: the inputs, then the numbers, then the result of each term.
  using Number = std::tuple<DType, std::variant<uint64_t, double>>;
  using Term = std::tuple<std::string, std::vector<int>, DType>;  // An op, its inputs, its result.

  // The last term gives the output.
  Chain(const std::vector<DType>& inputs, const std::vector<Number>& numbers,
        const std::vector<Term>& terms);

  // Its constants are this object.
  Loop loop() const;

 private:
  class Compiler;

  // Where a block of one value lies. The bases are the operands, `numbers_`, and the temporaries.
  struct Address {
    int base, offset;
  };

  struct Instruction {
    decltype(Loop::run) run;
    std::array<Address, 4> operands;
  };

  struct alignas(64) CacheLine {
    char bytes[64];
  };

  void run(char* const* operands, int64_t count) const;

  std::vector<int> itemsizes_;  // Of the operands.
  std::vector<Instruction> instructions_;
  std::vector<CacheLine> numbers_;  // Each repeated to the length of a block.
  int block_ = 0;
  int cost_ = 0;
};

// The loop of one op on inputs of `dtype`, which is not half precision unless it only selects.
Loop find_loop(std::string_view op, DType dtype);

}  // namespace tenplug::cpu
