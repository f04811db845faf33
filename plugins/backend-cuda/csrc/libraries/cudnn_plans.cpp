#include "libraries/cudnn_plans.h"

#include <map>
#include <optional>

#include "libraries/frontend.h"
#include "libraries/workspace.h"
#include "tenplug/interpreter.h"

void* cudnn_frontend::cudnn_dlhandle = nullptr;

// clang-format off
#define TENPLUG_CUDNN_FUNCTIONS(X)                                                         \
  X(cudnnCreate) X(cudnnSetStream) X(cudnnGetErrorString) X(cudnnGetLastErrorString)       \
  /* The frontend would miss these only in the middle of a call. */                        \
  X(cudnnGetStream) X(cudnnBackendCreateDescriptor) X(cudnnBackendDestroyDescriptor)       \
  X(cudnnBackendSetAttribute) X(cudnnBackendGetAttribute) X(cudnnBackendFinalize)          \
  X(cudnnBackendExecute)
#define TENPLUG_RUNTIME_FUNCTIONS(X)                                                       \
  X(cudaGetDevice) X(cudaGetDeviceProperties) X(cudaGetErrorString)
// clang-format on

namespace tenplug::cuda::cudnn {
namespace {

namespace fe = cudnn_frontend;
using fe::DataType_t;
using Node = std::shared_ptr<fe::graph::Tensor_attributes>;

struct Api {
  TENPLUG_CUDNN_FUNCTIONS(TENPLUG_DECLARE)
  TENPLUG_RUNTIME_FUNCTIONS(TENPLUG_DECLARE)

  void load(void* library) { TENPLUG_CUDNN_FUNCTIONS(TENPLUG_RESOLVE) }
  void load_runtime(void* library) { TENPLUG_RUNTIME_FUNCTIONS(TENPLUG_RESOLVE) }
} api;

bool mentions(const std::string& text, const char* word) { return text.find(word) != text.npos; }

// The frontend keeps a status only as its name in a message.
[[noreturn]] void fail(const char* call, const std::string& why) {
  const std::string message = std::string("cuda: cuDNN failed in ") + call + ": " + why;
  if (mentions(why, "ALLOCATION_FAILED")) throw NoRoom(message);
  throw std::runtime_error(message + " (CUDNN_LOGLEVEL_DBG=2 shows more.)");
}

void check(cudnnStatus_t status, const char* call) {
  if (status != CUDNN_STATUS_SUCCESS) {
    fail(call, std::string(api.cudnnGetErrorString(status)) + ". " +
                   fe::detail::get_last_error_string_());
  }
}

// Returns false where cuDNN only declines, and throws for any other failure.
bool accepted(fe::error_t result, const char* call) {
  if (result.is_good()) return true;
  const bool declined = result == fe::error_code_t::GRAPH_NOT_SUPPORTED ||
                        mentions(result.get_message(), "CUDNN_STATUS_NOT_SUPPORTED") ||
                        mentions(result.get_message(), "No valid engine configs");
  if (!declined) fail(call, result.get_message());
  return false;
}

// One handle serves a device, because the GIL lets only one call at a time set its stream. It is
// kept, like the device's context, which must be current.
cudnnHandle_t handle_of(const Device& device) {
  static auto& handles = *new std::map<int, cudnnHandle_t>;
  if (const auto found = handles.find(device.index); found != handles.end()) return found->second;
  cudnnHandle_t handle;
  check(api.cudnnCreate(&handle), "cudnnCreate");
  return handles[device.index] = handle;
}

// A tensor's number in the graph is its position in the problem, counted from 1.
constexpr int64_t kScaleNumber = 100;

// Describes a problem, taking its tensors one after the other.
class Description {
 public:
  Description(fe::graph::Graph& graph, const Problem& problem) : graph_(graph), problem_(problem) {
    constexpr DataType_t kTypes[] = {DataType_t::HALF, DataType_t::BFLOAT16, DataType_t::FLOAT,
                                     DataType_t::DOUBLE};
    element_ = kTypes[static_cast<int>(problem.precision)];
    const DataType_t wide = element_ == DataType_t::DOUBLE ? element_ : DataType_t::FLOAT;
    graph.set_io_data_type(element_).set_intermediate_data_type(wide).set_compute_data_type(wide);
  }

