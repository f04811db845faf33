// What the parts of the extension module share.
#pragma once

#include <pybind11/pybind11.h>

#include "runtime/device.h"
#include "runtime/step.h"
#include "tenplug/buffer.h"

namespace tenplug::cuda {

using Buffer = tenplug::Buffer<Block>;

// Python's hold on a stream. A side stream goes back to its device when the hold is dropped.
struct StreamHandle {
  Stream& stream;

  explicit StreamHandle(Stream& stream) : stream(stream) {}
  StreamHandle(const StreamHandle&) = delete;
  ~StreamHandle() {
    if (&stream != &stream.device.default_stream()) stream.device.give_back(stream);
  }
};

inline Stream& stream_from(pybind11::handle object) {
  try {
    return object.cast<StreamHandle&>().stream;
  } catch (const std::runtime_error&) {
    throw std::invalid_argument("this is not a cuda stream.");
  }
}

// Reads a `_recipe.Operand`, or None.
inline Operand operand_from(pybind11::handle object) {
  if (object.is_none()) return {};
  const auto [position, offset] = object.cast<std::pair<int, int64_t>>();
  return {position, offset};
}

inline pybind11::object steal(PyObject* object) {
  if (!object) throw pybind11::error_already_set();
  return pybind11::reinterpret_steal<pybind11::object>(object);
}

// Lets go of the memory of other libraries that our queued work has finished with.
void return_loans();

void bind_devices(pybind11::module_& module);
void bind_memory(pybind11::module_& module);
void bind_sharing(pybind11::module_& module);
void bind_launches(pybind11::module_& module);
void bind_libraries(pybind11::module_& module);

}  // namespace tenplug::cuda
