#include "runtime/kernel.h"

#include <algorithm>

namespace tenplug::cuda {
namespace {

// CUDA's limit on a kernel's parameters.
constexpr size_t kMostWords = 32764 / sizeof(uint64_t);

}  // namespace

void Function::load(const std::string& image, const std::string& symbol) {
  if (is_loaded()) return;  // By another thread, while this one compiled it too.
  const Current current(device.context);
  CUmodule module;
  CUfunction handle;
  device.with_room([&] { TENPLUG_CU(cuModuleLoadData, &module, image.c_str()); });
  device.with_room([&] { TENPLUG_CU(cuModuleGetFunction, &handle, module, symbol.c_str()); });
  size_t offset, bytes;
  TENPLUG_CU(cuFuncGetParamInfo, handle, 0, &offset, &bytes);
  if (bytes != word_count * sizeof(uint64_t)) {
    throw std::logic_error(body + " has " + std::to_string(bytes / sizeof(uint64_t)) +
                           " words, but was given " + std::to_string(word_count) + ".");
  }
  handle_ = handle;
}

void Function::launch(Stream& stream, uint64_t blocks, const uint64_t* fields) const {
  void* parameters[] = {const_cast<uint64_t*>(fields)};
  const CUresult result = driver.cuLaunchKernel(handle_, blocks, 1, 1, kThreads, 1, 1, 0,
                                                stream.handle, parameters, nullptr);
  if (result != CUDA_SUCCESS) fail(result, ("cuLaunchKernel of " + body).c_str());
}

KernelStep::KernelStep(std::shared_ptr<Function> function, uint64_t blocks,
                       std::vector<uint64_t> fields, std::vector<Blank> blanks)
    : function(function), blocks(blocks), fields_(std::move(fields)), blanks_(std::move(blanks)) {
  if (fields_.size() != function->word_count || fields_.size() > kMostWords) {
    throw std::logic_error(function->body + " was given the wrong number of words.");
  }
  if (blocks == 0 || blocks > kMostBlocks) {
    throw std::logic_error(function->body + " cannot run " + std::to_string(blocks) + " blocks.");
  }
}

void KernelStep::fill(const Stream& stream, Words words, uint64_t* fields) const {
  std::ranges::copy(fields_, fields);
  for (const auto& [field, operand] : blanks_) {
    fields[field] = operand.position == kFault ? stream.fault.address() : operand.word(words);
  }
}

void KernelStep::enqueue(Stream& stream, Words words) const {
  alignas(16) uint64_t fields[kMostWords];
  fill(stream, words, fields);
  function->launch(stream, blocks, fields);
}

void enqueue_merged(Stream& stream, const Function& batch, std::span<const Job> jobs) {
  const size_t pitch = 1 + jobs.front().step->function->word_count;
  std::vector<uint64_t> table(batch.word_count);
  uint64_t blocks = 0;
  for (size_t i = 0; i < table.size() / pitch; ++i) {
    if (i < jobs.size()) {
      jobs[i].step->fill(stream, jobs[i].words, &table[i * pitch + 1]);
      blocks += jobs[i].step->blocks;
    }
    table[i * pitch] = blocks;
  }
  batch.launch(stream, blocks, table.data());
}

}  // namespace tenplug::cuda
