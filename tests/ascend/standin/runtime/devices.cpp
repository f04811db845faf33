#include "runtime/devices.h"

#include <cstdlib>
#include <deque>

#include "runtime/calls.h"
#include "runtime/memory.h"
#include "runtime/streams.h"

namespace cann {
namespace {

constexpr int64_t kDefaultMemory = int64_t{8} << 30;
constexpr int kOverflowToInfinity = 1;

// The list ends at its first entry that is not a higher device number.
int count_visible(int present) {
  const char* rest = std::getenv("ASCEND_RT_VISIBLE_DEVICES");
  if (!rest) return present;
  int count = 0;
  for (long last = -1; *rest >= '0' && *rest <= '9'; ++count) {
    char* end;
    const long id = std::strtol(rest, &end, 10);
    if (id <= last || id >= present) break;
    last = id;
    rest = end + (*end == ',');
  }
  return count;
}

struct Machine {
  Machine() : devices(count_visible(number_option("DEVICES", 2))) {
    for (int index = 0; Device& device : devices) {
      device.index = index++;
      device.memory = number_option("MEMORY", kDefaultMemory);
    }
  }
  std::deque<Device> devices;
  std::string chip = option("SOC", "Ascend910B4") + " (emulated)";
};

bool initialised = false;
thread_local void* thread_context = nullptr;

std::deque<Device>& present_devices() {
  auto& devices = forever<Machine>().devices;
  if (devices.empty()) throw Refusal{kNoDevice, "there is no device", false};
  return devices;
}

Device& device_numbered(int32_t index) {
  require_initialised();
  auto& devices = present_devices();
  REQUIRE(size_t(index) < devices.size(), kInvalidDevice, "there is no device %d", index);
  return devices[index];
}

Device* owner_of(void* context) {
  for (Device& device : forever<Machine>().devices) {
    if (context && device.context == context) return &device;
  }
  return nullptr;
}

void release(Device& device) {
  drop_streams(device);
  drop_memory(device);
  device.context = nullptr;
  device.references = device.fault = 0;
  --live("contexts");
}

[[gnu::destructor]] void at_exit() {
  if (!in_forked_child()) report_leaks(!initialised);
}

}  // namespace

void require_initialised() {
  REQUIRE(initialised, kUninitialised, "aclInit has not been called, or aclFinalize has");
}

Device& current() {
  require_initialised();
  Device* device = owner_of(thread_context);
  REQUIRE(device, kNoContext, "this thread has no current context");
  return *device;
}

void require_healthy(const Device& device) {
  if (device.fault) throw Refusal{device.fault, device.fault_cause, false};
}

extern "C" {

int aclInit(const char* /*configPath*/) {
  return call(__func__, [] {
    if (initialised) throw Refusal{kRepeatedInit, "it is initialised already", false};
    initialised = true;
  });
}

int aclFinalize() {
  return call(__func__, [] {
    require_initialised();
    for (Device& device : forever<Machine>().devices) {
      if (device.context) release(device);
    }
    initialised = false;
  });
}

int aclrtGetDeviceCount(uint32_t* count) {
  return call(__func__, [&] {
    pointee(count) = 0;
    *count = present_devices().size();
  });
}

const char* aclrtGetSocName() {
  return call(__func__, [] { present_devices(); }) ? nullptr : forever<Machine>().chip.c_str();
}

int aclrtSetDevice(int32_t deviceId) {
  return call(__func__, [&] {
    Device& device = device_numbered(deviceId);
    if (device.references++ == 0) {
      device.context = new_handle();
      ++live("contexts");
    }
    thread_context = device.context;
  });
}

int aclrtGetDevice(int32_t* deviceId) {
  return call(__func__, [&] { pointee(deviceId) = current().index; });
}

int aclrtResetDevice(int32_t deviceId) {
  return call(__func__, [&] {
    Device& device = device_numbered(deviceId);
    REQUIRE(device.context, kNoContext, "device %d is reset more often than it was set", deviceId);
    if (--device.references == 0) release(device);
  });
}

int aclrtGetCurrentContext(void** context) {
  return call(__func__, [&] {
    require_initialised();
    // Asking is how a client learns that it has none.
    if (!owner_of(thread_context)) throw Refusal{kNoContext, "there is no context", false};
    pointee(context) = thread_context;
  });
}

int aclrtSetCurrentContext(void* context) {
  return call(__func__, [&] {
    require_initialised();
    REQUIRE(owner_of(context), kNoContext, "the context is null, or its device was reset");
    thread_context = context;
  });
}

int aclrtCtxSetSysParamOpt(int opt, int64_t value) {
  return call(__func__, [&] {
    current();
    REQUIRE(opt >= 0 && opt <= 2, kInvalidParam, "there is no option %d", opt);
    REQUIRE(value == 0 || value == 1, kInvalidParam, "an option is 0 or 1, not %ld", value);
  });
}

int aclrtSetSysParamOpt(int opt, int64_t value) {
  return call(__func__, [&] {
    REQUIRE(opt >= 0 && opt <= 2, kInvalidParam, "there is no option %d", opt);
    REQUIRE(value == 0 || value == 1, kInvalidParam, "an option is 0 or 1, not %ld", value);
  });
}

int aclrtSetDeviceSatMode(int mode) {
  return call(__func__, [&] {
    current();
    REQUIRE(mode == kOverflowToInfinity, kUnsupported, "only the IEEE overflow mode is played");
  });
}

int aclrtGetMemInfo(int attr, size_t* free, size_t* total) {
  return call(__func__, [&] {
    const Device& device = current();
    const bool high_bandwidth = attr == 1 || attr == 4 || attr == 5;
    pointee(free) = high_bandwidth ? device.memory - device.used : 0;
    pointee(total) = high_bandwidth ? device.memory : 0;
  });
}

}  // extern "C"
}  // namespace cann
