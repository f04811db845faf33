#include "ops/staging.h"

#include <algorithm>

#include "ops/elementwise.h"
#include "tenplug/arguments.h"

namespace tenplug::cpu {
namespace {

struct Conversion {
  int position;
  std::function<char*(Operands)> memory;
  Kernel kernel;

  void run(char* from, char* to) const {
    char* const operands[] = {from, to};
    kernel.run({operands});
  }
};

}  // namespace

Kernel staged(const Kernel& kernel, int operands, const std::vector<Stage>& inputs,
              const std::vector<Stage>& outputs) {
  Scratch scratch(/*position=*/operands);
  std::vector<Conversion> before, after;
  for (const auto& [position, given, seen] : inputs) {
    before.push_back({position, scratch.add(seen.bytes()), convert(given, seen)});
  }
  for (const auto& [position, given, seen] : outputs) {
    after.push_back({position, scratch.add(seen.bytes()), convert(seen, given)});
  }
  const auto run = [=](Operands args) {
    char* at[kMaxArguments];
    std::copy_n(args.addresses, operands, at);
    for (const Conversion& input : before) {
      at[input.position] = input.memory(args);
      input.run(args.addresses[input.position], at[input.position]);
    }
    for (const Conversion& output : after) at[output.position] = output.memory(args);
    kernel.run({at});
    for (const Conversion& output : after) {
      output.run(at[output.position], args.addresses[output.position]);
    }
  };
  return {kernel.work, run, scratch.bytes()};
}

}  // namespace tenplug::cpu
