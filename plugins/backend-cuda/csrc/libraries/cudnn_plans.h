// Convolutions and attention through cuDNN's graph API.
#pragma once

#include <memory>
#include <vector>

#include "libraries/precision.h"
#include "runtime/device.h"
#include "runtime/step.h"

namespace tenplug::cuda::cudnn {

void load(void* library);

// Attention also needs the CUDA runtime, which NVIDIA's headers ask about the device.
void load_runtime(void* library);

// In elements. Each tensor starts on a multiple of 16 bytes.
struct Tensor {
  std::vector<int64_t> shape, strides;
};

// Each comment names the graph's tensors, in the order of their operands.
enum class Kind {
  kConvolution,        // x, weight, out, and any that are added to it in turn
  kConvolutionInput,   // grad, weight, grad_x
  kConvolutionWeight,  // grad, x, grad_weight
  kAttention,          // query, key, value, out, logsumexp, mask?, lengths?
  kAttentionBackward,  // The same, then grad, grad_query, grad_key, grad_value
};

struct Problem {
  Kind kind;
  Precision precision;
  std::vector<Tensor> tensors;
  bool tf32, deterministic;
  bool may_compile;  // Whether an engine will do that compiles a kernel for this problem alone.

  std::vector<int64_t> stride, padding, dilation;

  // With `padded`, two int32 tensors say how many queries and keys of each batch item are real.
  bool causal, masked, padded;
};

struct Operands {
  std::vector<Operand> tensors;
  Operand scale, scratch;
};

// A problem, and the engine that was built for it.
class Plan {
 public:
  virtual ~Plan() = default;

  virtual size_t scratch_bytes() const = 0;
  virtual void enqueue(Stream& stream, const Operands& operands, Words words) const = 0;
};

// An engine accepted the problem, but could not be built.
class BuildError : public std::runtime_error {
  using runtime_error::runtime_error;
};

// Returns null if no engine that the problem allows can run it. Other threads run meanwhile.
std::shared_ptr<Plan> plan(Device& device, const Problem& problem);

}  // namespace tenplug::cuda::cudnn
