#include "runtime/fault.h"

#include <algorithm>
#include <vector>

namespace tenplug::cuda {
namespace {

std::vector<std::string>& origins() {
  static auto& known = *new std::vector<std::string>;
  return known;
}

}  // namespace

int64_t origin_number(const std::string& origin) {
  auto& known = origins();
  const size_t place = std::ranges::find(known, origin) - known.begin();
  if (place == known.size()) known.push_back(origin);
  return place + 1;
}

Fault::Fault() {
  void* memory;
  TENPLUG_CU(cuMemHostAlloc, &memory, sizeof(Record), CU_MEMHOSTALLOC_DEVICEMAP);
  record_ = new (memory) Record{};
  TENPLUG_CU(cuMemHostGetDevicePointer, &address_, memory, 0);
}

void Fault::raise() {
  if (!pending()) return;
  const Record report = {record_->origin, record_->index, record_->size};
  record_->origin = 0;
  throw std::out_of_range(origins().at(report.origin - 1) + ": index " +
                          std::to_string(report.index) + " is out of range for size " +
                          std::to_string(report.size) + ".");
}

}  // namespace tenplug::cuda
