// What the handles that aclCreateTensor and its kin return stand for.
#pragma once

#include <variant>
#include <vector>

#include "base/tensor.h"

struct aclTensor;
struct aclScalar;
struct aclIntArray;
struct aclBoolArray;
struct aclTensorList;
struct aclOpExecutor;

namespace cann {

struct Scalar {
  DType dtype;
  double real;
  int64_t integer;
};

struct IntArray {
  Shape values;
};

struct BoolArray {
  Shape values;
};

struct TensorList {
  std::vector<const aclTensor*> members;
};

using Descriptor = std::variant<Tensor, Scalar, IntArray, BoolArray, TensorList>;

// Null unless `handle` is live.
const Descriptor* descriptor_at(const void* handle);

template <class Kind>
const Kind& described(const char* name, const void* handle) {
  REQUIRE(handle, kNnNullPointer, "%s is null", name);
  const Kind* found = std::get_if<Kind>(descriptor_at(handle));
  CHECK(found, "%s is destroyed, or is not a descriptor of the right kind", name);
  return *found;
}

}  // namespace cann
