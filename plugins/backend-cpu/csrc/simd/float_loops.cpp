// Arithmetic, elementary functions and activations on float32 and float64.
#include "simd/elementary.h"
#include "simd/make_loop.h"

namespace tenplug::cpu {
namespace {

template <class T>
T python_remainder(T a, T b) {
  const T rest = std::fmod(a, b);
  if (rest == 0) return std::copysign(T(0), b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T>
T python_floor_divide(T a, T b) {
  if (b == 0) return a / b;
  // Flooring a / b would be wrong where the quotient rounds up to a whole number.
  const T rest = std::fmod(a, b);
  const T quotient = std::rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
  return quotient == 0 ? std::copysign(T(0), a / b) : quotient;
}

// sigmoid(x) and 1 - sigmoid(x), each accurate where it is small.
template <class V>
struct Logistic {
  V value, complement;

  explicit Logistic(V x) {
    const V decay = exp(-magnitude(x));
    const V large = 1 / (decay + 1), small = decay * large;
    value = x < 0 ? small : large;
    complement = x < 0 ? large : small;
  }
};

// (1 + tanh(u)) / 2 is sigmoid(2u), so gelu_tanh is x * sigmoid(x * (linear + cubic * x**2)).
template <class T>
constexpr T kGeluLinear = 4 * kNormalPeak;
template <class T>
constexpr T kGeluCubic = 4 * kNormalPeak * 0.044715;

template <class T>
Logistic<Vector<T>> gelu_tanh_gate(Vector<T> x) {
  return Logistic(x * (kGeluLinear<T> + kGeluCubic<T> * x * x));
}

template <class T>
Loop arithmetic(std::string_view op) {
  using V = Vector<T>;
  if (op == "add") return vector_loop<T, 2>([](V a, V b) { return a + b; });
  if (op == "subtract") return vector_loop<T, 2>([](V a, V b) { return a - b; });
  if (op == "multiply") return vector_loop<T, 2>([](V a, V b) { return a * b; });
  if (op == "divide") return vector_loop<T, 2>([](V a, V b) { return a / b; }, 2);
  if (op == "maximum") return vector_loop<T, 2>([](V a, V b) { return maximum(a, b); });
  if (op == "minimum") return vector_loop<T, 2>([](V a, V b) { return minimum(a, b); });
  if (op == "negative") return vector_loop<T, 1>([](V x) { return -x; });
  if (op == "abs") return vector_loop<T, 1>([](V x) { return magnitude(x); });
  if (op == "floor") return vector_loop<T, 1>([](V x) { return round_down(x); });
  if (op == "ceil") return vector_loop<T, 1>([](V x) { return -round_down(-x); });
  if (op == "trunc") {
    return vector_loop<T, 1>([](V x) { return times_sign(round_down(magnitude(x)), x); });
  }
  if (op == "sign") {
    return vector_loop<T, 1>([](V x) {
      return x == 0 ? V() : x == x ? times_sign(splat<T>(1), x) : x;
    });
  }
  if (op == "copysign") {
    return vector_loop<T, 2>([](V a, V b) { return times_sign(magnitude(a), b); });
  }
  if (op == "round") return vector_loop<T, 1>([](V x) { return round_nearest(x); });
  if (op == "sqrt") return vector_loop<T, 1>([](V x) { return square_root(x); }, 2);
  if (op == "rsqrt") return vector_loop<T, 1>([](V x) { return 1 / square_root(x); }, 2);
  if (op == "clip") {
    return vector_loop<T, 3>([](V x, V low, V high) { return minimum(maximum(x, low), high); });
  }
  if (op == "floor_divide") {
    return element_loop<T, T, T>([](T a, T b) { return python_floor_divide(a, b); }, kScalarCost);
  }
  if (op == "remainder") {
    return element_loop<T, T, T>([](T a, T b) { return python_remainder(a, b); }, kScalarCost);
  }
  if (op == "pow") {
    const auto power = [](V a, V b) {
      if (!any_lane<V>(b != 2)) return a * a;
      for (int i = 0; i < kLanes<T>; ++i) a[i] = b[i] == 2 ? a[i] * a[i] : std::pow(a[i], b[i]);
      return a;
    };
    return vector_loop<T, 2>(power, kScalarCost);
  }
  return {};
}

template <class T>
constexpr int kCost = sizeof(T) == 4 ? kPolynomialCost : kScalarCost;

template <class T>
Loop elementary(std::string_view op) {
  using V = Vector<T>;
  const auto unary = [](auto function) { return vector_loop<T, 1>(function, kCost<T>); };
  if (op == "exp") return unary([](V x) { return exp(x); });
  if (op == "expm1") return unary([](V x) { return expm1(x); });
  if (op == "log") return unary([](V x) { return log(x); });
  if (op == "log1p") return unary([](V x) { return log1p(x); });
  if (op == "sin") return unary([](V x) { return sin(x); });
  if (op == "cos") return unary([](V x) { return cos(x); });
  if (op == "tanh") return unary([](V x) { return tanh(x); });
  if (op == "erf") return unary([](V x) { return erf(x); });
  if (op == "logaddexp") {
    const auto add = [](V a, V b) {
      const V gap = a == b ? V() : magnitude(a - b);  // Equal infinities have no difference.
      return maximum(a, b) + log1p(exp(-gap));
    };
    return vector_loop<T, 2>(add, 2 * kCost<T>);
  }
  return {};
}

// Functions that no model spends its time in.
template <class T>
Loop from_libm(std::string_view op) {
  const auto unary = [](auto function) { return element_loop<T, T>(function, kScalarCost); };
  const auto binary = [](auto function) { return element_loop<T, T, T>(function, kScalarCost); };
  if (op == "log2") return unary([](T x) { return std::log2(x); });
  if (op == "log10") return unary([](T x) { return std::log10(x); });
  if (op == "tan") return unary([](T x) { return std::tan(x); });
  if (op == "asin") return unary([](T x) { return std::asin(x); });
  if (op == "acos") return unary([](T x) { return std::acos(x); });
  if (op == "atan") return unary([](T x) { return std::atan(x); });
  if (op == "sinh") return unary([](T x) { return std::sinh(x); });
  if (op == "cosh") return unary([](T x) { return std::cosh(x); });
  if (op == "asinh") return unary([](T x) { return std::asinh(x); });
  if (op == "acosh") return unary([](T x) { return std::acosh(x); });
  if (op == "atanh") return unary([](T x) { return std::atanh(x); });
  if (op == "atan2") return binary([](T a, T b) { return std::atan2(a, b); });
  if (op == "hypot") return binary([](T a, T b) { return std::hypot(a, b); });
  if (op == "nextafter") return binary([](T a, T b) { return std::nextafter(a, b); });
  return {};
}

template <class T>
Loop activation(std::string_view op) {
  using V = Vector<T>;
  const auto forward = [](auto function) { return vector_loop<T, 1>(function, kCost<T>); };
  const auto backward = [](auto function) { return vector_loop<T, 2>(function, kCost<T>); };
  if (op == "relu") return vector_loop<T, 1>([](V x) { return at_least(x, 0); });
  if (op == "relu_backward") {
    return vector_loop<T, 2>([](V grad, V out) { return out <= 0 ? V() : grad; });
  }
  if (op == "sigmoid") return forward([](V x) { return Logistic(x).value; });
  if (op == "silu") return forward([](V x) { return x * Logistic(x).value; });
  if (op == "silu_backward") {
    return backward([](V grad, V x) {
      const Logistic gate(x);
      return grad * gate.value * (1 + x * gate.complement);
    });
  }
  if (op == "gelu") return forward([](V x) { return x * normal(x).below; });
  if (op == "gelu_backward") {
    return backward([](V grad, V x) {
      const Normal<V> at = normal(x);
      return grad * (at.below + x * at.density);
    });
  }
  if (op == "gelu_tanh") return forward([](V x) { return x * gelu_tanh_gate<T>(x).value; });
  if (op == "gelu_tanh_backward") {
    return backward([](V grad, V x) {
      const Logistic<V> gate = gelu_tanh_gate<T>(x);
      const V spread = gate.value * gate.complement * x;
      return grad * (gate.value + spread * kGeluLinear<T> + spread * x * x * (3 * kGeluCubic<T>));
    });
  }
  return {};
}

}  // namespace

Loop float_loop(std::string_view op, DType dtype) {
  return with_float(dtype, [&]<class T>(T) {
    for (const auto family : {arithmetic<T>, elementary<T>, from_libm<T>, activation<T>}) {
      if (const Loop loop = family(op); loop.run) return loop;
    }
    return Loop();
  });
}

}  // namespace tenplug::cpu
