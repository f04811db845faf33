// Launching our own kernels. Each takes one struct of 64-bit words, on a grid of one axis.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/device.h"
#include "runtime/step.h"

namespace tenplug::cuda {

// The same as in kernels/launch.cuh.
inline constexpr unsigned kThreads = 256;
inline constexpr uint64_t kMostBlocks = 1 << 20;  // So that any batch of them fits a grid.

// A kernel on one device. It gets its code when it is first needed, which is never unloaded.
class Function {
 public:
  Function(Device& device, std::string body, size_t word_count)
      : device(device), body(std::move(body)), word_count(word_count) {}

  Device& device;
  const std::string body;  // Its type in the kernels' source.
  const size_t word_count;

  bool is_loaded() const { return handle_ != nullptr; }
  void load(const std::string& image, const std::string& symbol);
  void launch(Stream& stream, uint64_t blocks, const uint64_t* fields) const;

 private:
  CUfunction handle_ = nullptr;
};

class KernelStep : public Step {
 public:
  // The position of an operand that stands for the stream's fault record.
  static constexpr int kFault = -2;

  // A field that is filled in at each launch.
  struct Blank {
    size_t field;
    Operand operand;
  };

  KernelStep(std::shared_ptr<Function> function, uint64_t blocks, std::vector<uint64_t> fields,
             std::vector<Blank> blanks);

  const std::shared_ptr<Function> function;
  const uint64_t blocks;

  // Writes the kernel's struct, of `function->word_count` words.
  void fill(const Stream& stream, Words words, uint64_t* fields) const;

  const Function* kernel() const override { return function.get(); }
  void enqueue(Stream& stream, Words words) const override;

 private:
  const std::vector<uint64_t> fields_;
  const std::vector<Blank> blanks_;
};

// Returns null unless the steps are just one kernel.
inline const KernelStep* only_kernel(const Steps& steps) {
  return steps.size() == 1 ? dynamic_cast<const KernelStep*>(steps[0].get()) : nullptr;
}

// Skips a copy whose source is its destination, as when an op runs in place.
class UnlessSame : public Step {
 public:
  UnlessSame(Operand from, Operand to, std::shared_ptr<Step> copy)
      : from_(from), to_(to), copy_(std::move(copy)) {}

  const Function* kernel() const override { return copy_->kernel(); }

  void enqueue(Stream& stream, Words words) const override {
    if (from_.word(words) != to_.word(words)) copy_->enqueue(stream, words);
  }

 private:
  const Operand from_, to_;
  const std::shared_ptr<Step> copy_;
};

struct Job {
  const KernelStep* step;
  Words words;
};

// Calls `use` with each share of `jobs`, which are all of `one`, that a launch of `batch` holds.
template <class Each, class Use>
void for_shares(const Function& batch, const Function& one, std::span<Each> jobs, const Use& use) {
  const size_t most = batch.word_count / (1 + one.word_count);
  for (size_t i = 0; i < jobs.size(); i += most)
    use(jobs.subspan(i, std::min(most, jobs.size() - i)));
}

// Runs such a share: see `Batch` in kernels/launch.cuh.
void enqueue_merged(Stream& stream, const Function& batch, std::span<const Job> jobs);

}  // namespace tenplug::cuda