  void write() {
    if (problem_.kind == Kind::kAttention) return attention();
    if (problem_.kind == Kind::kAttentionBackward) return attention_backward();
    if (problem_.kind == Kind::kConvolution) return convolution();
    const Node first = input(0), second = input(1);
    if (problem_.kind == Kind::kConvolutionInput) {
      output(2, graph_.conv_dgrad(first, second, window<fe::graph::Conv_dgrad_attributes>()));
    } else {
      output(2, graph_.conv_wgrad(first, second, window<fe::graph::Conv_wgrad_attributes>()));
    }
  }

 private:
  void convolution() {
    const auto add = fe::graph::Pointwise_attributes().set_mode(fe::PointwiseMode_t::ADD);
    Node result = graph_.conv_fprop(input(0), input(1), window<fe::graph::Conv_fprop_attributes>());
    for (size_t i = 3; i < problem_.tensors.size(); ++i) {
      result = graph_.pointwise(result, input(i), add);
    }
    output(2, result);
  }

  void attention() {
    auto options = scores<fe::graph::SDPA_attributes>().set_generate_stats(true);
    const auto [out, logsumexp] = graph_.sdpa(input(0), input(1), input(2), options);
    output(3, out);
    output(4, logsumexp).set_data_type(DataType_t::FLOAT);
  }

  void attention_backward() {
    auto options = scores<fe::graph::SDPA_backward_attributes>();
    options.set_deterministic_algorithm(problem_.deterministic);
    const size_t grad = problem_.tensors.size() - 4;
    const auto results = graph_.sdpa_backward(input(0), input(1), input(2), input(3), input(grad),
                                              input(4, DataType_t::FLOAT), options);
    for (size_t i = 0; i < results.size(); ++i) output(grad + 1 + i, results[i]);
  }

  // The number of groups follows from the shapes.
  template <class Options>
  Options window() const {
    Options options;
    options.set_stride(problem_.stride).set_padding(problem_.padding);
    return options.set_dilation(problem_.dilation);
  }

  template <class Options>
  Options scores() {
    Options options;
    fe::graph::Tensor_attributes scale;
    scale.set_uid(kScaleNumber).set_dim({1, 1, 1, 1}).set_stride({1, 1, 1, 1});
    scale.set_data_type(DataType_t::FLOAT).set_is_pass_by_value(true);
    options.set_attn_scale(graph_.tensor(scale));
    if (problem_.causal) {
      options.set_diagonal_alignment(fe::DiagonalAlignment_t::TOP_LEFT);
      options.set_diagonal_band_right_bound(0);
    }
    size_t next = 5;
    if (problem_.masked) options.set_bias(input(next++));
    if (problem_.padded) {
      options.set_padding_mask(true);
      options.set_seq_len_q(input(next, DataType_t::INT32));
      options.set_seq_len_kv(input(next + 1, DataType_t::INT32));
    }
    return options;
  }

  Node input(size_t position) { return input(position, element_); }

  Node input(size_t position, DataType_t type) {
    fe::graph::Tensor_attributes tensor;
    return graph_.tensor(place(position, tensor).set_data_type(type));
  }

  fe::graph::Tensor_attributes& output(size_t position, const Node& node) const {
    return place(position, *node).set_output(true).set_data_type(element_);
  }

  fe::graph::Tensor_attributes& place(size_t position, fe::graph::Tensor_attributes& tensor) const {
    const auto& [shape, strides] = problem_.tensors.at(position);
    return tensor.set_uid(position + 1).set_dim(shape).set_stride(strides).set_alignment(16);
  }

