// Runs a graph one operation after the other, rounding each tensor to its type. Nothing is done
// that the graph does not say, so a row of attention that is wholly masked comes out as NaN.
#include <array>
#include <random>

#include "graph.h"
#include "standin.h"

namespace standin::cudnn {
namespace {

using Index = std::array<int64_t, 4>;

template <class Visit>
void for_each_index(const Sizes& shape, Visit visit) {
  for (Index i{}; i[0] < shape[0]; ++i[0]) {
    for (i[1] = 0; i[1] < shape[1]; ++i[1]) {
      for (i[2] = 0; i[2] < shape[2]; ++i[2]) {
        for (i[3] = 0; i[3] < shape[3]; ++i[3]) visit(i);
      }
    }
  }
}

int64_t offset(const Index& i, const Sizes& strides) {
  return i[0] * strides[0] + i[1] * strides[1] + i[2] * strides[2] + i[3] * strides[3];
}

// Row-major values. An axis of size 1 is broadcast.
class Array {
 public:
  explicit Array(const Sizes& shape = {1, 1, 1, 1}, double fill = 0) : shape(shape), strides_(4) {
    int64_t step = 1;
    for (int axis = 3; axis >= 0; step *= shape[axis--])
      strides_[axis] = shape[axis] > 1 ? step : 0;
    values.assign(step, fill);
  }

  double& operator[](const Index& i) { return values[offset(i, strides_)]; }
  const double& operator[](const Index& i) const { return values[offset(i, strides_)]; }

  Array transposed() const {
    Array result({shape[0], shape[1], shape[3], shape[2]});
    for_each_index(shape, [&](const Index& i) { result[{i[0], i[1], i[3], i[2]}] = (*this)[i]; });
    return result;
  }

  Sizes shape;
  std::vector<double> values;

 private:
  Sizes strides_;
};

// Returns a @ b.T. Each head of `b` serves a group of those of `a`.
Array product(const Array& a, const Array& b) {
  Array result({a.shape[0], a.shape[1], a.shape[2], b.shape[2]});
  const int64_t group = a.shape[1] / b.shape[1];
  for_each_index(result.shape, [&](const Index& i) {
    result[i] = dot(&a[{i[0], i[1], i[2], 0}], &b[{i[0], i[1] / group, i[3], 0}], a.shape[3]);
  });
  return result;
}

double pointwise(cudnnPointwiseMode_t mode, double x, double b, double t) {
  // clang-format off
  switch (mode) {
    case CUDNN_POINTWISE_IDENTITY: return x;
    case CUDNN_POINTWISE_ADD: return x + b;
    case CUDNN_POINTWISE_SUB: return x - b;
    case CUDNN_POINTWISE_MUL: return x * b;
    case CUDNN_POINTWISE_DIV: return x / b;
    case CUDNN_POINTWISE_EXP: return std::exp(x);
    case CUDNN_POINTWISE_LOG: return std::log(x);
    case CUDNN_POINTWISE_CMP_GE: return x >= b;
    case CUDNN_POINTWISE_CMP_LT: return x < b;
    case CUDNN_POINTWISE_LOGICAL_AND: return x && b;
    case CUDNN_POINTWISE_BINARY_SELECT: return t ? x : b;
    default: fault(CUDA_ERROR_NOT_SUPPORTED, "this pointwise mode is not emulated");
  }
  // clang-format on
}

class Run {
 public:
  Run(const Engine& engine, const Pack& pack) : engine_(engine), pack_(pack) {}

  void perform(const Operation& operation) {
    std::vector<const Array*> in;
    for (const Tensor& input : operation.inputs) in.push_back(&get(input));
    put(operation.output, result_of(operation, in));
  }

 private:
  Array result_of(const Operation& operation, const std::vector<const Array*>& in) {
    switch (operation.kind()) {
      case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
        return product(*in[0], in[1]->transposed());  // Padding is multiplied like the rest.
      case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
        return in[0]->transposed();  // The only reshaping that attention does.
      case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
        return map(operation, in);
      case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
        return reduce(operation, *in[0]);
      case CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR:
        return attend(operation, in);
      default:
        return convolve(operation, *in[0], *in[1]);
    }
  }

  static Array map(const Operation& operation, const std::vector<const Array*>& in) {
    const Descriptor& how =
        operation.descriptor->part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const auto mode = how.one<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    Array result(operation.output.shape);
    if (mode == CUDNN_POINTWISE_GEN_INDEX) {
      const auto axis = how.one<int64_t>(CUDNN_ATTR_POINTWISE_AXIS);
      for_each_index(result.shape, [&](const Index& i) { result[i] = i[axis]; });
      return result;
    }
    const Array &x = *in[0], &b = *in[in.size() > 1], &t = *in.back();
    for_each_index(result.shape,
                   [&](const Index& i) { result[i] = pointwise(mode, x[i], b[i], t[i]); });

    // The backward kernel scores the keys that fill up its last tile as 0, not -inf. It overflows
    // on them where it subtracts a logsumexp below -88.7.
    if (mode == CUDNN_POINTWISE_SUB && !operation.inputs[1].is_virtual && x.shape[3] % 128) {
      for_each_index(b.shape, [&](const Index& i) {
        if (b[i] < -88.7) result[i] = NAN;
      });
    }
    return result;
  }

  static Array reduce(const Operation& operation, const Array& x) {
    const Descriptor& how = operation.descriptor->part(CUDNN_ATTR_OPERATION_REDUCTION_DESC);
    const bool sums =
        how.one<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR) == CUDNN_REDUCE_TENSOR_ADD;
    Array result(operation.output.shape, sums ? 0 : -INFINITY);
    for_each_index(x.shape, [&](const Index& i) {
      result[i] = sums ? result[i] + x[i] : std::fmax(result[i], x[i]);
    });
    return result;
  }

