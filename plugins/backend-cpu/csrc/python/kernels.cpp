// The functions that prepare kernels. A `Spec` crosses as a `Layout`.
#include <pybind11/stl.h>

#include "layout/nest.h"
#include "ops/convolution.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/lines.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/staging.h"
#include "python/bindings.h"
#include "python/casters.h"
#include "simd/attention.h"
#include "simd/norms.h"
#include "simd/pooling.h"
#include "simd/softmax.h"
#include "simd/sources.h"
#include "tenplug/arguments.h"

namespace tenplug::cpu {

namespace py = pybind11;

void bind_kernels(py::module_& module) {
  py::class_<Window>(module, "Window", py::module_local()).def(py::init<Pair, Pair, Pair, Pair>());
  py::class_<ConvolutionOptions>(module, "ConvolutionOptions", py::module_local())
      .def(py::init<Window, int64_t, bool>());
  py::class_<IndexRule>(module, "IndexRule", py::module_local())
      .def(py::init<int, bool, std::string>());
  py::class_<AttentionLayouts>(module, "AttentionLayouts", py::module_local())
      .def(py::init<Layout, Layout, Layout, std::optional<Layout>, Layout>());

  py::class_<Chain>(module, "Chain", py::module_local())
      .def(py::init<std::vector<DType>, std::vector<Chain::Number>, std::vector<Chain::Term>>());
  py::class_<Multiplication::Positions>(module, "Positions", py::module_local())
      .def(py::init<int, int, int, int>());
  py::class_<Multiplication::Epilogue>(module, "Epilogue", py::module_local())
      .def(py::init<Chain, std::vector<Layout>, std::vector<int>>());
  py::class_<Multiplication>(module, "Multiplication", py::module_local())
      .def("kernel", &Multiplication::kernel)
      .def("packing", &Multiplication::packing)
      .def_property_readonly("algorithm", [](const Multiplication& m) { return m.algorithm.name; })
      .def_property_readonly("in_panels",
                             [](const Multiplication& m) { return m.product.b_in_panels; });

  module.attr("MOST_ARGUMENTS") = kMaxArguments;
  module.attr("MOST_OPERANDS") = kMaxOperands;

  module.def("staged", staged);
  module.def("iota", iota);
  module.def("random_bits", random_bits);
  module.def("random_uniform", random_uniform);
  module.def("elementwise", elementwise);
  module.def("chained", chained);
  module.def("convert", convert);
  module.def("concat", concat);
  module.def("reduce", reduce);
  module.def("arg_extreme", arg_extreme);
  module.def("cumulative", cumulative);
  module.def("argsort", argsort);
  module.def("searchsorted", searchsorted);
  module.def("gather", gather);
  module.def("scatter", scatter);
  module.def("matmul", matmul);
  module.def("integer_matmul", integer_matmul);

  module.def("softmax", softmax);
  module.def("softmax_backward", softmax_backward);
  module.def("log_softmax", log_softmax);
  module.def("log_softmax_backward", log_softmax_backward);
  module.def("cross_entropy", cross_entropy);
  module.def("cross_entropy_backward", cross_entropy_backward);
  module.def("layer_norm", layer_norm);
  module.def("layer_norm_backward", layer_norm_backward);
  module.def("rms_norm", rms_norm);
  module.def("rms_norm_backward", rms_norm_backward);
  module.def("batch_norm", batch_norm);
  module.def("batch_norm_backward", batch_norm_backward);
  module.def("linear", linear);
  module.def("attention", attention);
  module.def("attention_backward", attention_backward);
  module.def("conv2d", conv2d);
  module.def("conv2d_backward_input", conv2d_backward_input);
  module.def("conv2d_backward_weight", conv2d_backward_weight);
  module.def("max_pool2d", max_pool2d);
  module.def("max_pool2d_backward", max_pool2d_backward);
  module.def("sum_pool2d", sum_pool2d);
  module.def("sum_pool2d_backward", sum_pool2d_backward);
  module.def("sgd_step", sgd_step);
  module.def("adam_step", adam_step);
}

}  // namespace tenplug::cpu
