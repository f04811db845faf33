// The plans of NVIDIA's libraries, as Python sees them.
#include "python/bindings.h"

#include <pybind11/stl.h>

#include "libraries/cublas.h"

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

cublas::Activation activation_from(py::handle name) {
  if (name.is_none()) return cublas::Activation::kNone;
  const auto text = name.cast<std::string>();
  if (text == "relu") return cublas::Activation::kRelu;
  if (text == "gelu_tanh") return cublas::Activation::kGeluTanh;
  throw std::invalid_argument("cuBLASLt has no epilogue for " + text + ".");
}

// Reads a `_cublas.Product`.
cublas::Product product_from(py::handle x) {
  return {precision_named(field<std::string>(x, "dtype")),
          field<bool>(x, "tf32"),
          field<int32_t>(x, "batch"),
          matrix_from(x.attr("a")),
          matrix_from(x.attr("b")),
          matrix_from(x.attr("d")),
          field<bool>(x, "biased"),
          activation_from(x.attr("activation"))};
}

void bind_cublas(py::module_& module) {
  using cublas::Plan;
  module.def("load_cublas", [](uintptr_t library) { cublas::load(as_pointer(library)); });
  py::class_<Plan, std::shared_ptr<Plan>>(module, "CublasPlan", py::module_local())
      .def_property_readonly("scratch", &Plan::scratch_bytes)
      .def("step", [](std::shared_ptr<Plan> plan, py::handle a, py::handle b, py::handle d,
                      py::handle bias, py::handle scratch) {
        return new_step(plan, cublas::Operands{operand_from(a), operand_from(b), operand_from(d),
                                               operand_from(bias), operand_from(scratch)});
      });
  module.def("plan_product", [](int device, py::handle product, size_t most_workspace) {
    return cublas::plan(Device::open(device), product_from(product), most_workspace);
  });
}

}  // namespace

void bind_libraries(py::module_& module) { bind_cublas(module); }

}  // namespace tenplug::cuda
