// Copying and filling memory.
#include <cstring>

#include "runtime/calls.h"
#include "runtime/memory.h"
#include "runtime/streams.h"

namespace cann {
namespace {

enum CopyKind { kHostToHost, kHostToDevice, kDeviceToHost, kDeviceToDevice };

// One end of a copy. It is looked up again when the copy runs, as it may be freed by then.
struct End {
  End(const void* address, size_t bytes, bool on_device, const char* name)
      : address(address),
        bytes(bytes),
        device(on_device ? &current() : nullptr),
        pageable(!on_device && !allocation_at(address)),
        name(name) {
    REQUIRE(address, kInvalidParam, "%s is null", name);
    reach(kRtInvalidParam);
  }

  void* reach(int status) const {
    return pageable ? const_cast<void*>(address) : contents(device, address, bytes, name, status);
  }

  const void* address;
  size_t bytes;
  const Device* device;
  bool pageable;
  const char* name;
};

struct Copy {
  Copy(void* dst, size_t room, const void* src, size_t count, int kind)
      : to(dst, count, kind == kHostToDevice || kind == kDeviceToDevice, "dst"),
        from(src, count, kind == kDeviceToHost || kind == kDeviceToDevice, "src") {
    REQUIRE(kind >= kHostToHost && kind <= kDeviceToDevice, kUnsupported,
            "the kind %d is not played", kind);
    REQUIRE(count > 0 && count <= room, kRtInvalidParam, "count is %zu and destMax %zu", count,
            room);
    const auto first = uintptr_t(dst), second = uintptr_t(src);
    REQUIRE(first + count <= second || second + count <= first, kRtInvalidParam,
            "dst and src overlap");
  }

  void operator()() const { std::memcpy(to.reach(kCoreFault), from.reach(kCoreFault), to.bytes); }

  End to, from;
};

}  // namespace

extern "C" {

// Waits for no stream.
int aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count, int kind) {
  return call(__func__, [&] {
    current();
    Copy(dst, destMax, src, count, kind)();
  });
}

int aclrtMemcpyAsync(void* dst, size_t destMax, const void* src, size_t count, int kind,
                     void* stream) {
  return call(__func__, [&] {
    REQUIRE(kind != kHostToHost, kUnsupported, "a copy within the host cannot be queued");
    const Copy copy(dst, destMax, src, count, kind);
    enqueue(stream, "aclrtMemcpyAsync", copy);
    if (copy.to.pageable || copy.from.pageable) wait_for(end_of(stream));
  });
}

int aclrtMemsetAsync(void* devPtr, size_t maxCount, int32_t value, size_t count, void* stream) {
  return call(__func__, [&] {
    const Allocation* allocation = allocation_at(devPtr);
    const End to(devPtr, count, !allocation || allocation->device, "devPtr");
    REQUIRE(count > 0 && count <= maxCount, kRtInvalidParam, "count is %zu and maxCount %zu", count,
            maxCount);
    enqueue(stream, "aclrtMemsetAsync", [=] { std::memset(to.reach(kCoreFault), value, count); });
  });
}

}  // extern "C"
}  // namespace cann
