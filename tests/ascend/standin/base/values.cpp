#include "base/values.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "runtime/memory.h"

namespace cann {
namespace {

// Keeps a test of a huge tensor from exhausting the host.
constexpr int64_t kMostLoadedElements = int64_t{1} << 28;

template <int kMantissa>
struct Half {
  explicit Half(double value) : bits(narrow(value, kMantissa)) {}
  operator double() const { return widen(bits, kMantissa); }
  uint16_t bits;
};

struct Truth {
  explicit Truth(double value) : byte(value != 0) {}
  operator int() const { return byte != 0; }
  uint8_t byte;
};

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
    if (std::is_same_v<To, uint64_t> && value >= 0x1p63 && value < 0x1p64) return To(value);
    return To(to_integer(value));
  } else {
    return To(value);
  }
}

// Calls `use` with a typed pointer to the tensor's storage.
template <class Use>
void with_elements(const Tensor& tensor, Use use) {
  const Allocation& allocation = *allocation_at(tensor.storage);
  void* storage = allocation.contents + (tensor.storage - allocation.address);
  switch (tensor.dtype) {
    case kF16:
      return use(static_cast<Half<kF16Mantissa>*>(storage));
    case kBF16:
      return use(static_cast<Half<kBF16Mantissa>*>(storage));
    case kF32:
      return use(static_cast<float*>(storage));
    case kF64:
      return use(static_cast<double*>(storage));
    case kI8:
      return use(static_cast<int8_t*>(storage));
    case kI16:
      return use(static_cast<int16_t*>(storage));
    case kI32:
      return use(static_cast<int32_t*>(storage));
    case kI64:
      return use(static_cast<int64_t*>(storage));
    case kU8:
      return use(static_cast<uint8_t*>(storage));
    case kU16:
      return use(static_cast<uint16_t*>(storage));
    case kU32:
      return use(static_cast<uint32_t*>(storage));
    case kU64:
      return use(static_cast<uint64_t*>(storage));
    default:
      return use(static_cast<Truth*>(storage));
  }
}

// The two conversions to integers that A2 and A3 get right only within a range.
void spoil_cast(Integers& values, const Tensor& from, DType to) {
  if (from.dtype == kI32 && to == kI8) {
    for (int64_t& value : values) value = value > -2048 && value < 1920 ? value : kSpoiled;
  } else if (from.dtype == kF64 && to == kU8) {
    for (int64_t& value : values) value = value >= 0 ? value : kSpoiled;
  }
}

}  // namespace

void for_each_run(const Tensor& tensor, const RunVisitor& visit) {
  if (tensor.size() == 0) return;
  int outer = tensor.rank();
  int64_t length = 1, stride = 0;
  for (; outer > 0; length *= tensor.shape[--outer]) {
    if (length == 1) stride = tensor.strides[outer - 1];
    if (tensor.shape[outer - 1] != 1 && tensor.strides[outer - 1] != length * stride) break;
  }
  int64_t index[kMostAxes] = {}, offset = tensor.offset;
  for (int64_t runs = tensor.size() / length; runs > 0; --runs) {
    visit(offset, length, stride);
    for (int axis = outer - 1; axis >= 0; --axis) {
      offset += tensor.strides[axis];
      if (++index[axis] < tensor.shape[axis]) break;
      offset -= tensor.strides[axis] * index[axis];
      index[axis] = 0;
    }
  }
}

template <class T>
std::vector<T> load(const Tensor& tensor) {
  REQUIRE(tensor.size() <= kMostLoadedElements, kCoreFault, "%s is too large for the stand-in",
          tensor.name);
  std::vector<T> values(tensor.size());
  T* next = values.data();
  for_each_run(tensor, [&](int64_t offset, int64_t length, int64_t stride) {
    with_elements(tensor, [=](auto* elements) {
      for (int64_t i = 0; i < length; ++i) next[i] = convert<T>(elements[offset + i * stride]);
    });
    next += length;
  });
  return values;
}

template <class T>
void store(const Tensor& tensor, const std::vector<T>& values) {
  if (!tensor) return;
  const T* next = values.data();
  const int64_t step = values.size() != 1;
  for_each_run(tensor, [&](int64_t offset, int64_t length, int64_t stride) {
    with_elements(tensor, [=]<class Element>(Element* elements) {
      for (int64_t i = 0; i < length; ++i) {
        elements[offset + i * stride] = convert<Element>(next[i * step]);
      }
    });
    next += length * step;
  });
}

template Reals load(const Tensor&);
template Floats load(const Tensor&);
template Integers load(const Tensor&);
template void store(const Tensor&, const Reals&);
template void store(const Tensor&, const Floats&);
template void store(const Tensor&, const Integers&);

Reals load_reals(const Tensor& tensor, DType dtype) {
  Reals values = load<double>(tensor);
  if (tensor.dtype == dtype) return values;
  for (double& value : values) value = round_to(dtype, value);
  return values;
}

Integers load_integers(const Tensor& tensor, DType dtype) {
  if (dtype == kBool && is_float(tensor.dtype)) {
    Integers truths;
    for (const double value : load<double>(tensor)) truths.push_back(value != 0);
    return truths;
  }
  Integers values = load<int64_t>(tensor);
  if (tensor.dtype == dtype) return values;
  if (spoiling()) spoil_cast(values, tensor, dtype);
  for (int64_t& value : values) value = wrap_to(dtype, value);
  return values;
}

Reals load_or(const Tensor& tensor, int64_t count, double otherwise) {
  return tensor ? load<double>(tensor) : Reals(count, otherwise);
}

void copy(const Tensor& to, const Tensor& from) {
  if (to.dtype == from.dtype) return store(to.bits(), load<int64_t>(from.bits()));
  if (to.dtype == kF32) return store(to, load<float>(from));
  if (is_float(to.dtype) || (to.dtype == kU64 && is_float(from.dtype))) {
    return store(to, load<double>(from));
  }
  store(to, load_integers(from, to.dtype));
}

bool spoiling() {
  static const bool spoil = option("UNPROMISED", "spoiled") == "spoiled";
  return spoil;
}

}  // namespace cann
