#include "runtime/capture.h"

#include <memory>

namespace tenplug::cuda {

Capture::Capture(Stream& stream, const std::function<void(Stream&)>& work) : stream_(stream) {
  const auto destroy = [&](CUgraph graph) {
    stream.context.clean_up([&] { TENPLUG_CU(cuGraphDestroy, graph); });
  };
  Stream& recorder = stream.recorder();
  // The relaxed mode leaves other threads, and the libraries, free to allocate meanwhile.
  TENPLUG_CU(cuStreamBeginCapture, recorder.handle, CU_STREAM_CAPTURE_MODE_RELAXED);
  std::exception_ptr error;
  try {
    work(recorder);
  } catch (...) {
    error = std::current_exception();
  }
  CUgraph recorded = nullptr;
  const CUresult ended = driver.cuStreamEndCapture(recorder.handle, &recorded);
  const std::unique_ptr<CUgraph_st, decltype(destroy)> graph(recorded, destroy);
  if (error) std::rethrow_exception(error);
  check(ended, "cuStreamEndCapture");
  TENPLUG_CU(cuGraphInstantiate, &executable_, graph.get(), 0);
}

// The driver lets launches that are still queued finish.
Capture::~Capture() {
  stream_.context.clean_up([&] { TENPLUG_CU(cuGraphExecDestroy, executable_); });
}

void Capture::launch() const { TENPLUG_CU(cuGraphLaunch, executable_, stream_.handle); }

}  // namespace tenplug::cuda
