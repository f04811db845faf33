// What preparing an op produces.
#pragma once

#include <cstdint>
#include <functional>

namespace tenplug::cpu {

// The addresses of a launch's inputs, scalars and outputs, in the order of the op's schema.
struct Operands {
  char* const* addresses;

  // Null for an operand that is absent.
  template <class T>
  T* at(int position) const {
    return reinterpret_cast<T*>(addresses[position]);
  }

  double scalar(int position) const { return *at<double>(position); }
};

// Holds no Python object and no state between runs, so any thread may run or destroy it.
struct Kernel {
  // Roughly how many elements an addition would get through in the same time.
  int64_t work;
  std::function<void(Operands)> run;
  // Bytes of working memory that the core supplies as one more operand, unless there are none.
  int64_t scratch = 0;
};

// Shares out a kernel's scratch operand while the kernel is prepared.
class Scratch {
 public:
  explicit Scratch(int position) : position_(position) {}

  // Returns a function from a launch's operands to `bytes` of its scratch.
  auto add(int64_t bytes) {
    constexpr int64_t kCacheLine = 64;
    const int64_t offset = bytes_;
    bytes_ += (bytes + kCacheLine - 1) / kCacheLine * kCacheLine;
    return [=, position = position_](Operands args) {
      return bytes ? args.at<char>(position) + offset : nullptr;
    };
  }

  int64_t bytes() const { return bytes_; }

 private:
  int position_;
  int64_t bytes_ = 0;
};

}  // namespace tenplug::cpu
