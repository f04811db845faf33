#include "runtime/step.h"

#include "runtime/device.h"

namespace tenplug::cuda {

void enqueue_steps(const Steps& steps, Stream& stream, Words words) {
  for (const auto& step : steps) stream.device.with_room([&] { step->enqueue(stream, words); });
}

}  // namespace tenplug::cuda
