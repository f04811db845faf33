#include "runtime/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace tenplug::cpu {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = 2 << 20;
constexpr size_t kLargestCache = size_t{1} << 30;

constexpr size_t kArenaBytes = kHugePage;

#ifdef TENPLUG_ADDRESS_SANITIZER
constexpr size_t kSmallestMapping = SIZE_MAX;  // It guards only what comes from malloc.
#else
constexpr size_t kSmallestMapping = kHugePage;
#endif

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// Faulting in 16 MB takes 13 ms in small pages and 1 ms in huge ones (Zen 3), and Linux grants
// huge pages only to aligned ranges.
void* map_huge_pages(size_t bytes) {
  void* mapping =
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<uintptr_t>(mapping);
  const size_t lead = round_up(address, kHugePage) - address;
  char* data = static_cast<char*>(mapping) + lead;
  if (lead) munmap(mapping, lead);
  munmap(data + round_up(bytes, sysconf(_SC_PAGESIZE)), kHugePage - lead);
#ifdef MADV_HUGEPAGE
  madvise(data, bytes, MADV_HUGEPAGE);
#endif
  return data;
}

size_t cache_limit() {
  const size_t installed = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  return std::min(installed / 8, kLargestCache);
}

struct Arena {
  char* base = nullptr;
  size_t used = 0;

  ~Arena() {
    if (base) HostMemory::release(base, kArenaBytes);
  }
};

thread_local Arena arena;

}  // namespace

void* HostMemory::acquire(size_t bytes) {
  return bytes < kSmallestMapping ? std::aligned_alloc(kCacheLine, bytes) : map_huge_pages(bytes);
}

void HostMemory::release(void* data, size_t bytes) {
  if (bytes < kSmallestMapping) {
    std::free(data);
  } else {
    munmap(data, bytes);
  }
}

Allocator& allocator() {
  static Allocator* const instance = new Allocator(HostMemory(), cache_limit(), /*lending=*/true);
  return *instance;
}

void empty_cache() {
  allocator().empty_cache();
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

ScopedMemory::ScopedMemory(size_t bytes) {
  Arena& mine = arena;
  const size_t padded = round_up(bytes, kCacheLine);
  if (padded >= kArenaBytes - mine.used) {
    block_ = allocator().allocate(bytes);
    data_ = block_->data();
    return;
  }
  if (!mine.base) {
    mine.base = static_cast<char*>(HostMemory::acquire(kArenaBytes));
    if (!mine.base) throw OutOfMemory(kArenaBytes, allocator().stats());
    HostMemory::guard(mine.base, 0, kArenaBytes);
  }
  data_ = mine.base + mine.used;
  mine.used += padded;
  HostMemory::guard(data_, bytes, padded);
}

ScopedMemory::~ScopedMemory() {
  if (block_) {
    block_->release();
    return;
  }
  Arena& mine = arena;
  HostMemory::guard(data_, 0, mine.base + mine.used - data_);
  mine.used = data_ - mine.base;
}

}  // namespace tenplug::cpu
