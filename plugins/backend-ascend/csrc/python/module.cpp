// The extension module. `_native.pyi` lists what it holds.
#include "cann/operators.h"
#include "python/bindings.h"

namespace tenplug::ascend {
namespace {

std::vector<const Operator*> load(const std::vector<uintptr_t>& handles) {
  std::vector<void*> libraries;
  for (uintptr_t handle : handles) libraries.push_back(reinterpret_cast<void*>(handle));
  load_functions(libraries);
  return load_operators(libraries);
}

void bind(py::module_& module) {
  py::register_local_exception_translator([](std::exception_ptr error) {
    try {
      std::rethrow_exception(error);
    } catch (const PythonError&) {
    }
  });
#define CONSTANT(type, name, value) module.attr(#name) = value;
#include "cann/declarations.h"
  module.def("load", load, py::return_value_policy::reference);
  bind_hal(module);
  bind_launches(module);
}

}  // namespace
}  // namespace tenplug::ascend

PYBIND11_MODULE(_native, module) { tenplug::ascend::bind(module); }
