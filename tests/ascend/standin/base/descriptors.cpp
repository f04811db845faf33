#include "base/descriptors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "runtime/memory.h"

namespace cann {
namespace {

using Descriptors = std::map<const void*, Descriptor>;

long& live_like(const Descriptor& descriptor) {
  static constexpr const char* kKinds[] = {"tensors", "scalars", "arrays", "arrays", "lists"};
  return live(kKinds[descriptor.index()]);
}

// Returns the handle of what `describe` returns, or null if it refuses.
template <class Handle, class Describe>
Handle* create(const char* function, Describe describe) {
  void* handle = nullptr;
  call(function, [&] {
    const Descriptor descriptor = describe();
    forever<Descriptors>().emplace(handle = new_handle(), descriptor);
    ++live_like(descriptor);
  });
  return static_cast<Handle*>(handle);
}

template <class Kind>
void destroy(const void* handle) {
  if (!handle) return;
  described<Kind>("the descriptor", handle);
  --live_like(*descriptor_at(handle));
  forever<Descriptors>().erase(handle);
}

template <class T>
Shape read_array(const char* name, const T* values, uint64_t count) {
  REQUIRE(values || count == 0, kNnNullPointer, "%s is null", name);
  return Shape(values, values + count);
}

Shape read_lengths(const char* name, const int64_t* values, uint64_t count) {
  const Shape lengths = read_array(name, values, count);
  for (const int64_t length : lengths) {
    CHECK(length >= 0, "%s is %s, but must not be negative", name, show(lengths).c_str());
  }
  return lengths;
}

void check_view(const Tensor& tensor) {
  CHECK(tensor.offset >= 0, "offset is %ld, but must not be negative", tensor.offset);
  CHECK(uintptr_t(tensor.storage) % 32 == 0, "tensorData is not aligned to 32 bytes");
  if (std::count(tensor.shape.begin(), tensor.shape.end(), 0)) return;
  int64_t last = tensor.offset;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    last += (tensor.shape[axis] - 1) * tensor.strides[axis];
  }
  const int64_t stored = tensor.storage_bytes / width_of(tensor.dtype);
  CHECK(last < stored, "the view reaches element %ld of a storage of %ld", last, stored);
}

Scalar read_scalar(const void* value, DType dtype) {
  uint64_t bits = 0;
  std::memcpy(&bits, value, width_of(dtype));
  if (!is_float(dtype)) {
    const int64_t integer = wrap_to(dtype, bits);
    return {dtype, dtype == kU64 ? double(bits) : double(integer), integer};
  }
  const double real = dtype == kF64   ? std::bit_cast<double>(bits)
                      : dtype == kF32 ? std::bit_cast<float>(uint32_t(bits))
                                      : widen(bits, dtype == kF16 ? kF16Mantissa : kBF16Mantissa);
  return {dtype, real, to_integer(real)};
}

}  // namespace

const Descriptor* descriptor_at(const void* handle) {
  const auto found = forever<Descriptors>().find(handle);
  return found == forever<Descriptors>().end() ? nullptr : &found->second;
}

extern "C" {

aclTensor* aclCreateTensor(const int64_t* viewDims, uint64_t viewDimsNum, DType dataType,
                           const int64_t* stride, int64_t offset, Format format,
                           const int64_t* storageDims, uint64_t storageDimsNum, void* tensorData) {
  return create<aclTensor>(__func__, [&] {
    CHECK(kAny.has(dataType), "the type %d is not played", dataType);
    Tensor tensor;
    tensor.dtype = dataType;
    tensor.format = format;
    tensor.shape = read_lengths("viewDims", viewDims, viewDimsNum);
    tensor.strides = read_lengths("stride", stride, viewDimsNum);
    tensor.offset = offset;
    tensor.storage = static_cast<char*>(tensorData);
    const Shape stored = read_lengths("storageDims", storageDims, storageDimsNum);
    tensor.storage_bytes = product(stored, 0, stored.size()) * width_of(dataType);
    check_view(tensor);
    return tensor;
  });
}

aclScalar* aclCreateScalar(void* value, DType dataType) {
  return create<aclScalar>(__func__, [&] {
    REQUIRE(value, kNnNullPointer, "value is null");
    CHECK(kAny.has(dataType), "the type %d is not played", dataType);
    return read_scalar(value, dataType);
  });
}

aclIntArray* aclCreateIntArray(const int64_t* value, uint64_t size) {
  return create<aclIntArray>(__func__, [&] { return IntArray{read_array("value", value, size)}; });
}

aclBoolArray* aclCreateBoolArray(const bool* value, uint64_t size) {
  return create<aclBoolArray>(__func__,
                              [&] { return BoolArray{read_array("value", value, size)}; });
}

aclTensorList* aclCreateTensorList(const aclTensor* const* value, uint64_t size) {
  return create<aclTensorList>(__func__, [&] {
    REQUIRE(value, kNnNullPointer, "value is null");
    for (uint64_t i = 0; i < size; ++i) described<Tensor>("a member", value[i]);
    return TensorList{{value, value + size}};
  });
}

int aclDestroyTensor(const aclTensor* tensor) {
  return call(__func__, [&] { destroy<Tensor>(tensor); });
}

int aclDestroyScalar(const aclScalar* scalar) {
  return call(__func__, [&] { destroy<Scalar>(scalar); });
}

int aclDestroyIntArray(const aclIntArray* array) {
  return call(__func__, [&] { destroy<IntArray>(array); });
}

int aclDestroyBoolArray(const aclBoolArray* array) {
  return call(__func__, [&] { destroy<BoolArray>(array); });
}

// Destroys the members too.
int aclDestroyTensorList(const aclTensorList* array) {
  return call(__func__, [&] {
    if (!array) return;
    for (const aclTensor* member : described<TensorList>("the list", array).members) {
      destroy<Tensor>(member);
    }
    destroy<TensorList>(array);
  });
}

}  // extern "C"
}  // namespace cann
