// Layer, RMS and batch normalisation. Each works on rows: the trailing axes, or a channel.
#include <cmath>

#include "base/op.h"

namespace cann {
namespace {

struct Moments {
  Reals mean, variance;
};

// Without centring, the mean is 0 and the variance is the mean square.
Moments moments_of(const Reals& values, int64_t rows, bool centred) {
  Moments moments{Reals(rows), Reals(rows)};
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t length = values.size() / rows;
    const double* first = values.data() + row * length;
    double sum = 0, squares = 0;
    for (int64_t i = 0; centred && i < length; ++i) sum += first[i];
    const double mean = moments.mean[row] = length ? sum / length : 0;
    for (int64_t i = 0; i < length; ++i) squares += (first[i] - mean) * (first[i] - mean);
    moments.variance[row] = squares / length;
  }
  return moments;
}

Reals inverse_deviations(Reals variances, double eps) {
  for (double& variance : variances) variance = 1 / std::sqrt(variance + eps);
  return variances;
}

template <class Visit>
void for_each_element(size_t size, size_t rows, Visit visit) {
  for (size_t row = 0, i = 0; row < rows; ++row) {
    for (size_t column = 0, length = size / rows; column < length; ++column)
      visit(i++, row, column);
  }
}

Reals standardised(Reals values, const Reals& mean, const Reals& rstd) {
  for_each_element(values.size(), rstd.size(), [&](size_t i, size_t row, size_t) {
    values[i] = (values[i] - mean[row]) * rstd[row];
  });
  return values;
}

// The gradient of the input, from `grads`, which is that of `normal`.
Reals unstandardised(Reals grads, const Reals& normal, const Reals& rstd, bool centred) {
  Reals sums(rstd.size()), products(rstd.size());
  for_each_element(grads.size(), rstd.size(), [&](size_t i, size_t row, size_t) {
    sums[row] += centred ? grads[i] : 0;
    products[row] += grads[i] * normal[i];
  });
  const double share = double(rstd.size()) / grads.size();
  for_each_element(grads.size(), rstd.size(), [&](size_t i, size_t row, size_t) {
    grads[i] = (grads[i] - (sums[row] + normal[i] * products[row]) * share) * rstd[row];
  });
  return grads;
}

// The shape of `x` with the axes of `trailing` set to 1.
Shape statistics_shape(const Tensor& x, const Shape& trailing) {
  const int first = x.rank() - int(trailing.size());
  CHECK(
      !trailing.empty() && first >= 0 && Shape(x.shape.begin() + first, x.shape.end()) == trailing,
      "%s has the shape %s, which does not end in %s", x.name, show(x.shape).c_str(),
      show(trailing).c_str());
  Shape shape(x.shape.begin(), x.shape.begin() + first);
  shape.resize(x.rank(), 1);
  return shape;
}

struct Affine {
  Tensor weight, bias;
};

Affine read_affine(Op& op, const aclTensor* weight, const aclTensor* bias, const Tensor& x,
                   const Shape& shape) {
  const Tensor scale = op.optional_input("weightOptional", weight, x.dtype | kF32).shaped(shape);
  const DTypes dtypes = scale ? scale.dtype : x.dtype | kF32;
  return {scale, op.optional_input("biasOptional", bias, dtypes).shaped(shape)};
}

// The backward pass of a norm over trailing axes. Without a mean, it is not centred.
void trailing_gradients(const Tensor& dy, const Tensor& x, const Tensor& mean, const Tensor& rstd,
                        const Tensor& weight, int64_t length, const Tensor& dx, const Tensor& dw,
                        const Tensor& db) {
  const Reals scales = load<double>(rstd), weights = load_or(weight, length, 1);
  const Reals normal = standardised(load<double>(x), load_or(mean, scales.size(), 0), scales);
  Reals grads = load<double>(dy), of_weight(length), of_bias(length);
  for_each_element(grads.size(), scales.size(), [&](size_t i, size_t, size_t column) {
    of_weight[column] += grads[i] * normal[i];
    of_bias[column] += grads[i];
    grads[i] *= weights[column];
  });
  store(dx, unstandardised(grads, normal, scales, bool(mean)));
  store(dw, of_weight);
  store(db, of_bias);
}

}  // namespace

