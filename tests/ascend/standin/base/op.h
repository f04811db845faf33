// How an aclnn op is written: one function checks its arguments and returns the kernel.
#pragma once

#include <functional>
#include <optional>

#include "base/descriptors.h"
#include "base/values.h"

namespace cann {

using Kernel = std::function<void()>;

// Reads the arguments of one call, and remembers them for the checks that all ops share.
class Op {
 public:
  Tensor input(const char* name, const aclTensor* handle, DTypes dtypes, Format format = kND);
  Tensor output(const char* name, const aclTensor* handle, DTypes dtypes, Format format = kND);
  Tensor optional_input(const char* name, const aclTensor* handle, DTypes dtypes);
  Tensor optional_output(const char* name, const aclTensor* handle, DTypes dtypes);
  std::vector<Tensor> input_list(const char* name, const aclTensorList* handle, DTypes dtypes);
  Scalar scalar(const char* name, const aclScalar* handle, DTypes dtypes = kUsual);
  Shape integers(const char* name, const aclIntArray* handle);
  // Which of the three gradients of a backward op are wanted.
  Shape output_mask(const aclBoolArray* handle);

  // Lets an output be the very same view as `input`, or as any input. No other overlap is allowed.
  void allow_in_place(const Tensor& input) { in_place_ = input.name; }
  // Also spares the op a workspace, unless an operand is strided.
  void elementwise() { elementwise_ = true; }

  uint64_t workspace_bytes() const;
  void check_aliasing() const;
  void check_descriptors_live() const;
  // Refuses with `status` unless the operands and the workspace are blocks of the device's memory.
  void check_memory(const struct Device& device, const void* workspace, uint64_t bytes,
                    int status) const;

 private:
  template <class Kind>
  const Kind& read(const char* name, const void* handle);
  Tensor read_tensor(const char* name, const aclTensor* handle, DTypes dtypes, Format format);

  std::vector<Tensor> inputs_, outputs_;
  std::vector<std::pair<const char*, const void*>> handles_;
  const char* in_place_ = nullptr;
  bool elementwise_ = false;
};

// The format that an op with a channel axis wants for a tensor of that rank.
Format channels_first(const char* name, const aclTensor* handle);

int plan(const char* function, const std::function<Kernel(Op&)>& check, uint64_t* workspaceSize,
         aclOpExecutor** executor);
int launch(const char* function, void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
           void* stream);

// The first phase of an op: the arguments of `kCheck`, and then the two that every op has.
template <const char* kName, auto kCheck>
struct FirstPhase;

template <const char* kName, class... Arguments, Kernel (*kCheck)(Op&, Arguments...)>
struct FirstPhase<kName, kCheck> {
  static int enter(Arguments... arguments, uint64_t* workspaceSize, aclOpExecutor** executor) {
    return plan(kName, [&](Op& op) { return kCheck(op, arguments...); }, workspaceSize, executor);
  }
};

}  // namespace cann

// Defines aclnnNAME and aclnnNAMEGetWorkspaceSize. A body follows, in which `op` is an Op. A
// template cannot have a C name, so the first phase is exported as an indirect function that
// resolves to it.
#define ACLNN(NAME, ...)                                                                      \
  static Kernel check##NAME(Op& op, __VA_ARGS__);                                             \
  static constexpr char kFirstPhaseOf##NAME[] = "aclnn" #NAME "GetWorkspaceSize";             \
  extern "C" {                                                                                \
  static void (*resolve##NAME())() {                                                          \
    return reinterpret_cast<void (*)()>(FirstPhase<kFirstPhaseOf##NAME, check##NAME>::enter); \
  }                                                                                           \
  [[gnu::ifunc("resolve" #NAME)]] void aclnn##NAME##GetWorkspaceSize();                       \
  int aclnn##NAME(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,           \
                  void* stream) {                                                             \
    return launch(__func__, workspace, workspaceSize, executor, stream);                      \
  }                                                                                           \
  }                                                                                           \
  static Kernel check##NAME(Op& op, __VA_ARGS__)
