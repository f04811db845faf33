// Arithmetic on integers and bool, comparisons, and selection.
#include <functional>

#include "simd/make_loop.h"

namespace tenplug::cpu {
namespace {

template <class T>
T negated(T x) {
  return -static_cast<Wrapping<T>>(x);
}

template <class T>
T floor_divide(T a, T b) {
  if (b == 0) return 0;
  if constexpr (std::is_signed_v<T>) {
    if (b == -1) return negated(a);  // The processor traps on the smallest integer over -1.
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
  }
  return a / b;
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0) return base != 1 && base != -1 ? 0 : exponent & 1 ? base : 1;
  }
  Wrapping<T> result = 1;
  for (Wrapping<T> square = base; exponent; exponent >>= 1, square *= square) {
    if (exponent & 1) result *= square;
  }
  return result;
}

template <class T>
bool shifts_everything_out(T distance) {
  return static_cast<std::make_unsigned_t<T>>(distance) >= 8 * sizeof(T);
}

// Ops that give the same bits whether or not the type is signed.
template <class T>
Loop wrapping(std::string_view op) {
  using W = Wrapping<T>;
  if (op == "add") return element_loop<T, T, T>(std::plus<W>());
  if (op == "subtract") return element_loop<T, T, T>(std::minus<W>());
  if (op == "multiply") return element_loop<T, T, T>(std::multiplies<W>());
  if (op == "negative") return element_loop<T, T>(std::negate<W>());
  if (op == "bitwise_and") return element_loop<T, T, T>(std::bit_and<T>());
  if (op == "bitwise_or") return element_loop<T, T, T>(std::bit_or<T>());
  if (op == "bitwise_xor") return element_loop<T, T, T>(std::bit_xor<T>());
  if (op == "bitwise_left_shift") {
    return element_loop<T, T, T>([](T a, T b) { return shifts_everything_out(b) ? 0 : W(a) << b; });
  }
  return {};
}

template <class T>
Loop sign_aware(std::string_view op) {
  if (op == "abs") return element_loop<T, T>([](T x) { return x > 0 ? x : negated(x); });
  if (op == "sign") return element_loop<T, T>([](T x) { return x > 0 ? 1 : -(x != 0); });
  if (op == "maximum") return element_loop<T, T, T>([](T a, T b) { return std::max(a, b); });
  if (op == "minimum") return element_loop<T, T, T>([](T a, T b) { return std::min(a, b); });
  if (op == "clip") {
    return element_loop<T, T, T, T>(
        [](T x, T low, T high) { return std::min(std::max(x, low), high); });
  }
  if (op == "bitwise_right_shift") {
    return element_loop<T, T, T>([](T a, T b) -> T {
      return shifts_everything_out(b) ? a >> (8 * sizeof(T) - 1) >> 1 : a >> b;
    });
  }
  if (op == "pow") return element_loop<T, T, T>([](T a, T b) { return power(a, b); }, kScalarCost);
  if (op == "floor_divide") {
    return element_loop<T, T, T>([](T a, T b) { return floor_divide(a, b); }, kScalarCost);
  }
  if (op == "remainder") {
    using W = Wrapping<T>;
    return element_loop<T, T, T>(
        [](T a, T b) { return b ? W(a) - W(floor_divide(a, b)) * W(b) : 0; }, kScalarCost);
  }
  return {};
}

}  // namespace

Loop integer_loop(std::string_view op, DType dtype) {
  if (dtype == DType::kBool && op == "add") op = "bitwise_or";
  if (dtype == DType::kBool && op == "subtract") op = "bitwise_xor";
  const Loop loop = with_bits(size_of(dtype), [&]<class T>(T) { return wrapping<T>(op); });
  if (loop.run) return loop;
  return with_arithmetic(dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) return sign_aware<T>(op);
    return Loop();
  });
}

Loop comparison_loop(std::string_view op, DType dtype) {
  return with_arithmetic(dtype, [&]<class T>(T) {
    if (op == "equal") return element_loop<uint8_t, T, T>(std::equal_to<T>());
    if (op == "not_equal") return element_loop<uint8_t, T, T>(std::not_equal_to<T>());
    if (op == "less") return element_loop<uint8_t, T, T>(std::less<T>());
    if (op == "less_equal") return element_loop<uint8_t, T, T>(std::less_equal<T>());
    return Loop();
  });
}

Loop where_loop(DType dtype) {
  return with_bits(size_of(dtype), []<class T>(T) {
    // Masking, because a branch would keep the compiler from loading both sides as vectors.
    return element_loop<T, uint8_t, T, T>(
        [](uint8_t condition, T a, T b) { return b ^ ((a ^ b) & negated<T>(condition != 0)); });
  });
}

}  // namespace tenplug::cpu
