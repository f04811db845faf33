// CUDA graphs: recording launches once, to queue them again in one call.
#pragma once

#include <functional>

#include "runtime/stream.h"

namespace tenplug::cuda {

class Capture {
 public:
  // Records what `work` queues on the stream that it is given, without running it. The result
  // keeps every address that was used. The context must be current.
  Capture(Stream& stream, const std::function<void(Stream&)>& work);
  Capture(const Capture&) = delete;
  ~Capture();

  // Queues the recorded work on the stream that it was recorded for.
  void launch() const;

 private:
  Stream& stream_;
  CUgraphExec executable_ = nullptr;
};

}  // namespace tenplug::cuda
