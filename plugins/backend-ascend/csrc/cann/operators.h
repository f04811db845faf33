// The operators of aclnn.def, each callable through one signature.
#pragma once

#include <string>
#include <vector>

#include "cann/api.h"

namespace tenplug::ascend {

enum class Kind { kTensor, kTensors, kScalar, kIntegers, kFlags, kText, kInteger, kReal };

// One argument of an operator. Its kind says which member holds.
union Value {
  void* pointer;
  int64_t integer;
  double real;
};

struct Operator {
  std::string name;        // Such as "aclnnAdd".
  const char* parameters;  // As they are declared.
  std::vector<Kind> kinds;
  aclnnStatus (*call_planner)(void* planner, const Value*, uint64_t* workspace, aclOpExecutor**);

  // The two phases. Either is null if this CANN lacks it.
  void* planner = nullptr;
  aclnnStatus (*runner)(void* workspace, uint64_t size, aclOpExecutor*, aclrtStream) = nullptr;
};

// Returns the operators that these libraries have. They live until the process ends.
std::vector<const Operator*> load_operators(Libraries libraries);

}  // namespace tenplug::ascend
