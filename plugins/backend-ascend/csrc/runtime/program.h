// What a launch does: a list of steps, which Python puts together once for each set of shapes.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cann/operators.h"
#include "runtime/device.h"
#include "tenplug/arguments.h"

namespace tenplug::ascend {

// A tensor in one of a launch's buffers, which are its arguments and then its temporaries.
struct View {
  size_t buffer;
  int64_t offset;  // In elements, like the strides.
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  aclDataType dtype;
  int64_t itemsize;
  aclFormat format;
};

// A number that is fixed, or that is one of the launch's arguments.
struct Number {
  std::optional<size_t> argument;
  Value fixed;
  aclDataType dtype;
};

// An argument of an operator. The first alternative is a null pointer.
using Operand = std::variant<std::monostate, View, std::vector<View>, Number, std::vector<int64_t>,
                             std::string>;

struct OperatorCall {
  const Operator* op;
  std::vector<Operand> operands;
};

struct IndexCheck {
  IndexRange range;
  size_t buffer;  // Starts with the index.
};

struct Step {
  std::variant<OperatorCall, IndexCheck> work;
  std::vector<size_t> last_uses;  // The temporaries that no later step needs.
};

struct Program {
  std::vector<Step> steps;
  std::vector<size_t> temporaries;  // The bytes of each.
  bool deterministic;

  // The GIL is held throughout, so no other thread's work comes between the steps.
  void enqueue(Stream& stream, Arguments<Block> arguments) const;
};

}  // namespace tenplug::ascend
