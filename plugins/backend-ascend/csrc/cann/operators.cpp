#include "cann/operators.h"

#include <type_traits>
#include <utility>

namespace tenplug::ascend {
namespace {

template <class T>
constexpr Kind kKindOf =
    std::enable_if_t<std::is_integral_v<T> || std::is_enum_v<T>, Kind>::kInteger;
template <>
constexpr Kind kKindOf<aclTensor*> = Kind::kTensor;
template <>
constexpr Kind kKindOf<aclTensorList*> = Kind::kTensors;
template <>
constexpr Kind kKindOf<aclScalar*> = Kind::kScalar;
template <>
constexpr Kind kKindOf<aclIntArray*> = Kind::kIntegers;
template <>
constexpr Kind kKindOf<aclBoolArray*> = Kind::kFlags;
template <>
constexpr Kind kKindOf<char*> = Kind::kText;
template <>
constexpr Kind kKindOf<double> = Kind::kReal;

template <class T>
T unwrap(Value value) {
  if constexpr (std::is_pointer_v<T>) {
    return static_cast<T>(value.pointer);
  } else if constexpr (std::is_floating_point_v<T>) {
    return value.real;
  } else {
    return static_cast<T>(value.integer);
  }
}

template <class Function>
struct Signature;

template <class... Parameters>
struct Signature<void(Parameters...)> {
  static aclnnStatus call(void* planner, const Value* values, uint64_t* workspace,
                          aclOpExecutor** executor) {
    using Planner = aclnnStatus(Parameters..., uint64_t*, aclOpExecutor**);
    return [&]<size_t... kAt>(std::index_sequence<kAt...>) {
      return reinterpret_cast<Planner*>(planner)(unwrap<Parameters>(values[kAt])..., workspace,
                                                 executor);
    }(std::index_sequence_for<Parameters...>());
  }

  static Operator* declare(const char* name, const char* parameters) {
    return new Operator{name, parameters, {kKindOf<Parameters>...}, call};
  }
};

}  // namespace

std::vector<const Operator*> load_operators(Libraries libraries) {
  static Operator* const declared[] = {
#define OPERATOR(name, ...) Signature<void(__VA_ARGS__)>::declare("aclnn" #name, #__VA_ARGS__),
#include "cann/declarations.h"
  };
  std::vector<const Operator*> found;
  for (Operator* op : declared) {
    op->planner = find_symbol(libraries, op->name + "GetWorkspaceSize");
    op->runner = reinterpret_cast<decltype(op->runner)>(find_symbol(libraries, op->name));
    if (op->planner && op->runner) found.push_back(op);
  }
  return found;
}

}  // namespace tenplug::ascend
