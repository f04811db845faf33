#include "runtime/device.h"

#include <algorithm>
#include <limits>
#include <map>

namespace tenplug::cuda {

void* DeviceMemory::acquire(size_t bytes) {
  const Current current(context);
  CUdeviceptr address;
  const CUresult result = driver.cuMemAlloc(&address, bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  check(result, "cuMemAlloc");
  return reinterpret_cast<void*>(address);
}

void DeviceMemory::release(void* data, size_t /*bytes*/) {
  context.clean_up([&] {
    TENPLUG_CU(cuCtxSynchronize);
    TENPLUG_CU(cuMemFree, reinterpret_cast<CUdeviceptr>(data));
  });
}

Device& Device::open(int index) {
  static auto& opened = *new std::map<int, Device*>;
  Device*& device = opened[index];
  if (!device) device = new Device(index);
  return *device;
}

// Giving memory back stalls the device, so the cache has no limit but the device's own.
Device::Device(int index)
    : index(index), context(index), allocator({context}, std::numeric_limits<size_t>::max()) {
  const Current current(context);
  streams_.emplace_back(*this, context, CU_STREAM_LEGACY, 0);
}

bool Device::is_nearly_full() {
  constexpr size_t kRoomForLibraries = size_t{512} << 20;
  const Current current(context);
  size_t free, total;
  // If this fails too, the error that the caller has is the one to report.
  return driver.cuMemGetInfo(&free, &total) == CUDA_SUCCESS && free < kRoomForLibraries;
}

Stream& Device::take_stream(int priority) {
  const Current current(context);
  int least, greatest;
  TENPLUG_CU(cuCtxGetStreamPriorityRange, &least, &greatest);
  priority = std::clamp(priority, greatest, least);

  const auto spare = std::ranges::find_if(spare_, [&](Stream* stream) {
    return stream->priority == priority && stream->is_idle() && !stream->fault.pending();
  });
  if (spare != spare_.end()) {
    Stream& stream = **spare;
    spare_.erase(spare);
    return stream;
  }
  CUstream handle;
  with_room(
      [&] { TENPLUG_CU(cuStreamCreateWithPriority, &handle, CU_STREAM_NON_BLOCKING, priority); });
  return streams_.emplace_back(*this, context, handle, priority);
}

Stream* Device::find_stream(CUstream handle) {
  const auto found = std::ranges::find(streams_, handle, &Stream::handle);
  return found == streams_.end() ? nullptr : &*found;
}

Block* Device::allocate(Stream& stream, size_t bytes) {
  Block* block = allocator.allocate(
      bytes, [&](Block& cached) { return cached.notes.are_done(context, &stream); });
  block->notes.hand_over(stream);
  return block;
}

}  // namespace tenplug::cuda
