// Element types, and the step from one known at run time to a C++ type.
#pragma once

#include <cstdint>
#include <type_traits>

namespace tenplug::cpu {

// In the order of `tenplug.plugin.DTYPES`.
enum class DType {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};

// Stored and converted, never computed with.
enum class Bool : uint8_t {};
enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};

template <class T>
concept Half = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

// The type that arithmetic on a stored T is done in.
template <class T>
using Computed = std::conditional_t<Half<T>, float, T>;

// Unsigned and at least as wide as int, so that arithmetic on it wraps instead of overflowing.
template <class T>
using Wrapping = std::make_unsigned_t<decltype(T() + T())>;

// Each `with_*` calls `visit(T())` for the C++ type T that it selects.

template <class Visit>
constexpr auto with_type(DType dtype, Visit visit) {
  // clang-format off
  switch (dtype) {
    case DType::kBool: return visit(Bool());
    case DType::kInt8: return visit(int8_t());
    case DType::kInt16: return visit(int16_t());
    case DType::kInt32: return visit(int32_t());
    case DType::kInt64: return visit(int64_t());
    case DType::kUInt8: return visit(uint8_t());
    case DType::kUInt16: return visit(uint16_t());
    case DType::kUInt32: return visit(uint32_t());
    case DType::kUInt64: return visit(uint64_t());
    case DType::kFloat16: return visit(Float16());
    case DType::kBFloat16: return visit(BFloat16());
    case DType::kFloat32: return visit(float());
    default: return visit(double());
  }
  // clang-format on
}

// For float32 and float64 only.
template <class Visit>
auto with_float(DType dtype, Visit visit) {
  return dtype == DType::kFloat32 ? visit(float()) : visit(double());
}

// For all four floating types.
template <class Visit>
auto with_float_or_half(DType dtype, Visit visit) {
  if (dtype == DType::kFloat16) return visit(Float16());
  return dtype == DType::kBFloat16 ? visit(BFloat16()) : with_float(dtype, visit);
}

// The unsigned integer of `bytes`, for code that only moves elements.
template <class Visit>
auto with_bits(int bytes, Visit visit) {
  if (bytes == 4) return visit(uint32_t());
  if (bytes == 8) return visit(uint64_t());
  return bytes == 2 ? visit(uint16_t()) : visit(uint8_t());
}

// For anything but half precision. Bool is computed with as the bytes 0 and 1.
template <class Visit>
auto with_arithmetic(DType dtype, Visit visit) {
  return with_type(dtype, [&]<class T>(T) {
    return visit(std::conditional_t<std::is_arithmetic_v<T>, T, uint8_t>());
  });
}

constexpr int size_of(DType dtype) {
  return with_type(dtype, [](auto value) { return static_cast<int>(sizeof value); });
}

constexpr bool is_half(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}

constexpr bool is_float(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat64;
}

}  // namespace tenplug::cpu
