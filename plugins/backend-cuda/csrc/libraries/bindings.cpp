// The plans of NVIDIA's libraries, as Python sees them.
#include "python/bindings.h"

#include <pybind11/stl.h>

#include "libraries/cublas.h"
#include "libraries/cudnn_plans.h"

namespace py = pybind11;

namespace tenplug::cuda {
namespace {

// A plan serves all the steps that have its geometry.
template <class Plan, class Operands>
class LibraryStep final : public Step {
 public:
  LibraryStep(std::shared_ptr<Plan> plan, Operands operands)
      : plan_(std::move(plan)), operands_(std::move(operands)) {}

  void enqueue(Stream& stream, Words words) const override {
    plan_->enqueue(stream, operands_, words);
  }

 private:
  const std::shared_ptr<Plan> plan_;
  const Operands operands_;
};

template <class Plan, class Operands>
std::shared_ptr<Step> new_step(std::shared_ptr<Plan> plan, Operands operands) {
  return std::make_shared<LibraryStep<Plan, Operands>>(std::move(plan), std::move(operands));
}

template <class Value>
Value field(py::handle record, const char* name) {
  return record.attr(name).cast<Value>();
}

void* as_pointer(uintptr_t address) { return reinterpret_cast<void*>(address); }

// Reads a `_cublas.Matrix`.
cublas::Matrix matrix_from(py::handle x) {
  return {field<int64_t>(x, "rows"),          field<int64_t>(x, "columns"),
          field<int64_t>(x, "column_stride"), field<int64_t>(x, "batch_stride"),
          field<uint32_t>(x, "alignment"),    field<bool>(x, "transposed")};
}

// Reads a `_cublas.Product`.
cublas::Product product_from(py::handle x) {
  return {precision_named(field<std::string>(x, "dtype")),
          field<bool>(x, "tf32"),
          field<int32_t>(x, "batch"),
          matrix_from(x.attr("a")),
          matrix_from(x.attr("b")),
          matrix_from(x.attr("d")),
          field<bool>(x, "added"),
          field<bool>(x, "biased"),
          field<bool>(x, "gelu")};
}

void bind_cublas(py::module_& module) {
  using cublas::Plan;
  module.def("load_cublas", [](uintptr_t library) { cublas::load(as_pointer(library)); });
  py::class_<Plan, std::shared_ptr<Plan>>(module, "CublasPlan", py::module_local())
      .def_property_readonly("scratch", &Plan::scratch_bytes)
      .def("step", [](std::shared_ptr<Plan> plan, py::handle a, py::handle b, py::handle c,
                      py::handle d, py::handle bias, py::handle scratch) {
        return new_step(
            plan, cublas::Operands{operand_from(a), operand_from(b), operand_from(c),
                                   operand_from(d), operand_from(bias), operand_from(scratch)});
      });
  module.def("plan_product", [](int device, py::handle product, size_t most_workspace) {
    return cublas::plan(Device::open(device), product_from(product), most_workspace);
  });
}

cudnn::Kind kind_of(const std::string& op) {
  if (op == "conv2d") return cudnn::Kind::kConvolution;
  if (op == "conv2d_backward_input") return cudnn::Kind::kConvolutionInput;
  if (op == "conv2d_backward_weight") return cudnn::Kind::kConvolutionWeight;
  if (op == "attention") return cudnn::Kind::kAttention;
  if (op == "attention_backward") return cudnn::Kind::kAttentionBackward;
  throw std::invalid_argument("cuDNN has no graph for " + op + ".");
}

// Reads a `_cudnn_plans.Problem`.
cudnn::Problem problem_from(py::handle x) {
  using Sizes = std::vector<int64_t>;
  std::vector<cudnn::Tensor> tensors;
  for (const auto& [shape, strides] : field<std::vector<std::pair<Sizes, Sizes>>>(x, "tensors")) {
    tensors.push_back({shape, strides});
  }
  return {kind_of(field<std::string>(x, "op")),
          precision_named(field<std::string>(x, "dtype")),
          std::move(tensors),
          field<bool>(x, "tf32"),
          field<bool>(x, "deterministic"),
          field<bool>(x, "may_compile"),
          field<Sizes>(x, "stride"),
          field<Sizes>(x, "padding"),
          field<Sizes>(x, "dilation"),
          field<bool>(x, "causal"),
          field<bool>(x, "masked"),
          field<bool>(x, "padded")};
}

void bind_cudnn(py::module_& module) {
  using cudnn::Plan;
  py::register_local_exception<cudnn::BuildError>(module, "CudnnBuildError", PyExc_RuntimeError);
  module.def("load_cudnn", [](uintptr_t library) { cudnn::load(as_pointer(library)); });
  module.def("load_cuda_runtime",
             [](uintptr_t library) { cudnn::load_runtime(as_pointer(library)); });
  py::class_<Plan, std::shared_ptr<Plan>>(module, "CudnnPlan", py::module_local())
      .def_property_readonly("scratch", &Plan::scratch_bytes)
      .def("step", [](std::shared_ptr<Plan> plan, py::iterable tensors, py::handle scale,
                      py::handle scratch) {
        cudnn::Operands operands{{}, operand_from(scale), operand_from(scratch)};
        for (py::handle tensor : tensors) operands.tensors.push_back(operand_from(tensor));
        return new_step(plan, std::move(operands));
      });
  module.def("plan_graph", [](int device, py::handle problem) {
    return cudnn::plan(Device::open(device), problem_from(problem));
  });
}

}  // namespace

void bind_libraries(py::module_& module) {
  bind_cublas(module);
  bind_cudnn(module);
}

}  // namespace tenplug::cuda
