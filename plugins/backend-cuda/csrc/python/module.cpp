// The extension module. `_native.pyi` lists what it holds.
#include "python/bindings.h"

PYBIND11_MODULE(_native, module) {
  using namespace tenplug::cuda;
  pybind11::register_local_exception_translator([](std::exception_ptr error) {
    try {
      std::rethrow_exception(error);
    } catch (const tenplug::PythonError&) {
    }
  });
  pybind11::register_local_exception<DriverError>(module, "DriverError", PyExc_RuntimeError);
  bind_devices(module);
  bind_memory(module);
  bind_sharing(module);
  bind_launches(module);
  bind_libraries(module);
}
