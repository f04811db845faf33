// Graphs, which are made only by capturing one stream, and so are chains.
#include <utility>

#include "streams.h"

namespace standin {
namespace {

struct Graph {
  Context* context;
  std::shared_ptr<const Capture> capture;
  Point last_launch = {};
};

auto& graph_handles() {
  static auto& handles = *new Handles<CUgraph, Graph>("graphs");
  return handles;
}

auto& executable_handles() {
  static auto& handles = *new Handles<CUgraphExec, Graph>("graph_execs");
  return handles;
}

}  // namespace

void destroy_graphs(Context& context) {
  const auto doomed = [&](const Graph& graph) { return graph.context == &context; };
  graph_handles().remove_if(doomed);
  executable_handles().remove_if(doomed);
}

extern "C" CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return call(__func__, [&] {
    Stream& stream = own_stream(handle);
    require(handle && handle != CU_STREAM_LEGACY, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the legacy stream cannot be captured");
    require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is capturing already");
    require(mode == CU_STREAM_CAPTURE_MODE_RELAXED, CUDA_ERROR_INVALID_VALUE,
            "only the relaxed mode is emulated");
    stream.capture = std::make_shared<Capture>();
  });
}

extern "C" CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  std::shared_ptr<Capture> capture;  // It ends even if a test makes the call fail.
  const auto end = [&] { capture = std::exchange(own_stream(handle).capture, nullptr); };
  if (const CUresult refused = locked(__func__, end)) return refused;
  return call(__func__, [&] {
    Stream& stream = own_stream(handle);
    out(graph) = nullptr;
    require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    if (capture->invalidated) throw Refusal{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
    *graph = graph_handles().add(std::make_shared<Graph>(Graph{&stream.context, capture}));
  });
}

extern "C" CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return call(__func__, [&] {
    Stream& stream = own_stream(handle);
    if (capture_in_the_way(stream)) throw Refusal{CUDA_ERROR_STREAM_CAPTURE_IMPLICIT};
    out(status) = !stream.capture               ? CU_STREAM_CAPTURE_STATUS_NONE
                  : stream.capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                                : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  });
}

extern "C" CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph handle,
                                       unsigned long long flags) {
  return call(__func__, [&] {
    CUgraphExec& result = out(executable);
    const Graph& graph = *graph_handles().at(handle);
    require(graph.context == &current(), CUDA_ERROR_INVALID_VALUE,
            "the graph is not of the current context");
    require(flags == 0, CUDA_ERROR_INVALID_VALUE, "no flags are emulated");
    result = executable_handles().add(std::make_shared<Graph>(graph));
  });
}

// A launch is ordered behind the earlier launches of the same executable, on whatever stream.
extern "C" CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream) {
  return call(__func__, [&] {
    Graph& graph = *executable_handles().at(handle);
    require(graph.context == &own_stream(stream).context, CUDA_ERROR_INVALID_VALUE,
            "the graph is not of the current context");
    forbid_in_capture(own_stream(stream), "a graph cannot be launched into a capture");
    graph.last_launch = submit(stream, "a graph", nullptr, {graph.last_launch});
    for (const Work& node : graph.capture->nodes) {
      if (!node.run) continue;
      graph.last_launch = submit(stream, node.name, [&node, kept = graph.capture] { node.run(); });
    }
  });
}

extern "C" CUresult cuGraphDestroy(CUgraph handle) {
  return call(__func__, [&] {
    graph_handles().at(handle);
    graph_handles().remove(handle);
  });
}

extern "C" CUresult cuGraphExecDestroy(CUgraphExec handle) {
  return call(__func__, [&] {
    executable_handles().at(handle);
    executable_handles().remove(handle);
  });
}

}  // namespace standin
