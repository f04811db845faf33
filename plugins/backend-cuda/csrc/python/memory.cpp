// Buffers, transfers and the allocator as Python sees them.
#include <optional>

#include "python/bindings.h"

namespace py = pybind11;

namespace tenplug::cuda {
namespace {

PyObject* allocate(PyObject*, PyObject* const* args, Py_ssize_t count) try {
  if (count != 2) throw std::invalid_argument("allocate takes a stream and a size.");
  Stream& stream = stream_from(args[0]);
  const Py_ssize_t bytes = PyNumber_AsSsize_t(args[1], PyExc_OverflowError);
  if (bytes < 0) {
    if (!PyErr_Occurred()) throw std::invalid_argument("allocate: the size is negative.");
    if (!PyErr_ExceptionMatches(PyExc_OverflowError)) return nullptr;
    PyErr_Clear();
    return PyErr_Format(PyExc_MemoryError, "out of memory: cannot allocate %S bytes.", args[1]);
  }
  return_loans();
  return Buffer::adopt(stream.device.allocate(stream, bytes));
} catch (...) {
  return raise_in_python();
}

// The contiguous bytes of a Python object, held for the length of a scope.
class HostBytes {
 public:
  HostBytes(py::handle object, int flags, const Buffer& counterpart) {
    if (PyObject_GetBuffer(object.ptr(), &view_, flags) < 0) throw PythonError();
    if (bytes().size() <= counterpart.remaining()) return;
    PyBuffer_Release(&view_);
    throw std::invalid_argument("the host memory is larger than the buffer.");
  }
  HostBytes(const HostBytes&) = delete;
  ~HostBytes() { PyBuffer_Release(&view_); }

  std::span<char> bytes() const { return {static_cast<char*>(view_.buf), size_t(view_.len)}; }

 private:
  Py_buffer view_;
};

CUdeviceptr address(const Buffer& buffer) { return reinterpret_cast<CUdeviceptr>(buffer.data); }

void upload(py::handle queue, py::handle source, py::handle destination) {
  Stream& stream = stream_from(queue);
  const Buffer& to = Buffer::from(destination.ptr());
  const HostBytes from(source, PyBUF_SIMPLE, to);
  const Current current(stream.context);
  to.block->notes.prepare(stream);
  const auto note = [&] { to.block->notes.note(stream, stream.issue()); };
  try {
    without_gil([&] { stream.staging.upload(from.bytes(), address(to)); });
  } catch (...) {
    note();  // Some of the pieces may be queued.
    throw;
  }
  note();
}

void download(py::handle queue, py::handle source, py::handle destination) {
  Stream& stream = stream_from(queue);
  const Buffer& from = Buffer::from(source.ptr());
  const HostBytes to(destination, PyBUF_WRITABLE, from);
  const Current current(stream.context);
  from.block->notes.gather(stream);
  without_gil([&] { stream.staging.download(address(from), to.bytes()); });
  stream.synchronize();
  return_loans();
}

py::tuple memory_stats(int index) {
  const MemoryStats s = Device::open(index).allocator.stats();
  const py::object limit = s.limit ? py::object(py::int_(*s.limit)) : py::none();
  return py::make_tuple(s.allocated, s.reserved, s.peak_allocated, s.peak_reserved, s.allocations,
                        s.cache_hits, limit);
}

size_t free_memory(int index) {
  const Current current(Device::open(index).context);
  size_t free, total;
  TENPLUG_CU(cuMemGetInfo, &free, &total);
  return free;
}

void empty_cache(int index) {
  Device& device = Device::open(index);
  return_loans();
  device.allocator.empty_cache();
  device.context.raise_postponed();
}

template <auto Function>
PyMethodDef fast_method(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(Function)), METH_FASTCALL,
          nullptr};
}

}  // namespace

void bind_memory(py::module_& module) {
  static PyMethodDef hot_path[] = {
      fast_method<allocate>("allocate"), fast_method<Buffer::view>("view"), {}};
  if (PyModule_AddFunctions(module.ptr(), hot_path) < 0) throw py::error_already_set();
  module.attr("Buffer") = steal(Buffer::define("tenplug_cuda.Buffer", /*host_memory=*/false));

  module.def("upload", upload).def("download", download);
  module.def("memory_stats", memory_stats).def("free_memory", free_memory);
  module.def("empty_cache", empty_cache);
  module.def("reset_peaks", [](int index, bool allocated, bool reserved) {
    Device::open(index).allocator.reset_peaks(allocated, reserved);
  });
  module.def("set_memory_limit", [](int index, py::object bytes) {
    const auto limit = bytes.is_none() ? std::nullopt : std::optional(bytes.cast<size_t>());
    Device::open(index).allocator.set_limit(limit);
  });
}

}  // namespace tenplug::cuda
