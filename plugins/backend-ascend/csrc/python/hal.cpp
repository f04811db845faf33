// Devices, streams, events and memory as Python sees them.
#include "python/bindings.h"
#include "tenplug/buffer.h"

namespace tenplug::ascend {
namespace {

uint32_t device_count() {
  start();
  uint32_t count = 0;
  TENPLUG_ACL(aclrtGetDeviceCount, &count);
  return count;
}

PyObject* allocate(PyObject*, PyObject* const* args, Py_ssize_t count) try {
  if (count != 2) throw std::invalid_argument("allocate takes a stream and a size.");
  Stream& stream = stream_from(args[0]);
  const Py_ssize_t bytes = PyNumber_AsSsize_t(args[1], nullptr);  // Saturates.
  if (PyErr_Occurred()) return nullptr;
  if (bytes < 0) throw std::invalid_argument("allocate: the size is negative.");
  return Buffer<Block>::adopt(stream.device.allocate(stream, bytes));
} catch (...) {
  return raise_in_python();
}

// Calls `transfer(buffer, bytes)` with the contiguous bytes of a Python object.
template <class Transfer>
void with_bytes(py::handle host, int flags, py::handle handle, const Transfer& transfer) {
  const auto& buffer = Buffer<Block>::from(handle.ptr());
  Py_buffer view;
  if (PyObject_GetBuffer(host.ptr(), &view, flags) < 0) throw PythonError();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> held(&view, PyBuffer_Release);
  const std::span<char> bytes(static_cast<char*>(view.buf), view.len);
  if (bytes.size() > buffer.remaining()) {
    throw std::invalid_argument("the host memory is larger than the buffer.");
  }
  transfer(buffer, bytes);
}

void upload(py::handle queue, py::handle source, py::handle destination) {
  Stream& stream = stream_from(queue);
  with_bytes(source, PyBUF_SIMPLE, destination, [&](const auto& to, std::span<char> from) {
    stream.device.upload(stream, from, *to.block, to.data);
  });
}

void download(py::handle queue, py::handle source, py::handle destination) {
  Stream& stream = stream_from(queue);
  with_bytes(destination, PyBUF_WRITABLE, source, [&](const auto& from, std::span<char> to) {
    stream.device.download(stream, *from.block, from.data, to);
  });
}

template <auto Function>
PyMethodDef fast_method(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(Function)), METH_FASTCALL,
          nullptr};
}

void bind_devices(py::module_& module) {
  module.def("device_count", device_count);
  module.def("soc_name", [] {
    start();
    return aclrtGetSocName();
  });
  module.def("visit_device", [](int index) {
    const auto [free, total] = visit_device(index);
    return std::pair(free, total);
  });
  module.def("free_memory",
             [](int index) { return Device::open(index).context.memory_info().free; });
}

void bind_streams(py::module_& module) {
  py::class_<StreamHandle>(module, "Stream", py::module_local());
  py::class_<Event>(module, "Event", py::module_local());

  module.def("take_stream", [](int index) {
    return std::make_unique<StreamHandle>(Device::open(index).take_stream());
  });
  module.def("synchronize", [](py::handle stream) { stream_from(stream).synchronize(); });
  module.def("query_stream", [](py::handle stream) { return stream_from(stream).is_idle(); });
  module.def("record_event", [](py::handle queue, bool timing, bool /*blocking*/) {
    Stream& stream = stream_from(queue);
    return stream.device.making_room([&] { return std::make_unique<Event>(stream, timing); });
  });
  module.def("wait_event",
             [](py::handle stream, const Event& event) { stream_from(stream).wait_for(event); });
  module.def("query_event", &Event::is_complete).def("synchronize_event", &Event::synchronize);
  module.def("elapsed_time",
             [](const Event& start, const Event& end) { return end.milliseconds_since(start); });
}

void bind_memory(py::module_& module) {
  static PyMethodDef hot_path[] = {
      fast_method<allocate>("allocate"), fast_method<Buffer<Block>::view>("view"), {}};
  if (PyModule_AddFunctions(module.ptr(), hot_path) < 0) throw py::error_already_set();
  module.attr("Buffer") = steal(Buffer<Block>::define("tenplug_ascend.Buffer", false));

  module.def("upload", upload).def("download", download);
  module.def("memory_stats", [](int index) {
    const MemoryStats s = Device::open(index).allocator.stats();
    return py::make_tuple(s.allocated, s.reserved, s.peak_allocated, s.peak_reserved, s.allocations,
                          s.cache_hits, s.limit);
  });
  module.def("reset_peaks", [](int index, bool allocated, bool reserved) {
    Device::open(index).allocator.reset_peaks(allocated, reserved);
  });
  module.def("empty_cache", [](int index) {
    Device& device = Device::open(index);
    device.allocator.empty_cache();
    device.context.raise_postponed();
  });
  module.def("set_memory_limit", [](int index, std::optional<size_t> bytes) {
    Device::open(index).allocator.set_limit(bytes);
  });
}

}  // namespace

void bind_hal(py::module_& module) {
  bind_devices(module);
  bind_streams(module);
  bind_memory(module);
}

}  // namespace tenplug::ascend
