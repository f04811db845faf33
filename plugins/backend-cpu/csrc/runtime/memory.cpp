#include "runtime/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <vector>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace tenplug::cpu {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = 2 << 20;
constexpr size_t kLargestCache = size_t{1} << 30;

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

// Packed operands must lie in a huge page: in small ones they collide in the L2 cache, and a
// product loses up to a fifth (Zen 3). But most threads need far less, so two share one page.
class HalfPages {
 public:
  static constexpr size_t kBytes = kHugePage / 2;

  static char* take() {
    std::lock_guard lock(allocator().mutex());  // The one that is held across `fork`.
    std::vector<char*>& halves = unused();
    if (halves.empty()) {
      halves.reserve(halves.capacity() + 2);  // So that `give_back` never allocates.
      char* page = static_cast<char*>(HostMemory::acquire(kHugePage));
      if (!page) return nullptr;
      halves.insert(halves.end(), {page + kBytes, page});
    }
    char* half = halves.back();
    halves.pop_back();
    return half;
  }

  static void give_back(char* half) {
    std::lock_guard lock(allocator().mutex());
    unused().push_back(half);
  }

 private:
  static std::vector<char*>& unused() {
    static auto* const halves = new std::vector<char*>;
    return *halves;
  }
};

}  // namespace

struct ScopedMemory::Arena {
  const size_t size;
  char* base = nullptr;
  size_t used = 0;

  bool shares_a_page() const { return size == HalfPages::kBytes; }

  void open() {
    base = shares_a_page() ? HalfPages::take() : static_cast<char*>(HostMemory::acquire(size));
    if (!base) throw OutOfMemory(size, allocator().stats());
    HostMemory::guard(base, 0, size);
  }

  ~Arena() {
    if (base) shares_a_page() ? HalfPages::give_back(base) : HostMemory::release(base, size);
  }
};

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
  thread_local Arena arenas[] = {{HalfPages::kBytes}, {kHugePage}};
  const size_t padded = round_up(bytes, kCacheLine);
  for (Arena& arena : arenas) {
    if (padded >= arena.size - arena.used) continue;
    if (!arena.base) arena.open();
    arena_ = &arena;
    data_ = arena.base + arena.used;
    arena.used += padded;
    HostMemory::guard(data_, bytes, padded);
    return;
  }
  block_ = allocator().allocate(bytes);
  data_ = block_->data();
}

ScopedMemory::~ScopedMemory() {
  if (block_) {
    block_->release();
    return;
  }
  HostMemory::guard(data_, 0, arena_->base + arena_->used - data_);
  arena_->used = data_ - arena_->base;
}

}  // namespace tenplug::cpu
