// The two halves of the extension module.
#pragma once

#include <pybind11/pybind11.h>

namespace tenplug::cpu {

void bind_hal(pybind11::module_& module);
void bind_kernels(pybind11::module_& module);

}  // namespace tenplug::cpu
