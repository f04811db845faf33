// Matrix products through cuBLASLt, in its own terms: matrices are column-major.
#pragma once

#include <memory>

#include "libraries/precision.h"
#include "runtime/device.h"
#include "runtime/step.h"

namespace tenplug::cuda::cublas {

void load(void* library);

// A batch of matrices as they lie in memory.
struct Matrix {
  int64_t rows, columns;
  int64_t column_stride, batch_stride;  // In elements.
  uint32_t alignment;                   // In bytes.
  bool transposed;                      // Whether the product takes its transpose.
};

// d = a @ b + c + bias, where c lies like d, and the bias is a column on a multiple of 16 bytes.
struct Product {
  Precision precision;
  bool tf32;
  int32_t batch;
  Matrix a, b, d;
  bool added, biased;  // Whether there is a c, and a bias.
  bool gelu;           // Whether its tanh form is applied last.
};

struct Operands {
  Operand a, b, c, d, bias, scratch;
};

// A product, and the algorithm that was chosen for it.
class Plan {
 public:
  virtual ~Plan() = default;

  virtual size_t scratch_bytes() const = 0;
  virtual void enqueue(Stream& stream, const Operands& operands, Words words) const = 0;
};

// Returns null if the library has no algorithm for the product.
std::shared_ptr<Plan> plan(Device& device, const Product& product, size_t most_workspace);

}  // namespace tenplug::cuda::cublas
