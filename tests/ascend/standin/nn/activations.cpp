// Activations and their gradients.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "base/elementwise.h"

namespace cann {
namespace {

constexpr double kGeluCubic = 0.044715;
constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// GELU is x times this share.
double gelu_share(double x, bool by_tanh) {
  if (by_tanh) return sigmoid(2 * kRootOfTwoOverPi * (x + kGeluCubic * x * x * x));
  return std::erfc(-x / std::numbers::sqrt2) / 2;
}

double gelu_slope(double x, bool by_tanh) {
  const double share = gelu_share(x, by_tanh);
  if (!by_tanh) return share + x * kRootOfTwoOverPi / 2 * std::exp(-x * x / 2);
  return share + x * share * (1 - share) * 2 * kRootOfTwoOverPi * (1 + 3 * kGeluCubic * x * x);
}

Kernel softmax(const Tensor& x, int64_t dim, const Tensor& out, bool logarithm) {
  const int axis = x.axis(dim);
  const int64_t length = x.length(axis);
  out.shaped(x.shape);
  return [=] {
    Reals values = load<double>(x.with_last({axis}));
    for (double* row = values.data(); row < values.data() + values.size(); row += length) {
      const double top = *std::max_element(row, row + length);
      double total = 0;
      for (int64_t i = 0; i < length; ++i) total += std::exp(row[i] -= top);
      for (int64_t i = 0; i < length; ++i) {
        row[i] = logarithm ? row[i] - std::log(total) : std::exp(row[i]) / total;
      }
    }
    store_as(out.with_last({axis}), x.dtype, values);
  };
}

Kernel softmax_gradient(Op& op, const aclTensor* gradOutput, const aclTensor* output, int64_t dim,
                        const aclTensor* out, bool logarithm) {
  const Tensor dy = op.input("gradOutput", gradOutput, kCoreFloats).ranked(logarithm ? 1 : 0);
  const Tensor y = op.input("output", output, kCoreFloats).like(dy);
  const Tensor dx = op.output("out", out, kCoreFloats).shaped(dy.shape);
  const int axis = dy.axis(dim);
  const int64_t length = dy.length(axis);
  return [=] {
    Reals grads = load<double>(dy.with_last({axis}));
    const Reals results = load<double>(y.with_last({axis}));
    for (size_t start = 0; start < grads.size(); start += length) {
      double total = 0;
      for (size_t i = start; i < start + length; ++i)
        total += grads[i] * (logarithm ? 1 : results[i]);
      for (size_t i = start; i < start + length; ++i) {
        grads[i] =
            logarithm ? grads[i] - std::exp(results[i]) * total : (grads[i] - total) * results[i];
      }
    }
    store_as(dx.with_last({axis}), dy.dtype, grads);
  };
}

}  // namespace

ACLNN(Relu, const aclTensor* self, const aclTensor* out) {
  const auto relu = [](auto x) { return x <= 0 ? 0 : x; };
  return map_alike(op, self, out, kCoreFloats | kIndices | kI8, relu, relu);
}

ACLNN(ThresholdBackward, const aclTensor* gradOutput, const aclTensor* self,
      const aclScalar* threshold, aclTensor* out) {
  const Tensor dy = op.input("gradOutput", gradOutput, kCoreFloats | kI32 | kI8 | kU8);
  const Tensor x = op.input("self", self, dy.dtype), dx = op.output("out", out, dy.dtype);
  const double limit = op.scalar("threshold", threshold, kCoreFloats | kIndices | kI8 | kU8).real;
  const auto pass = [=](auto grad, auto value) { return value <= limit ? 0 : grad; };
  return zip(op, dy, x, dx, dy.dtype, pass, pass);
}

ACLNN(Sigmoid, const aclTensor* self, aclTensor* out) {
  const Tensor x = op.input("self", self, kCoreFloats);
  return map(op, x, op.output("out", out, kCoreFloats), x.dtype, sigmoid);
}

ACLNN(Silu, const aclTensor* self, aclTensor* out) {
  return map_alike(op, self, out, kCoreFloats, [](double x) { return x * sigmoid(x); });
}

ACLNN(SiluBackward, const aclTensor* gradOutput, const aclTensor* self, aclTensor* gradInput) {
  const Tensor dy = op.input("gradOutput", gradOutput, kCoreFloats).ranked(1);
  const Tensor x = op.input("self", self, kCoreFloats).like(dy);
  const Tensor dx = op.output("gradInput", gradInput, dy.dtype);
  return zip(op, dy, x, dx, dy.dtype, [](double grad, double value) {
    return grad * sigmoid(value) * (1 + value * sigmoid(-value));
  });
}

ACLNN(GeluV2, const aclTensor* x, int64_t approximate, aclTensor* y) {
  CHECK(approximate == 0 || approximate == 1, "approximate is %ld, not 0 or 1", approximate);
  const auto gelu = [=](double value) { return value * gelu_share(value, approximate); };
  return map_alike(op, x, y, kCoreFloats, gelu);
}

ACLNN(GeluBackwardV2, const aclTensor* gradOutput, const aclTensor* self, char* approximate,
      aclTensor* gradInput) {
  REQUIRE(approximate, kNnNullPointer, "approximate is null");
  const bool by_tanh = std::strcmp(approximate, "tanh") == 0;
  CHECK(by_tanh || std::strcmp(approximate, "none") == 0, "approximate is not none or tanh");
  const Tensor dy = op.input("gradOutput", gradOutput, kCoreFloats);
  const Tensor x = op.input("self", self, kCoreFloats);
  const Tensor dx = op.output("gradInput", gradInput, promote(dy.dtype, x.dtype));
  return zip(op, dy, x, dx, dx.dtype,
             [=](double grad, double value) { return grad * gelu_slope(value, by_tanh); });
}

ACLNN(Softmax, const aclTensor* self, int64_t dim, aclTensor* out) {
  return softmax(op.input("self", self, kFloats), dim, op.output("out", out, kFloats), false);
}

ACLNN(LogSoftmax, const aclTensor* self, int64_t dim, aclTensor* out) {
  const Tensor x = op.input("self", self, kFloats).ranked(1);
  return softmax(x, dim, op.output("out", out, kFloats), true);
}

ACLNN(SoftmaxBackward, const aclTensor* gradOutput, const aclTensor* output, int64_t dim,
      aclTensor* out) {
  return softmax_gradient(op, gradOutput, output, dim, out, false);
}

ACLNN(LogSoftmaxBackward, const aclTensor* gradOutput, const aclTensor* output, int64_t dim,
      aclTensor* out) {
  return softmax_gradient(op, gradOutput, output, dim, out, true);
}

}  // namespace cann
