// The formulas of activations and their gradients. Each is named after its op.
#pragma once

#include "maths.cuh"

namespace tenplug {

// 1 / (1 + exp(-x)), and 1 minus that, both accurate in their tails.
template <class T>
struct Logistic {
  T value, complement;

  explicit Logistic(T x) {
    const T odds = exp(-fabs(x));
    const T large = 1 / (1 + odds), small = odds * large;
    value = x < 0 ? small : large;
    complement = x < 0 ? large : small;
  }
};

// The standard normal distribution's mass below `x`.
template <class T>
T normal_below(T x) {
  return erfc(x * T(-0.70710678118654752440)) * T(0.5);
}

// (1 + tanh(y)) / 2 is the logistic function of 2y. These are the coefficients of that 2y.
constexpr float64 kGeluLinear = 1.59576912160573071176;
constexpr float64 kGeluCubic = kGeluLinear * 0.044715;

template <class T>
Logistic<T> gelu_gate(T x) {
  return Logistic<T>(x * (T(kGeluLinear) + T(kGeluCubic) * x * x));
}

struct Relu {
  template <class T>
  static T of(T x) {
    return x <= 0 ? T{} : x;
  }
};

struct ReluBackward {
  template <class T>
  static T of(T grad, T out) {
    return out <= 0 ? T{} : grad;
  }
};

struct Sigmoid {
  template <class T>
  static T of(T x) {
    return Logistic<T>(x).value;
  }
};

struct Silu {
  template <class T>
  static T of(T x) {
    return x * Logistic<T>(x).value;
  }
};

struct SiluBackward {
  template <class T>
  static T of(T grad, T x) {
    const Logistic<T> gate(x);
    return grad * gate.value * (1 + x * gate.complement);
  }
};

struct Gelu {
  template <class T>
  static T of(T x) {
    return x * normal_below(x);
  }
};

struct GeluBackward {
  template <class T>
  static T of(T grad, T x) {
    const T density = exp(x * x * T(-0.5)) * T(0.39894228040143267794);
    return grad * (normal_below(x) + x * density);
  }
};

struct GeluTanh {
  template <class T>
  static T of(T x) {
    return x * gelu_gate(x).value;
  }
};

struct GeluTanhBackward {
  template <class T>
  static T of(T grad, T x) {
    const Logistic<T> gate = gelu_gate(x);
    const T spread = gate.value * gate.complement * x;
    return grad * (gate.value + spread * T(kGeluLinear) + spread * x * x * T(3 * kGeluCubic));
  }
};

}  // namespace tenplug
