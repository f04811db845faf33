#include "runtime/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "runtime/calls.h"

namespace cann {
namespace {

constexpr size_t kPoisonFileBytes = 2 << 20;
constexpr size_t kMostPinnedBytes = size_t{16} << 30;
// A multiple of the page size of every host.
constexpr size_t kPageBytes = 64 << 10;

// Freed allocations stay, and addresses are not reused, so that a late access is always seen.
using Allocations = std::map<const char*, Allocation>;

size_t mapped_bytes(size_t size) { return round_up(kBlockAlignment + padded(size), kPageBytes); }

char* reserve(size_t bytes, void* at = nullptr) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
  void* pages = mmap(at, bytes, PROT_NONE, flags, -1, 0);
  REQUIRE(pages != MAP_FAILED, kOutOfMemory, "the host can map no more");
  return static_cast<char*>(pages);
}

// Copy-on-write views of one file, so that memory costs the host nothing until it is written.
char* map_poison(size_t bytes) {
  static const int file = [] {
    const int made = memfd_create("poison", MFD_CLOEXEC);
    const std::string poison(kPoisonFileBytes, char(kPoison));
    return write(made, poison.data(), poison.size()) == kPoisonFileBytes ? made : -1;
  }();
  char* pages = reserve(bytes);
  for (size_t done = 0; done < bytes; done += kPoisonFileBytes) {
    const void* view =
        mmap(pages + done, std::min(kPoisonFileBytes, bytes - done), PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file, 0);
    REQUIRE(view != MAP_FAILED, kOutOfMemory, "the host can map no more");
  }
  return pages;
}

void book(const Allocation& allocation, long sign) {
  live(allocation.device ? "allocations" : "pinned_allocations") += sign;
  live(allocation.device ? "bytes" : "pinned_bytes") += sign * allocation.size;
}

void* allocate(Device* device, size_t size) {
  REQUIRE(size > 0, kInvalidParam, "the size is zero");
  const size_t room = device ? device->memory - device->used : kMostPinnedBytes;
  if (size > room || padded(size) > room) {
    throw Refusal{kOutOfMemory, text("failed to allocate %zu bytes: %zu are free", size, room),
                  false};
  }
  // No better aligned than is promised.
  char* contents = map_poison(mapped_bytes(size)) + kBlockAlignment;
  char* address = device ? reserve(mapped_bytes(size)) + kBlockAlignment : contents;
  if (device) device->used += padded(size);
  book(forever<Allocations>()[address] = {address, size, contents, device}, +1);
  return address;
}

void unmap(Allocation& allocation) {
  reserve(mapped_bytes(allocation.size), allocation.contents - kBlockAlignment);
  allocation.freed = true;
}

// At once, whatever work is queued.
void release(Device* device, void* address) {
  REQUIRE(address, kInvalidParam, "the pointer is null");
  const auto found = forever<Allocations>().find(static_cast<char*>(address));
  REQUIRE(found != forever<Allocations>().end() && !found->second.freed, kRtInvalidParam,
          "%p is not the start of a live allocation", address);
  Allocation& allocation = found->second;
  REQUIRE(allocation.device == device, kRtInvalidParam, "%p is not %s", address,
          device ? "memory of the current device" : "pinned memory");
  if (device) device->used -= padded(allocation.size);
  unmap(allocation);
  book(allocation, -1);
}

}  // namespace

const Allocation* allocation_at(const void* address) {
  const auto* byte = static_cast<const char*>(address);
  auto found = forever<Allocations>().upper_bound(byte);
  if (found == forever<Allocations>().begin()) return nullptr;
  const Allocation& below = (--found)->second;
  return byte < below.address + padded(below.size) ? &below : nullptr;
}

char* contents(const Device* device, const void* address, size_t bytes, const char* what,
               int status) {
  const Allocation* allocation = allocation_at(address);
  REQUIRE(allocation && !allocation->device == !device, status, "%s is not in %s memory", what,
          device ? "device" : "pinned");
  REQUIRE(!allocation->freed, status, "%s is in memory that has been freed", what);
  REQUIRE(allocation->device == device, status, "%s is on device %d, not on device %d", what,
          allocation->device->index, device->index);
  const size_t offset = static_cast<const char*>(address) - allocation->address;
  REQUIRE(offset <= allocation->size && bytes <= allocation->size - offset, status,
          "%s, %zu bytes at offset %zu, overruns its allocation of %zu", what, bytes, offset,
          allocation->size);
  return allocation->contents + offset;
}

void drop_memory(Device& device) {
  for (auto& [address, allocation] : forever<Allocations>()) {
    if (allocation.device == &device && !allocation.freed) unmap(allocation);
  }
  device.used = 0;
}

extern "C" {

int aclrtMalloc(void** devPtr, size_t size, int /*policy*/) {
  return call(__func__, [&] {
    void*& address = pointee(devPtr);
    address = allocate(&current(), size);
  });
}

int aclrtFree(void* devPtr) {
  return call(__func__, [&] { release(&current(), devPtr); });
}

int aclrtMallocHost(void** hostPtr, size_t size) {
  return call(__func__, [&] {
    current();
    void*& address = pointee(hostPtr);
    address = allocate(nullptr, size);
  });
}

int aclrtFreeHost(void* hostPtr) {
  return call(__func__, [&] {
    current();
    release(nullptr, hostPtr);
  });
}

}  // extern "C"
}  // namespace cann
