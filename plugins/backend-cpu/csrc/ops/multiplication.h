// What matmul, linear and conv2d have in common: one matrix product, whose weight may be packed
// beforehand and whose result may go straight through a chain of elementwise ops.
#pragma once

#include <optional>
#include <tuple>
#include <vector>

#include "ops/chain.h"
#include "runtime/kernel.h"
#include "simd/gemm.h"

namespace tenplug::cpu {

// Whether two layouts of one shape put each element at the same offset.
bool same_places(const Layout& a, const Layout& b);

struct Multiplication {
  // The copy of an operand that the product reads instead, unless it has no bytes.
  struct Arrangement {
    int64_t bytes = 0;
    std::function<void(char* from, char* to)> run = {};
  };

  // Where a launch has each operand. An absent bias may be -1. Any scratch follows `out`.
  struct Positions {
    int input, weight, bias, out;
  };

  // The chain's inputs, the result among them, and then its output, which replaces the result.
  // The result's rows are longer than 1.
  struct Epilogue {
    Chain chain;
    std::vector<Layout> layouts;
    std::vector<int> positions;
  };

  // What computes the product, with the arguments of `multiply`. Each may pack B in its own way.
  struct Algorithm {
    using Run = void(const Product&, DType, const char* a, const char* b, const char* bias, char* c,
                     const Finished*);

    const char* name;
    std::function<Run> run;
  };

  Product product;
  DType dtype;           // Of B.
  bool swapped = false;  // Whether the weight is A instead.
  Arrangement a = {}, b = {};
  Algorithm algorithm = {"product", static_cast<Algorithm::Run*>(multiply)};

  Kernel kernel(Positions positions, const std::optional<Epilogue>& epilogue) const;

  // The same, with all of B packed into panels first. B has no arrangement yet.
  Multiplication in_panels() const;

  // If keeping a copy of a constant weight pays: the kernel that makes it, its size in bytes, and
  // the multiplication that takes it.
  std::optional<std::tuple<Kernel, int64_t, Multiplication>> packing() const;
};

}  // namespace tenplug::cpu
