// Device memory and pinned host memory.
//
// A device address is never mapped, so the host crashes if it follows one. The contents lie
// elsewhere, and `contents` is the only way to them.
#pragma once

#include <cstddef>

#include "runtime/devices.h"

namespace cann {

constexpr size_t kBlockAlignment = 64;
// Fresh memory is full of this. As a float of any width it is NaN.
constexpr unsigned char kPoison = 0xff;

constexpr size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// The room that a block of `bytes` needs, because kernels move whole 32-byte units and one more.
constexpr size_t padded(size_t bytes) { return round_up(bytes, 32) + 32; }

struct Allocation {
  const char* address;
  size_t size;
  char* contents;
  const Device* device;  // Null for pinned memory.
  bool freed = false;
};

// The allocation, live or freed, that `address` lies in. Null for pageable memory.
const Allocation* allocation_at(const void* address);

// Where the `bytes` at `address` really are. Refuses with `status` unless they are all in one
// live allocation of `device`, or of pinned memory if that is null.
char* contents(const Device* device, const void* address, size_t bytes, const char* what,
               int status);

// Takes back a device's memory. What the client had not freed stays in the ledger as a leak.
void drop_memory(Device& device);

}  // namespace cann