  fe::graph::Graph& graph_;
  const Problem& problem_;
  DataType_t element_;
};

std::vector<fe::NumericalNote_t> forbidden_numerics(const Problem& problem) {
  using Note = fe::NumericalNote_t;
  // Transforms lose digits, and spread one NaN over a tile or a whole image.
  std::vector notes{Note::DOWN_CONVERT_INPUTS, Note::REDUCED_PRECISION_REDUCTION, Note::FFT,
                    Note::WINOGRAD};
  // On float32, tensor cores mean TF32.
  if (problem.precision == Precision::kFloat32 && !problem.tf32) notes.push_back(Note::TENSOR_CORE);
  if (problem.deterministic) notes.push_back(Note::NONDETERMINISTIC);
  return notes;
}

class Engine final : public Plan {
 public:
  explicit Engine(Device& device) : context_(device.context), handle_(handle_of(device)) {}

  // The graph owns the code of its kernels, which may still be queued. A forked child keeps it.
  ~Engine() override {
    if (has_run_) context_.clean_up([] { TENPLUG_CU(cuCtxSynchronize); });
    context_.clean_up([&] { graph_.reset(); });
    static_cast<void>(graph_.release());
  }

  // Returns whether there is an engine for the problem.
  bool choose(const Problem& problem) {
    Description(*graph_, problem).write();
    if (!accepted(graph_->validate(), "validate") ||
        !accepted(graph_->build_operation_graph(handle_), "build_operation_graph") ||
        !accepted(graph_->create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}),
                  "create_execution_plans")) {
      return false;
    }
    graph_->deselect_numeric_notes(forbidden_numerics(problem));
    if (!problem.may_compile) {
      graph_->deselect_behavior_notes({fe::BehaviorNote_t::RUNTIME_COMPILATION});
    }
    return graph_->check_support().is_good();
  }

  // Builds the best engine that can be built, or returns why there is none, which the frontend's
  // own loop would not tell. Compiling one takes about a second.
  std::optional<std::string> build() {
    std::string why;
    for (int64_t i = 0; i < graph_->get_execution_plan_count(); ++i) {
      fe::error_t result;
      without_gil([&] { result = graph_->build_plan_at_index(i); });
      if (result.is_good()) result = graph_->get_workspace_size(workspace_);
      if (result.is_good()) return {};
      if (why.empty() && !mentions(result.get_message(), "Deselecting")) why = result.get_message();
    }
    return why;
  }

  size_t scratch_bytes() const override { return scratch_for(workspace_); }

  void enqueue(Stream& stream, const Operands& operands, Words words) const override {
    std::unordered_map<int64_t, void*> pointers;
    for (size_t i = 0; i < operands.tensors.size(); ++i) {
      pointers[i + 1] = operands.tensors[i].pointer(words);
    }
    // Under any other scale, kernels/fused_attention.cuh replaces the results, which must be
    // finite.
    float scale = operands.scale.scalar(words);
    if (!(scale > 0)) scale = 1;
    if (operands.scale) pointers[kScaleNumber] = &scale;
    check(api.cudnnSetStream(handle_, stream.handle), "cudnnSetStream");
    has_run_ = true;
    fe::error_t result = graph_->execute(handle_, pointers, workspace_in(operands.scratch, words));
    if (result.is_bad()) fail("execute", result.get_message());
  }

 private:
  Context& context_;
  const cudnnHandle_t handle_;
  std::unique_ptr<fe::graph::Graph> graph_ = std::make_unique<fe::graph::Graph>();
  int64_t workspace_ = 0;
  mutable bool has_run_ = false;
};

}  // namespace

void load(void* library) {
  api.load(library);
  fe::cudnn_dlhandle = library;
}

void load_runtime(void* library) {
  api.load_runtime(library);
  runtime_library = library;
}

std::shared_ptr<Plan> plan(Device& device, const Problem& problem) {
  const Current current(device.context);
  auto engine = device.with_room([&] {
    auto fresh = std::make_shared<Engine>(device);
    return fresh->choose(problem) ? fresh : nullptr;
  });
  if (!engine || engine->build() == std::nullopt) return engine;
  // Loading a kernel takes device memory, and cuDNN reports its lack like any error of the driver.
  device.allocator.empty_cache();
  if (const auto why = engine->build()) throw BuildError(*why);
  return engine;
}

}  // namespace tenplug::cuda::cudnn
