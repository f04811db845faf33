// Devices, streams and events as Python sees them.
#include <memory>

#include "python/bindings.h"

namespace py = pybind11;

namespace tenplug::cuda {
namespace {

int device_count() {
  driver.start();
  int count;
  TENPLUG_CU(cuDeviceGetCount, &count);
  return count;
}

// This needs no context.
py::dict properties(int index) {
  constexpr std::pair<const char*, CUdevice_attribute> kAttributes[] = {
      {"major", CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
      {"minor", CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
      {"is_multi_gpu_board", CU_DEVICE_ATTRIBUTE_MULTI_GPU_BOARD},
      {"is_integrated", CU_DEVICE_ATTRIBUTE_INTEGRATED},
      {"multi_processor_count", CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
      {"warp_size", CU_DEVICE_ATTRIBUTE_WARP_SIZE},
  };
  driver.start();
  CUdevice device;
  char name[256];
  size_t total_memory;
  TENPLUG_CU(cuDeviceGet, &device, index);
  TENPLUG_CU(cuDeviceGetName, name, sizeof(name), device);
  TENPLUG_CU(cuDeviceTotalMem, &total_memory, device);

  py::dict found(py::arg("name") = +name, py::arg("total_memory") = total_memory);
  for (const auto& [key, attribute] : kAttributes) {
    int value;
    TENPLUG_CU(cuDeviceGetAttribute, &value, attribute, device);
    found[key] = value;
  }
  return found;
}

void synchronize(py::handle stream) {
  stream_from(stream).synchronize();
  return_loans();
}

}  // namespace

void bind_devices(py::module_& module) {
  py::class_<StreamHandle>(module, "Stream", py::module_local())
      .def_property_readonly("handle", [](const StreamHandle& self) {
        return reinterpret_cast<uintptr_t>(self.stream.handle);
      });
  py::class_<Event>(module, "Event", py::module_local());

  module.def("load_driver",
             [](uintptr_t library) { driver.load(reinterpret_cast<void*>(library)); });
  module.def("device_count", device_count).def("properties", properties);
  module.def("open", [](int index) {
    return std::make_unique<StreamHandle>(Device::open(index).default_stream());
  });

  module.def("create_stream", [](int index, int priority) {
    return std::make_unique<StreamHandle>(Device::open(index).take_stream(priority));
  });
  module.def("synchronize", synchronize);
  module.def("query_stream", [](py::handle stream) { return stream_from(stream).is_idle(); });

  module.def("record_event", [](py::handle stream, bool timing, bool blocking) {
    return std::make_unique<Event>(stream_from(stream), timing, blocking);
  });
  module.def("wait_event",
             [](py::handle stream, const Event& event) { stream_from(stream).wait_for(event); });
  module.def("query_event", [](const Event& event) { return event.is_complete(); });
  module.def("synchronize_event", [](const Event& event) { event.synchronize(); });
  module.def("elapsed_time",
             [](const Event& start, const Event& end) { return end.milliseconds_since(start); });
}

}  // namespace tenplug::cuda
