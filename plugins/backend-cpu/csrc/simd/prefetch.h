// Asking for memory before it is needed.
#pragma once

#include <cstdint>

#include "simd/vector.h"

namespace tenplug::cpu {

template <class T>
inline constexpr int64_t kLineElements = 64 / sizeof(T);

// In bytes. The processor's own prefetcher starts anew at each page, and this carries over (Zen 3).
inline constexpr int64_t kStreamingDistance = 2048;

// From this many elements on, operands do not fit the caches of one core, and asking pays.
inline constexpr int64_t kStreamingElements = 1 << 16;

// Asks for the cache line `bytes` on from `at`, which need not exist.
TENPLUG_INLINE void prefetch(const void* at, int64_t bytes = 0) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(at) + bytes));
}

// The same for a line that is not needed soon, and need come no nearer than the L2 cache.
TENPLUG_INLINE void prefetch_far(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), /*write=*/0, /*locality=*/2);
}

}  // namespace tenplug::cpu