// The page wants the statistics in the type of the input, but the source takes float32 too.
ACLNN(LayerNorm, const aclTensor* input, const aclIntArray* normalizedShape,
      const aclTensor* weightOptional, const aclTensor* biasOptional, double eps, aclTensor* out,
      aclTensor* meanOutOptional, aclTensor* rstdOutOptional) {
  const Tensor x = op.input("input", input, kCoreFloats);
  const Shape trailing = op.integers("normalizedShape", normalizedShape);
  const Shape shape = statistics_shape(x, trailing);
  const Affine affine = read_affine(op, weightOptional, biasOptional, x, trailing);
  const Tensor y = op.output("out", out, kCoreFloats).like(x);
  const Tensor mean = op.optional_output("meanOutOptional", meanOutOptional, x.dtype | kF32);
  const Tensor rstd = op.optional_output("rstdOutOptional", rstdOutOptional, x.dtype | kF32);
  mean.shaped(shape), rstd.shaped(shape);
  return [=] {
    Reals values = load<double>(x);
    const Moments moments = moments_of(values, product(shape), true);
    const Reals scales = inverse_deviations(moments.variance, float(eps));
    const Reals weights = load_or(affine.weight, product(trailing), 1);
    const Reals biases = load_or(affine.bias, product(trailing), 0);
    for_each_element(values.size(), scales.size(), [&](size_t i, size_t row, size_t column) {
      values[i] = (values[i] - moments.mean[row]) * scales[row] * weights[column] + biases[column];
    });
    store(y, values);
    store(mean, moments.mean);
    store(rstd, scales);
  };
}

ACLNN(LayerNormBackward, const aclTensor* gradOut, const aclTensor* input,
      const aclIntArray* normalizedShape, const aclTensor* mean, const aclTensor* rstd,
      const aclTensor* weightOptional, const aclTensor* biasOptional,
      const aclBoolArray* outputMask, aclTensor* gradInputOut, aclTensor* gradWeightOut,
      aclTensor* gradBiasOut) {
  const Tensor x = op.input("input", input, kCoreFloats).not_empty();
  const Tensor dy = op.input("gradOut", gradOut, kCoreFloats).like(x);
  const Shape trailing = op.integers("normalizedShape", normalizedShape);
  const Tensor means = op.input("mean", mean, x.dtype | kF32).shaped(statistics_shape(x, trailing));
  const Tensor scales = op.input("rstd", rstd, kCoreFloats).like(means);
  const Affine affine = read_affine(op, weightOptional, biasOptional, x, trailing);
  const DType dtype = affine.weight ? affine.weight.dtype
                      : affine.bias ? affine.bias.dtype
                                    : x.dtype;
  const Shape wanted = op.output_mask(outputMask);
  Tensor dx, dw, db;
  if (wanted[0]) dx = op.output("gradInputOut", gradInputOut, kCoreFloats).like(x);
  if (wanted[1]) dw = op.output("gradWeightOut", gradWeightOut, dtype).shaped(trailing);
  if (wanted[2]) db = op.output("gradBiasOut", gradBiasOut, dtype).shaped(trailing);
  return [=] {
    trailing_gradients(dy, x, means, scales, affine.weight, product(trailing), dx, dw, db);
  };
}

// An infinite element stays infinite, where PyTorch gives NaN.
ACLNN(RmsNorm, const aclTensor* x, const aclTensor* gamma, double epsilon, const aclTensor* yOut,
      const aclTensor* rstdOut) {
  const Tensor in = op.input("x", x, kCoreFloats);
  const Tensor weight = op.input("gamma", gamma, in.dtype | kF32).not_empty();
  const Tensor y = op.output("yOut", yOut, kCoreFloats).like(in);
  const Tensor rstd =
      op.output("rstdOut", rstdOut, kF32).shaped(statistics_shape(in, weight.shape));
  return [=] {
    Reals values = load<double>(in);
    const Reals weights = load<double>(weight);
    const Reals scales =
        inverse_deviations(moments_of(values, rstd.size(), false).variance, float(epsilon));
    for_each_element(values.size(), scales.size(), [&](size_t i, size_t row, size_t column) {
      if (!std::isinf(values[i])) values[i] *= scales[row] * weights[column];
    });
    store(y, values);
    store(rstd, scales);
  };
}

// rstd has the leading axes of x, as the page says, or is as RmsNorm wrote it.
ACLNN(RmsNormGrad, const aclTensor* dy, const aclTensor* x, const aclTensor* rstd,
      const aclTensor* gamma, const aclTensor* dxOut, const aclTensor* dgammaOut) {
  const Tensor in = op.input("x", x, kCoreFloats).ranked(2);
  const Tensor grad = op.input("dy", dy, kCoreFloats).like(in);
  const Tensor weight = op.input("gamma", gamma, in.dtype | kF32).ranked(1, in.rank() - 1);
  const Tensor scales = op.input("rstd", rstd, kF32);
  Shape shape = statistics_shape(in, weight.shape);
  if (scales.rank() != in.rank()) shape.resize(in.rank() - weight.rank());
  scales.shaped(shape);
  const Tensor dx = op.output("dxOut", dxOut, kCoreFloats).like(in);
  const Tensor dw = op.output("dgammaOut", dgammaOut, kF32).shaped(weight.shape);
  return [=] { trailing_gradients(grad, in, {}, scales, weight, weight.size(), dx, dw, {}); };
}

