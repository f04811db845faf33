#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "faults.h"

namespace standin {
namespace {

// All that cuMemAlloc promises.
constexpr std::size_t kAlignment = 256;
constexpr std::size_t kFenceBytes = 1 << 20;
constexpr std::size_t kPoisonFileBytes = 4 << 20;

struct Heap {
  // Freed ones stay, so that a late access can be told from a wild one.
  std::map<const char*, Allocation> allocations;
  std::set<const Allocation*> with_margins;
};

std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

// An allocation ends as near to the fence as its alignment allows.
struct Pages {
  explicit Pages(const Allocation& allocation)
      : end(allocation.start + round_up(allocation.size, kAlignment)),
        begin(end - whole_pages(allocation.size)) {}
  char *end, *begin;
};

// Private mappings of one poisoned file, so that memory costs nothing until it is written.
bool poison(char* pages, std::size_t bytes) {
  static const int file = [] {
    const int made = memfd_create("poison", MFD_CLOEXEC);
    const std::string contents(kPoisonFileBytes, char(kPoison));
    return write(made, contents.data(), contents.size()) == kPoisonFileBytes ? made : -1;
  }();
  for (std::size_t done = 0; done < bytes; done += kPoisonFileBytes) {
    if (mmap(pages + done, std::min(kPoisonFileBytes, bytes - done), PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file, 0) == MAP_FAILED) {
      return false;
    }
  }
  return true;
}

void book(const Allocation& allocation, long sign) {
  live(allocation.pinned ? "pinned_allocations" : "allocations") += sign;
  live(allocation.pinned ? "pinned_bytes" : "bytes") += sign * allocation.size;
  if (!allocation.pinned) allocation.context->used += sign * round_up(allocation.size, kAlignment);
}

char* allocate(Context& context, std::size_t size, bool pinned, unsigned flags) {
  require(size > 0, CUDA_ERROR_INVALID_VALUE, "the size is zero");
  if (size > (pinned ? std::size_t{16} << 30 : context.memory - context.used)) {
    throw Refusal{CUDA_ERROR_OUT_OF_MEMORY};
  }
  const std::size_t mapped = whole_pages(size);
  char* pages = map_fenced(mapped);
  require(poison(pages, mapped), CUDA_ERROR_OUT_OF_MEMORY, "the host can map no more");
  if (!pinned && context.protection_key >= 0) {
    pkey_mprotect(pages, mapped, PROT_READ | PROT_WRITE, context.protection_key);
  }
  char* start = pages + mapped - round_up(size, kAlignment);
  Allocation& made = forever<Heap>().allocations[start] = {start, size, &context, pinned, flags};
  if (size != mapped) forever<Heap>().with_margins.insert(&made);
  book(made, +1);
  return start;
}

void release(Allocation& allocation) {
  const Pages pages(allocation);
  mmap(pages.begin, pages.end - pages.begin, PROT_NONE,
       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
  allocation.freed = true;
  forever<Heap>().with_margins.erase(&allocation);
  book(allocation, -1);
}

// The documents say that freeing may wait for queued work, not that it does. Here it does not.
void release(const void* start, bool pinned) {
  current();
  const auto found = forever<Heap>().allocations.find(static_cast<const char*>(start));
  if (found == forever<Heap>().allocations.end() || found->second.freed ||
      found->second.pinned != pinned) {
    throw Refusal{CUDA_ERROR_INVALID_VALUE, "cannot free " + whereabouts(start)};
  }
  release(found->second);
}

const Allocation* last_allocation_at_or_below(const void* address) {
  auto& allocations = forever<Heap>().allocations;
  const auto above = allocations.upper_bound(static_cast<const char*>(address));
  return above == allocations.begin() ? nullptr : &std::prev(above)->second;
}

bool is_poison(const char* begin, const char* end) {
  return begin == end ||
         (*begin == char(kPoison) && std::memcmp(begin, begin + 1, end - begin - 1) == 0);
}

}  // namespace

std::size_t whole_pages(std::size_t bytes) { return round_up(bytes, getpagesize()); }

char* map_fenced(std::size_t bytes) {
  void* region = mmap(nullptr, bytes + 2 * kFenceBytes, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(region != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY, "the host can map no more");
  char* pages = static_cast<char*>(region) + kFenceBytes;
  mprotect(pages, bytes, PROT_READ | PROT_WRITE);
  return pages;
}

int new_protection_key() { return pkey_alloc(0, PKEY_DISABLE_ACCESS); }

void allow_access(const Context& context, bool allowed) {
  if (context.protection_key >= 0) {
    pkey_set(context.protection_key, allowed ? 0 : PKEY_DISABLE_ACCESS);
  }
}

const Allocation* allocation_of(const void* address, std::size_t bytes) {
  const Allocation* found = last_allocation_at_or_below(address);
  if (!found || found->freed) return nullptr;
  const std::size_t offset = static_cast<const char*>(address) - found->start;
  return offset <= found->size && bytes <= found->size - offset ? found : nullptr;
}

std::string whereabouts(const void* address) {
  const auto* byte = static_cast<const char*>(address);
  const Allocation* near = last_allocation_at_or_below(byte + kFenceBytes / 2);
  if (!near || byte >= near->start + near->size + kFenceBytes) {
    return hex(address) + ", which is in no allocation";
  }
  return hex(address) + ", at offset " + std::to_string(byte - near->start) + " of " +
         std::to_string(near->size) + (near->freed ? " freed" : "") +
         (near->pinned ? " pinned bytes"
                       : " bytes on device " + std::to_string(near->context->device));
}

void check_margins() {
  for (const Allocation* allocation : forever<Heap>().with_margins) {
    if (!allocation->pinned && allocation->context != working_context()) continue;
    const Pages pages(*allocation);
    char* const end = allocation->start + allocation->size;
    for (auto [from, to] : {std::pair{pages.begin, allocation->start}, std::pair{end, pages.end}}) {
      if (is_poison(from, to)) continue;
      const char* written = std::find_if(from, to, [](char byte) { return byte != char(kPoison); });
      std::fill(from, to, char(kPoison));
      fault(CUDA_ERROR_ILLEGAL_ADDRESS, "wrote to " + whereabouts(written));
    }
  }
}

void free_memory(Context& context) {
  for (auto& [start, allocation] : forever<Heap>().allocations) {
    if (allocation.context == &context && !allocation.freed) release(allocation);
  }
}

bool reachable(const void* address, std::size_t bytes) {
  bool found = false;
  locked("a library call", [&] {
    const Allocation* allocation = allocation_of(address, bytes);
    const Context* context = working_context() ? working_context() : &current();
    found = allocation && (allocation->pinned || allocation->context == context);
  });
  return found;
}

void* memory(const void* address, std::size_t bytes) {
  if (bytes > 0 && !reachable(address, bytes)) {
    fault(CUDA_ERROR_ILLEGAL_ADDRESS,
          "touched " + std::to_string(bytes) + " bytes from " + whereabouts(address));
  }
  return const_cast<void*>(address);
}

extern "C" CUresult cuMemAlloc(CUdeviceptr* pointer, std::size_t bytes) {
  return call(__func__, [&] {
    CUdeviceptr& result = out(pointer);
    result = reinterpret_cast<CUdeviceptr>(allocate(current(), bytes, false, 0));
  });
}

extern "C" CUresult cuMemFree(CUdeviceptr pointer) {
  return call(__func__, [&] {
    if (pointer) release(reinterpret_cast<void*>(pointer), false);
  });
}

extern "C" CUresult cuMemGetInfo(std::size_t* free, std::size_t* total) {
  return call(__func__, [&] {
    out(total) = current().memory;
    out(free) = current().memory - std::min(current().used, current().memory);
  });
}

extern "C" CUresult cuMemHostAlloc(void** pointer, std::size_t bytes, unsigned flags) {
  return call(__func__, [&] {
    constexpr unsigned kKnown =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    require(!(flags & ~kKnown), CUDA_ERROR_INVALID_VALUE, "unknown flags");
    void*& result = out(pointer);
    result = allocate(current(), bytes, true, flags);
  });
}

extern "C" CUresult cuMemFreeHost(void* pointer) {
  return call(__func__, [&] { release(pointer, true); });
}

extern "C" CUresult cuMemHostGetDevicePointer(CUdeviceptr* pointer, void* host, unsigned flags) {
  return call(__func__, [&] {
    current();
    const Allocation* found = allocation_of(host, 1);
    require(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be zero");
    require(found && found->flags & CU_MEMHOSTALLOC_DEVICEMAP, CUDA_ERROR_INVALID_VALUE,
            "the memory was not allocated with CU_MEMHOSTALLOC_DEVICEMAP");
    out(pointer) = reinterpret_cast<CUdeviceptr>(host);
  });
}

extern "C" CUresult cuPointerGetAttribute(void* data, CUpointer_attribute which,
                                          CUdeviceptr pointer) {
  return call(__func__, [&] {
    const Allocation* found = allocation_of(reinterpret_cast<void*>(pointer), 1);
    if (!found) throw Refusal{CUDA_ERROR_INVALID_VALUE};
    const auto give = [&](auto value) { out(static_cast<decltype(value)*>(data)) = value; };
    switch (which) {
      case CU_POINTER_ATTRIBUTE_CONTEXT:
        return give(found->context->handle());
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return give(found->pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return give(found->context->device);
      case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        if (!found->pinned) throw Refusal{CUDA_ERROR_INVALID_VALUE};
        return give(pointer);
      case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return give(pointer);
      case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return give(0u);
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return give(found->start);
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return give(found->size);
      default:
        throw Refusal{CUDA_ERROR_INVALID_VALUE,
                      "attribute " + std::to_string(which) + " is not emulated"};
    }
  });
}

}  // namespace standin
