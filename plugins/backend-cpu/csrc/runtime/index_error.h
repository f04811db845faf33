// The one way in which a kernel can fail on its data.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace tenplug::cpu {

// Reaches Python as an IndexError.
[[noreturn]] inline void throw_index_error(const std::string& op, int64_t index, int64_t size) {
  throw std::out_of_range(op + ": index " + std::to_string(index) + " is out of range for size " +
                          std::to_string(size) + ".");
}

}  // namespace tenplug::cpu
