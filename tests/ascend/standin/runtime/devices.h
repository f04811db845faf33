// Devices, and each thread's current context.
#pragma once

#include <cstddef>
#include <string>

namespace cann {

// A device together with its default context, which is the only kind played.
struct Device {
  int index = 0;
  int references = 0;
  void* context = nullptr;  // Null until the device is set, and new after each reset.
  size_t memory = 0, used = 0;
  int fault = 0;  // Stays until the device is reset.
  std::string fault_cause;
};

void require_initialised();
Device& current();

// Fails with the fault that a kernel of `device` had, if any.
void require_healthy(const Device& device);

}  // namespace cann
