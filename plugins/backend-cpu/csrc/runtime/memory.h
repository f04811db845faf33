// Host memory: the allocator behind tensors, and working memory for kernels.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#ifdef TENPLUG_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

#include "tenplug/caching_allocator.h"

namespace tenplug::cpu {

struct HostMemory {
  // Kept by streams.cpp.
  struct Notes {
    std::atomic<int> queued_reads = 0;
    std::atomic<int> queued_writes = 0;
    std::atomic<uint64_t> spoiled_by = 0;  // The error that kept a write from happening, if any.
  };

  static void* acquire(size_t bytes);
  static void release(void* data, size_t bytes);

  static void guard([[maybe_unused]] void* data, [[maybe_unused]] size_t usable,
                    [[maybe_unused]] size_t bytes) {
#ifdef TENPLUG_ADDRESS_SANITIZER
    ASAN_POISON_MEMORY_REGION(data, bytes);
    ASAN_UNPOISON_MEMORY_REGION(data, usable);
#endif
  }
};

using Allocator = CachingAllocator<HostMemory>;
using Block = Allocator::Block;

// Never destroyed: daemon threads may still be in a kernel when the process exits.
Allocator& allocator();

// Gives the cache back to the system, through the C library's own free lists too.
void empty_cache();

// Uninitialised memory for the length of a scope. Small requests are stacked in arenas of the
// thread, which stay in that core's cache from one kernel to the next.
class ScopedMemory {
 public:
  explicit ScopedMemory(size_t bytes);
  ScopedMemory(const ScopedMemory&) = delete;
  ~ScopedMemory();

  char* bytes() const { return data_; }

 private:
  struct Arena;

  char* data_;
  Arena* arena_ = nullptr;
  Block* block_ = nullptr;
};

template <class T>
class Temporary : public ScopedMemory {
 public:
  explicit Temporary(int64_t count) : ScopedMemory(count * sizeof(T)) {}

  T* data() const { return reinterpret_cast<T*>(bytes()); }
  T& operator[](int64_t i) const { return data()[i]; }
};

}  // namespace tenplug::cpu
