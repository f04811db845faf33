// Which devices there are, and what they say of themselves.
#include <algorithm>
#include <cstring>
#include <sstream>

#include "contexts.h"
#include "hardware.h"
#include "memory.h"

namespace standin {
namespace {

// As documented, the list ends at the first entry that names no device.
std::vector<int> visible_devices(int installed) {
  std::vector<int> visible;
  const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES");
  if (!chosen) {
    for (int index = 0; index < installed; ++index) visible.push_back(index);
    return visible;
  }
  std::istringstream entries(chosen);
  for (std::string entry; std::getline(entries, entry, ',');) {
    int index = -1;
    if (std::sscanf(entry.c_str(), "%d", &index) != 1) {
      if (std::sscanf(entry.c_str(), "GPU-%2x", reinterpret_cast<unsigned*>(&index)) == 1) --index;
    }
    if (index < 0 || index >= installed) break;
    if (std::ranges::count(visible, index)) return {};
    visible.push_back(index);
  }
  return visible;
}

// Reads "8.0,9.0", whose last entry goes for any further devices.
int architecture_of(int physical) {
  std::istringstream entries(option("capability", "9.0"));
  int major = 0, minor = 0;
  for (std::string entry; physical-- >= 0 && std::getline(entries, entry, ',');) {
    std::sscanf(entry.c_str(), "%d.%d", &major, &minor);
  }
  return 10 * major + minor;
}

struct Machine {
  Machine() {
    for (int physical : visible_devices(number_option("devices", 2))) {
      Context& context = contexts.emplace_back();
      context.device = contexts.size() - 1;
      context.physical = physical;
      context.architecture = architecture_of(physical);
      context.memory = number_option("memory", 8L << 30);
      context.protection_key = new_protection_key();
    }
  }

  std::vector<Context> contexts;
};

int device_attribute(const Context& context, CUdevice_attribute attribute) {
  switch (attribute) {
      // clang-format off
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return context.architecture / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return context.architecture % 10;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return context.physical + 1;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 4;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return kWarpSize;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return kMostThreads;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X: return kLargestBlock.x;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return kLargestBlock.y;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return kLargestBlock.z;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return kLargestGrid.x;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y: return kLargestGrid.y;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return kLargestGrid.z;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return kMostSharedBytes;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return 100 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 65536;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 4 << 20;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED: return 1;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
    case CU_DEVICE_ATTRIBUTE_MULTI_GPU_BOARD:
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS:
    case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID:
    case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID: return 0;
    // clang-format on
    default:
      throw Refusal{CUDA_ERROR_INVALID_VALUE,
                    "attribute " + std::to_string(attribute) + " is not emulated"};
  }
}

}  // namespace

std::vector<Context>& contexts() { return forever<Machine>().contexts; }

Context& context_of(CUdevice device) {
  if (device < 0 || device >= int(contexts().size())) throw Refusal{CUDA_ERROR_INVALID_DEVICE};
  return contexts()[device];
}

extern "C" CUresult cuDeviceGetCount(int* count) {
  return call(__func__, [&] { out(count) = contexts().size(); });
}

extern "C" CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call(__func__, [&] { out(device) = context_of(ordinal).device; });
}

extern "C" CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return call(__func__, [&] {
    require(length > 0, CUDA_ERROR_INVALID_VALUE, "there is no room for the name");
    std::snprintf(&out(name), length, "Stand-in GPU %d (emulated)", context_of(device).physical);
  });
}

extern "C" CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return call(__func__, [&] {
    std::memset(out(uuid).bytes, context_of(device).physical + 1, sizeof uuid->bytes);
  });
}

extern "C" CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice device) {
  return call(__func__, [&] { out(bytes) = context_of(device).memory; });
}

extern "C" CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
  return call(__func__, [&] { out(value) = device_attribute(context_of(device), which); });
}

}  // namespace standin
