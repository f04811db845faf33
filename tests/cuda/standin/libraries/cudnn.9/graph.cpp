// Which graphs are valid, and which engines can run them.
#include "graph.h"

#include <functional>
#include <numeric>

namespace standin::cudnn {
namespace {

constexpr auto kForward = CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR;
constexpr auto kBackwardData = CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR;
constexpr auto kBackwardFilter = CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR;

// The attributes that hold an operation's tensors. The output is the first.
const std::vector<Name>& ports_of(cudnnBackendDescriptorType_t kind) {
#define AT(name) CUDNN_ATTR_OPERATION_##name
  static const std::map<cudnnBackendDescriptorType_t, std::vector<Name>> kPorts = {
      {kForward, {AT(CONVOLUTION_FORWARD_Y), AT(CONVOLUTION_FORWARD_X), AT(CONVOLUTION_FORWARD_W)}},
      {kBackwardData,
       {AT(CONVOLUTION_BWD_DATA_DX), AT(CONVOLUTION_BWD_DATA_W), AT(CONVOLUTION_BWD_DATA_DY)}},
      {kBackwardFilter,
       {AT(CONVOLUTION_BWD_FILTER_DW), AT(CONVOLUTION_BWD_FILTER_X),
        AT(CONVOLUTION_BWD_FILTER_DY)}},
      {CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
       {AT(MATMUL_CDESC), AT(MATMUL_ADESC), AT(MATMUL_BDESC)}},
      {CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
       {AT(POINTWISE_YDESC), AT(POINTWISE_XDESC), AT(POINTWISE_BDESC), AT(POINTWISE_TDESC)}},
      {CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR, {AT(REDUCTION_YDESC), AT(REDUCTION_XDESC)}},
      {CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR, {AT(RESHAPE_YDESC), AT(RESHAPE_XDESC)}},
      {CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR,
       {AT(SDPA_FWD_ODESC), AT(SDPA_FWD_QDESC), AT(SDPA_FWD_KDESC), AT(SDPA_FWD_VDESC),
        AT(SDPA_FWD_SCALEDESC), AT(SDPA_FWD_SEQ_LEN_KVDESC), AT(SDPA_FWD_SEQ_LEN_QDESC)}},
  };
#undef AT
  require(kPorts.contains(kind), "this operation is not emulated");
  return kPorts.at(kind);
}

Element element_of(cudnnDataType_t type) {
  static const std::map<cudnnDataType_t, Element> kElements = {
      {CUDNN_DATA_HALF, Element::kHalf},   {CUDNN_DATA_BFLOAT16, Element::kBFloat16},
      {CUDNN_DATA_FLOAT, Element::kFloat}, {CUDNN_DATA_DOUBLE, Element::kDouble},
      {CUDNN_DATA_INT32, Element::kInt32}, {CUDNN_DATA_BOOLEAN, Element::kBoolean}};
  require(kElements.contains(type), "this data type is not emulated");
  return kElements.at(type);
}

// Whether a tensor has no gaps, with its axes in `order` from the fastest.
bool is_packed(const Tensor& x, std::initializer_list<int> order) {
  int64_t step = 1;
  for (const int axis : order) {
    if (x.strides[axis] != step) return false;
    step *= x.shape[axis];
  }
  return true;
}

const Descriptor& window_of(const Operation& operation) {
  const auto kind = operation.kind();
  return operation.descriptor->part(
      kind == kForward        ? CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC
      : kind == kBackwardData ? CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC
                              : CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC);
}

// The first operation is a convolution, and any others are its epilogue.
std::vector<Engine> convolution_engines(const std::vector<Operation>& graph) {
  const Operation& operation = graph[0];
  const auto each = [&](auto holds) {
    const auto fits = [&](const Tensor& x) { return x.is_virtual || holds(x); };
    return std::ranges::all_of(graph, [&](const Operation& step) {
      return std::ranges::all_of(step.inputs, fits) && fits(step.output);
    });
  };
  const Element element = operation.inputs[0].element;
  const auto compute = window_of(operation).one<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE);
  const bool last = each([](const Tensor& x) { return is_packed(x, {1, 3, 2, 0}); });
  const bool first = each([](const Tensor& x) { return is_packed(x, {3, 2, 1, 0}); });
  if (!each([&](const Tensor& x) { return x.element == element && x.count() <= INT32_MAX; }) ||
      element_of(compute) != (is_half(element) ? Element::kFloat : element) || !(first || last)) {
    return {};
  }
  constexpr auto kTensorCore = CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
  constexpr auto kUnordered = CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
  std::vector<Engine> engines = {{{CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS}, false},
                                 {{CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION}, false},
                                 {{CUDNN_NUMERICAL_NOTE_FFT}, false},
                                 {{CUDNN_NUMERICAL_NOTE_WINOGRAD}, false},
                                 {{kTensorCore, kUnordered}, false},
                                 {{kTensorCore}, true},
                                 {{kTensorCore}, false},
                                 {{kUnordered}, false},
                                 {{}, false}};
  // Only the gradients are summed with atomics.
  std::erase_if(engines, [&](const Engine& engine) {
    return operation.kind() == kForward && engine.has(kUnordered);
  });
  return engines;
}

// The matrices of attention are in half precision, and their lines start on multiples of 16 bytes.
bool suits_attention(const Tensor& x) {
  const int along = x.strides[3] == 1 ? 3 : 2;
  const auto fits = [&](int axis) { return axis == along || x.strides[axis] % 8 == 0; };
  return x.is_virtual || (is_half(x.element) && x.strides[along] == 1 && x.shape[along] % 8 == 0 &&
                          x.shape[along] <= 256 && fits(0) && fits(1) && fits(2) && fits(3));
}

std::vector<Engine> attention_engines(const std::vector<Operation>& graph) {
  Engine engine{{CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, true};
  for (const Operation& operation : graph) {
    const bool whole = operation.kind() == CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR;
    if (operation.is_convolution()) return {};
    if (whole || operation.kind() == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) {
      const auto first = operation.inputs.begin();
      if (!std::all_of(first, first + (whole ? 3 : 2), suits_attention)) return {};
      // The gradient of the queries may be gathered in float32, with atomics.
      if (operation.output.element == Element::kFloat && !operation.output.is_virtual) {
        engine.notes.push_back(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
      } else if (!suits_attention(operation.output)) {
        return {};
      }
    }
    for (const Tensor& x : operation.inputs) {
      const bool statistic = x.element == Element::kFloat && !x.is_virtual && x.shape[3] == 1;
      if (statistic && !is_packed(x, {3, 2, 1, 0})) return {};
    }
  }
  return {engine};
}

}  // namespace

Tensor::Tensor(const Descriptor& descriptor)
    : uid(descriptor.one<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
      alignment(descriptor.one<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)),
      element(element_of(descriptor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE))),
      shape(descriptor.list<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS)),
      strides(descriptor.list<int64_t>(CUDNN_ATTR_TENSOR_STRIDES)) {
  const auto flag = [&](Name name) { return descriptor.has(name) && descriptor.one<char>(name); };
  is_virtual = flag(CUDNN_ATTR_TENSOR_IS_VIRTUAL);
  by_value = flag(CUDNN_ATTR_TENSOR_IS_BY_VALUE);
  require(shape.size() == strides.size(), "a tensor has not as many strides as dimensions");
  require(std::ranges::min(shape) > 0, "a dimension is not positive");
  require(std::ranges::min(strides) > 0, "a stride is not positive");
  require(shape.size() == 4 || count() == 1, "only four dimensions are emulated");
  shape.resize(4, 1);
  strides.resize(4, 1);
}

