// The limits that all devices of compute capability 8.0 and newer share.
#pragma once

#include <elf.h>

#include <cstddef>
#include <string_view>

#include "device/abi.h"

namespace standin {

constexpr int kWarpSize = 32;
constexpr int kMostThreads = 1024;
constexpr uint3 kLargestBlock{1024, 1024, 64};
constexpr uint3 kLargestGrid{2147483647, 65535, 65535};
constexpr std::size_t kMostSharedBytes = 48 << 10;
constexpr std::size_t kMostParameterBytes = 32764;

// A compiled program's shared memory is its thread-local segment: see device/prelude.h.
inline Elf64_Phdr shared_segment(std::string_view library) {
  const auto* file = reinterpret_cast<const Elf64_Ehdr*>(library.data());
  const auto* segments = reinterpret_cast<const Elf64_Phdr*>(library.data() + file->e_phoff);
  for (int index = 0; index < file->e_phnum; ++index) {
    if (segments[index].p_type == PT_TLS) return segments[index];
  }
  return {};
}

}  // namespace standin