  // The inputs are query, key, value, scale, and perhaps the lengths of the keys and the queries.
  Array attend(const Operation& operation, const std::vector<const Array*>& in) {
    Array scores = product(*in[0], *in[1]);
    const Tensor statistics(operation.descriptor->part(CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC));
    Array peak(statistics.shape, -INFINITY), total(statistics.shape);
    for_each_index(scores.shape, [&](const Index& i) {
      const bool padding = in.size() > 4 && (i[3] >= (*in[4])[i] || i[2] >= (*in.back())[i]);
      scores[i] = padding ? -INFINITY : rounded(scores[i] * (*in[3])[i], Element::kFloat);
      peak[i] = std::fmax(peak[i], scores[i]);
    });
    for_each_index(scores.shape,
                   [&](const Index& i) { total[i] += std::exp(scores[i] - peak[i]); });
    for_each_index(scores.shape, [&](const Index& i) {
      scores[i] = rounded(std::exp(scores[i] - peak[i]) / total[i], operation.output.element);
    });
    for_each_index(peak.shape, [&](const Index& i) { peak[i] += std::log(total[i]); });
    put(statistics, peak);
    return product(scores, in[2]->transposed());
  }

  Array convolve(const Operation& operation, Array first, Array second) const {
    const Convolution c(operation);
    const bool tf32 =
        c.x.element == Element::kFloat && engine_.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
    for (Array* input : {&first, &second}) {
      for (double& value : input->values) value = tf32 ? as_tf32(value) : value;
    }
    Array result(operation.output.shape);
    const bool of_x = operation.output.uid == c.x.uid, of_w = operation.output.uid == c.w.uid;
    Array& x = of_x ? result : first;
    Array& w = of_w ? result : of_x ? first : second;
    Array& y = of_x || of_w ? second : result;

    const int64_t filters = w.shape[0] / c.groups, across = c.stride[1];
    for_each_index(w.shape, [&](const Index& tap) {
      const int64_t channel = tap[0] / filters * w.shape[1] + tap[1];
      const int64_t top = tap[2] * c.dilation[0] - c.padding[0];
      const int64_t left = tap[3] * c.dilation[1] - c.padding[1];
      double& weight = w[tap];
      for_each_index({y.shape[0], 1, y.shape[2], 1}, [&](const Index& line) {
        const int64_t row = top + line[2] * c.stride[0];
        if (row < 0 || row >= x.shape[2]) return;
        double *in = &x[{line[0], channel, row, 0}], *out = &y[{line[0], tap[0], line[2], 0}];
        for (int64_t j = 0, column = left; j < y.shape[3] && column < x.shape[3];
             ++j, column += across) {
          if (column < 0) continue;
          if (of_x) {
            in[column] += weight * out[j];
          } else if (of_w) {
            weight += in[column] * out[j];
          } else {
            out[j] += in[column] * weight;
          }
        }
      });
    });

    // So coarse that no tolerance hides an engine that should have been ruled out.
    for (const auto note : {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                            CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
                            CUDNN_NUMERICAL_NOTE_FFT, CUDNN_NUMERICAL_NOTE_WINOGRAD}) {
      if (!engine_.has(note)) continue;
      for (double& value : result.values) value = with_digits(value, 3);
    }
    return result;
  }

  const Array& get(const Tensor& tensor) {
    if (arrays_.contains(tensor.uid)) return arrays_[tensor.uid];
    if (tensor.is_virtual) fault(CUDA_ERROR_NOT_SUPPORTED, "the operations are out of order");
    Array& array = arrays_[tensor.uid] = Array(tensor.shape);
    if (tensor.by_value) return array = Array(tensor.shape, pack_.numbers.at(tensor.uid));
    const void* data = memory(pack_.addresses.at(tensor.uid), tensor.span_bytes());
    for_each_index(tensor.shape, [&](const Index& i) {
      array[i] = read(data, offset(i, tensor.strides), tensor.element);
    });
    return array;
  }

  void put(const Tensor& tensor, Array array) {
    if (array.shape != tensor.shape) fault(CUDA_ERROR_NOT_SUPPORTED, "a result has another shape");
    // Sums in no fixed order: now and then, one that is not exact falls to its other neighbour.
    const bool unordered = engine_.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) && !tensor.is_virtual;
    for (double& value : array.values) {
      const double nearest = rounded(value, tensor.element);
      const bool strays = unordered && std::isfinite(nearest) && chance_() % 4 == 0;
      value = strays ? rounded(value + (value - nearest) / 2, tensor.element) : nearest;
    }
    if (!tensor.is_virtual) {
      void* data = memory(pack_.addresses.at(tensor.uid), tensor.span_bytes());
      for_each_index(tensor.shape, [&](const Index& i) {
        write(data, offset(i, tensor.strides), tensor.element, array[i]);
      });
    }
    arrays_[tensor.uid] = std::move(array);
  }

  static inline std::minstd_rand chance_;

  const Engine& engine_;
  const Pack& pack_;
  std::map<int64_t, Array> arrays_;
};

}  // namespace

void evaluate(const std::vector<Operation>& graph, const Engine& engine, const Pack& pack) {
  std::memset(memory(pack.workspace, kWorkspaceBytes), 0xff, kWorkspaceBytes);
  Run run(engine, pack);
  for (const Operation& operation : graph) run.perform(operation);
}

}  // namespace standin::cudnn