// On A2 and A3, saveInvstd is the variance, whatever its name says.
ACLNN(BatchNorm, const aclTensor* input, const aclTensor* weight, const aclTensor* bias,
      aclTensor* runningMean, aclTensor* runningVar, bool training, double momentum, double eps,
      aclTensor* output, aclTensor* saveMean, aclTensor* saveInvstd) {
  const Format format = channels_first("input", input);
  const Tensor x = op.input("input", input, kCoreFloats, format).ranked(2);
  const Tensor y = op.output("output", output, kCoreFloats, format).like(x);
  const int64_t channels = x.shape[1];
  const auto per_channel = [&](const char* name, const aclTensor* handle) {
    return op.optional_input(name, handle, kCoreFloats).shaped({channels});
  };
  const Affine affine{per_channel("weight", weight), per_channel("bias", bias)};
  const Tensor means = per_channel("runningMean", runningMean);
  const Tensor variances = per_channel("runningVar", runningVar);
  Tensor saved_mean, saved_variance;
  if (training) {
    saved_mean = op.output("saveMean", saveMean, kCoreFloats).shaped({channels});
    saved_variance = op.output("saveInvstd", saveInvstd, kCoreFloats).shaped({channels});
  }
  return [=] {
    if (x.size() == 0) return;
    Reals values = load<double>(x.swapped(0, 1));
    Moments running{load_or(means, channels, 0), load_or(variances, channels, 1)};
    const Moments used = training ? moments_of(values, channels, true) : running;
    const Reals scales = inverse_deviations(used.variance, float(eps));
    const Reals weights = load_or(affine.weight, channels, 1);
    const Reals biases = load_or(affine.bias, channels, 0);
    for_each_element(values.size(), channels, [&](size_t i, size_t row, size_t) {
      values[i] = (values[i] - used.mean[row]) * scales[row] * weights[row] + biases[row];
    });
    store(y.swapped(0, 1), values);
    if (!training) return;
    const double count = x.size() / channels, unbiasing = count / (count - 1);
    for (int64_t i = 0; i < channels; ++i) {
      running.mean[i] += momentum * (used.mean[i] - running.mean[i]);
      running.variance[i] += momentum * (used.variance[i] * unbiasing - running.variance[i]);
    }
    store(means, running.mean);
    store(variances, running.variance);
    store(saved_mean, used.mean);
    store(saved_variance, used.variance);
  };
}

// The page wants the tensors of the channels in the type of gradOut, but the source takes float32.
ACLNN(BatchNormBackward, const aclTensor* gradOut, const aclTensor* input, const aclTensor* weight,
      const aclTensor* runningMean, const aclTensor* runningVar, const aclTensor* saveMean,
      const aclTensor* saveInvstd, bool training, double eps, const aclBoolArray* outputMask,
      aclTensor* gradInput, aclTensor* gradWeight, aclTensor* gradBias) {
  const Format format = channels_first("input", input);
  const Tensor x = op.input("input", input, kCoreFloats, format).ranked(2);
  const Tensor dy = op.input("gradOut", gradOut, kCoreFloats, format).like(x);
  const int64_t channels = x.shape[1];
  const DTypes dtypes = x.dtype | kF32;
  const auto per_channel = [&](const char* name, const aclTensor* handle) {
    return op.optional_input(name, handle, dtypes).shaped({channels});
  };
  const Tensor scale = per_channel("weight", weight);
  const Tensor means =
      training ? per_channel("saveMean", saveMean) : per_channel("runningMean", runningMean);
  const Tensor variances =
      training ? per_channel("saveInvstd", saveInvstd) : per_channel("runningVar", runningVar);
  const Shape wanted = op.output_mask(outputMask);
  Tensor dx, dw, db;
  if (wanted[0]) dx = op.output("gradInput", gradInput, kCoreFloats, format).like(x);
  if (wanted[1]) dw = op.output("gradWeight", gradWeight, dtypes).shaped({channels});
  if (wanted[2]) db = op.output("gradBias", gradBias, dtypes).shaped({channels});
  return [=] {
    const Reals scales = inverse_deviations(load_or(variances, channels, 1), float(eps));
    const Reals weights = load_or(scale, channels, 1);
    const Reals normal =
        standardised(load<double>(x.swapped(0, 1)), load_or(means, channels, 0), scales);
    Reals grads = load<double>(dy.swapped(0, 1)), of_weight(channels), of_bias(channels);
    for_each_element(grads.size(), channels, [&](size_t i, size_t row, size_t) {
      of_weight[row] += grads[i] * normal[i];
      of_bias[row] += grads[i];
      grads[i] *= weights[row] * (training ? 1 : scales[row]);
    });
    if (dx) store(dx.swapped(0, 1), training ? unstandardised(grads, normal, scales, true) : grads);
    store(dw, of_weight);
    store(db, of_bias);
  };
}

}  // namespace cann
