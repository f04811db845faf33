#include "base/tensor.h"

#include <algorithm>

namespace cann {

std::string show(const Shape& shape) {
  std::string lengths;
  for (const int64_t length : shape) lengths += text(lengths.empty() ? "%ld" : ", %ld", length);
  return "[" + lengths + "]";
}

int64_t product(const Shape& shape, int first, int last) {
  int64_t result = 1;
  for (int axis = first; axis < std::min<int>(last, shape.size()); ++axis) result *= shape[axis];
  return result;
}

Shape broadcast(const Shape& left, const Shape& right) {
  if (left.size() < right.size()) return broadcast(right, left);
  Shape result = left;
  auto length = result.end() - right.size();
  for (const int64_t other : right) {
    CHECK(*length == other || *length == 1 || other == 1, "the shapes %s and %s do not broadcast",
          show(left).c_str(), show(right).c_str());
    if (*length == 1) *length = other;
    ++length;
  }
  return result;
}

Tensor::Tensor() = default;
Tensor::Tensor(const Tensor&) = default;
Tensor& Tensor::operator=(const Tensor&) = default;
Tensor::~Tensor() = default;

bool Tensor::is_contiguous() const {
  int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0; expected *= shape[axis--]) {
    if (shape[axis] != 1 && strides[axis] != expected) return size() == 0;
  }
  return true;
}

int Tensor::axis(int64_t dim) const {
  const int axes = std::max(rank(), 1);
  CHECK(dim >= -axes && dim < axes, "%s has %d axes, and so no axis %ld", name, rank(), dim);
  return dim < 0 ? dim + axes : dim;
}

const Tensor& Tensor::ranked(int least, int most) const {
  CHECK(!name || (rank() >= least && rank() <= most), "%s has %d axes, but must have %d to %d",
        name, rank(), least, most);
  return *this;
}

const Tensor& Tensor::shaped(const Shape& expected) const {
  CHECK(!name || shape == expected, "%s has the shape %s, but must have %s", name,
        show(shape).c_str(), show(expected).c_str());
  return *this;
}

const Tensor& Tensor::typed(DTypes allowed) const {
  if (!name || allowed.has(dtype)) return *this;
  std::string names;
  for (int number = 0; number <= kBF16; ++number) {
    if (allowed.has(DType(number))) (names += names.empty() ? "" : ", ") += name_of(DType(number));
  }
  refuse(kNnInvalidParam, "%s is %s, but must be one of [%s]", name, name_of(dtype), names.c_str());
}

const Tensor& Tensor::like(const Tensor& other) const {
  return typed(other.dtype).shaped(other.shape);
}

const Tensor& Tensor::contiguous() const {
  CHECK(is_contiguous(), "%s must be contiguous, but has the shape %s and the strides %s", name,
        show(shape).c_str(), show(strides).c_str());
  return *this;
}

const Tensor& Tensor::not_empty() const {
  CHECK(size() > 0, "%s must not be empty", name);
  return *this;
}

const Tensor& Tensor::holding(DType result) const {
  CHECK(can_cast(result, dtype), "%s is %s, which cannot hold a result of %s", name, name_of(dtype),
        name_of(result));
  return *this;
}

Tensor Tensor::broadcast_to(const Shape& wider) const {
  CHECK(broadcast(shape, wider) == wider, "%s has the shape %s, which does not broadcast to %s",
        name, show(shape).c_str(), show(wider).c_str());
  Tensor view = *this;
  view.shape = wider;
  view.strides.assign(wider.size(), 0);
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] != 1) view.strides[wider.size() - rank() + axis] = strides[axis];
  }
  return view;
}

Tensor Tensor::with_last(const Shape& axes) const {
  Tensor view = *this;
  int next = 0;
  for (const bool moved : {false, true}) {
    for (int axis = 0; axis < rank(); ++axis) {
      if ((std::count(axes.begin(), axes.end(), axis) > 0) != moved) continue;
      view.shape[next] = shape[axis];
      view.strides[next++] = strides[axis];
    }
  }
  return view;
}

Tensor Tensor::swapped(int first, int second) const {
  Tensor view = *this;
  std::swap(view.shape[first], view.shape[second]);
  std::swap(view.strides[first], view.strides[second]);
  return view;
}

Tensor Tensor::sliced(int axis, int64_t start, int64_t length) const {
  Tensor view = *this;
  view.offset += start * strides[axis];
  view.shape[axis] = length;
  return view;
}

Tensor Tensor::bits() const {
  Tensor view = *this;
  const int width = width_of(dtype);
  view.dtype = width == 8 ? kI64 : width == 4 ? kI32 : width == 2 ? kI16 : kI8;
  return view;
}

}  // namespace cann
