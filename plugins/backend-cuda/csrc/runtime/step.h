// A launch is a list of steps, which Python puts together once for each combination of shapes.
#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/stream.h"

namespace tenplug::cuda {

// The arguments of one launch, each in 64 bits: an address, 0 for an absent tensor, or a number.
using Words = const uint64_t*;

// Where a step finds a value at each launch: which argument, and how many bytes into it.
struct Operand {
  int position = -1;  // Negative if there is none, which reads as null.
  int64_t offset = 0;

  explicit operator bool() const { return position >= 0; }
  uint64_t word(Words words) const { return *this ? words[position] + offset : 0; }
  void* pointer(Words words) const { return reinterpret_cast<void*>(word(words)); }
  double scalar(Words words) const { return std::bit_cast<double>(word(words)); }
};

class Function;

// A kernel, or a call into one of NVIDIA's libraries.
class Step {
 public:
  virtual ~Step() = default;

  // Returns the kernel of ours that it launches, if any, which must be loaded before `enqueue`.
  virtual const Function* kernel() const { return nullptr; }

  // Queues the work. The stream's context is current, and the GIL is held. A step that fails on a
  // full device is tried again, so it must not have changed its inputs.
  virtual void enqueue(Stream& stream, Words words) const = 0;
};

using Steps = std::vector<std::shared_ptr<Step>>;

void enqueue_steps(const Steps& steps, Stream& stream, Words words);

}  // namespace tenplug::cuda