int64_t Tensor::count() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

int64_t Tensor::span_bytes() const {
  int64_t last = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return (last + 1) * size_of(element);
}

Operation::Operation(std::shared_ptr<const Descriptor> given)
    : descriptor(given), output(given->part(ports_of(given->kind)[0])) {
  const auto& ports = ports_of(kind());
  for (size_t i = 1; i < ports.size(); ++i) {
    if (descriptor->has(ports[i])) inputs.emplace_back(descriptor->part(ports[i]));
  }
  if (is_convolution()) static_cast<void>(Convolution(*this));
}

bool Operation::is_convolution() const {
  return kind() == kForward || kind() == kBackwardData || kind() == kBackwardFilter;
}

Convolution::Convolution(const Operation& operation)
    : x(operation.kind() == kBackwardData ? operation.output : operation.inputs.at(0)),
      w(operation.kind() == kBackwardFilter ? operation.output
                                            : operation.inputs.at(operation.kind() == kForward)),
      y(operation.kind() == kForward ? operation.output : operation.inputs.at(1)),
      groups(x.shape[1] / w.shape[1]) {
  const Descriptor& window = window_of(operation);
  stride = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
  padding = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
  dilation = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS);
  const Sizes after = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS);
  const auto mode = window.one<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE);
  require(mode == CUDNN_CROSS_CORRELATION, "only cross-correlation is emulated");
  require(x.shape[1] % w.shape[1] == 0 && w.shape[0] % groups == 0 && y.shape[1] == w.shape[0] &&
              y.shape[0] == x.shape[0],
          "the channels of a convolution do not fit");
  for (int i = 0; i < 2; ++i) {
    const int64_t reach = (w.shape[2 + i] - 1) * dilation.at(i) + 1;
    const int64_t room = x.shape[2 + i] + padding.at(i) + after.at(i) - reach;
    require(room >= 0 && y.shape[2 + i] == room / stride.at(i) + 1, "the images do not fit");
  }
}

std::vector<Operation> operations_of(const Descriptor& graph) {
  require(graph.has(CUDNN_ATTR_OPERATIONGRAPH_OPS), "a graph has no operations");
  const auto& parts = graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  return std::vector<Operation>(parts.begin(), parts.end());
}

std::vector<Engine> engines_for(const std::vector<Operation>& graph) {
  return graph[0].is_convolution() ? convolution_engines(graph) : attention_engines(graph);
}

}  // namespace standin::cudnn
