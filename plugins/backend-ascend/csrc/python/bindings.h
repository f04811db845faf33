// What the parts of the extension module share.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "runtime/device.h"

namespace tenplug::ascend {

namespace py = pybind11;

// Python's hold on a stream, which goes back to its device when the hold is dropped.
struct StreamHandle {
  Stream& stream;

  explicit StreamHandle(Stream& stream) : stream(stream) {}
  StreamHandle(const StreamHandle&) = delete;
  ~StreamHandle() { stream.device.give_back(stream); }
};

inline Stream& stream_from(py::handle object) {
  try {
    return object.cast<StreamHandle&>().stream;
  } catch (const std::runtime_error&) {
    throw std::invalid_argument("this is not an ascend stream.");
  }
}

inline py::object steal(PyObject* object) {
  if (!object) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(object);
}

void bind_hal(py::module_& module);
void bind_launches(py::module_& module);

}  // namespace tenplug::ascend
