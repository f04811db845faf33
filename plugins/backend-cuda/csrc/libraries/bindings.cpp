#include "python/bindings.h"

namespace tenplug::cuda {

void bind_libraries(pybind11::module_&) {}

}  // namespace tenplug::cuda
