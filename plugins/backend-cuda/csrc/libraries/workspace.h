// The working memory that a library's call gets from a launch.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/step.h"

namespace tenplug::cuda {

// cuBLASLt demands this of a workspace. A launch's scratch may be a part of an arena, with less.
inline constexpr size_t kWorkspaceAlignment = 256;

// Returns how much scratch holds a workspace of `bytes`, wherever it starts.
inline size_t scratch_for(size_t bytes) { return bytes ? bytes + kWorkspaceAlignment : 0; }

inline void* workspace_in(Operand scratch, Words words) {
  const uint64_t address = scratch.word(words) + kWorkspaceAlignment - 1;
  return reinterpret_cast<void*>(address - address % kWorkspaceAlignment);
}

}  // namespace tenplug::cuda
