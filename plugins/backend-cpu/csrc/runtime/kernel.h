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
};

}  // namespace tenplug::cpu
