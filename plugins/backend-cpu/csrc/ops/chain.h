// Several elementwise ops as one inner loop.
#pragma once

#include <array>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "simd/accumulator.h"
#include "simd/loops.h"

namespace tenplug::cpu {

// Runs each op's own loop on a block of elements before it moves on, so that what lies between the
// ops never leaves the L1 cache; in a run of cheap ops, it stays in registers. Half precision is
// computed in float32 and rounded after each op. So the results are those of separate kernels.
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

  // Whether it is just the ReLU of one float32 input, or of the sum of two.
  bool only_rectifies() const { return only_rectifies_; }

 private:
  class Compiler;

  // The bases of an `Address` are a block of each operand, `numbers_`, and the temporaries.
  struct Instruction {
    decltype(Loop::run) run;
    std::array<Address, 4> operands;
  };

  // One instruction, or several on one `dtype` that `moves` do as well.
  struct Stage {
    std::vector<Instruction> instructions;
    std::vector<Move> moves;
    DType dtype;

    void run(char* const* bases, int64_t count) const;
  };

  struct alignas(64) CacheLine {
    char bytes[64];
  };

  void run(char* const* operands, int64_t count) const;

  std::vector<int> itemsizes_;  // Of the operands.
  std::vector<Stage> stages_;
  std::vector<CacheLine> numbers_;  // Each repeated to the length of a block.
  int block_ = 0;
  int cost_ = 0;
  bool only_rectifies_ = false;
};

// The loop of one op on inputs of `dtype`, which is not half precision unless it only selects.
Loop find_loop(std::string_view op, DType dtype);

}  // namespace tenplug::cpu
