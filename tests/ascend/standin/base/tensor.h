// A strided view of device memory, the checks that ops make of one, and the views they take of it.
#pragma once

#include <string>
#include <vector>

#include "base/dtypes.h"
#include "runtime/calls.h"

// Refuses an op's arguments.
#define CHECK(condition, ...) REQUIRE(condition, ::cann::kNnInvalidParam, __VA_ARGS__)

namespace cann {

using Shape = std::vector<int64_t>;

enum Format : int { kNCHW = 0, kND = 2, kNCDHW = 30, kNC = 35, kNCL = 47 };

constexpr int kMostAxes = 8;

std::string show(const Shape& shape);
int64_t product(const Shape& shape, int first = 0, int last = kMostAxes);
Shape broadcast(const Shape& left, const Shape& right);

struct Tensor {
  const char* name = nullptr;  // Of the argument. Null if it was optional and left out.
  DType dtype = kUndefined;
  Format format = kND;
  Shape shape, strides;
  int64_t offset = 0;
  const char* storage = nullptr;
  size_t storage_bytes = 0;

  // Defined once, rather than in each of the kernels that hold tensors, to compile sooner.
  Tensor();
  Tensor(const Tensor&);
  Tensor& operator=(const Tensor&);
  ~Tensor();

  explicit operator bool() const { return name; }
  int rank() const { return shape.size(); }
  int64_t size() const { return product(shape); }
  bool is_contiguous() const;
  // Counts `dim` from the front. A tensor of no axes has the axis 0, as in PyTorch.
  int axis(int64_t dim) const;
  int64_t length(int axis) const { return shape.empty() ? 1 : shape[axis]; }

  // Each of these refuses a tensor that is not so, and passes one that was left out.
  const Tensor& ranked(int least, int most = kMostAxes) const;
  const Tensor& shaped(const Shape& expected) const;
  const Tensor& typed(DTypes allowed) const;
  const Tensor& like(const Tensor& other) const;
  const Tensor& contiguous() const;
  const Tensor& not_empty() const;
  const Tensor& holding(DType result) const;

  Tensor broadcast_to(const Shape& wider) const;
  Tensor with_last(const Shape& axes) const;
  Tensor swapped(int first, int second) const;
  Tensor sliced(int axis, int64_t start, int64_t length) const;
  // The same bytes as integers, for ops that only move elements.
  Tensor bits() const;
};

}  // namespace cann
