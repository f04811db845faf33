#include "layout/reach.h"

#include <numeric>

#include "runtime/pool.h"

namespace tenplug::cpu {

Phase::Phase(const Window& window, int axis, int64_t extent, int64_t first) : first(first) {
  const int64_t stride = window.stride[axis], dilation = window.dilation[axis];
  const int64_t kernel = window.kernel[axis], common = std::gcd(stride, dilation);
  const auto reach = [&](int64_t tap) { return first + window.padding[axis] - tap * dilation; };
  pixels = ceil_div(extent - first, stride);
  tap_step = stride / common;
  source_step = -dilation / common;
  first_tap = 0;
  while (first_tap < kernel && reach(first_tap) % stride != 0) ++first_tap;
  if (first_tap == kernel) return;
  taps = ceil_div(kernel - first_tap, tap_step);
  first_source = reach(first_tap) / stride;
}

Reach Reach::forward(const Window& window, int axis, int64_t in, int64_t out) {
  Reach reach = {1, window.stride[axis], window.dilation[axis], 1};
  reach.add({0, out, -window.padding[axis], 0, window.kernel[axis]}, in);
  return reach;
}

Reach Reach::backward(const Window& window, int axis, int64_t in, int64_t out) {
  // The taps are taken from the last, so that the sources rise.
  const Phase any(window, axis, in, 0);
  Reach reach = {window.stride[axis], 1, -any.source_step, -any.tap_step};
  for (int64_t first = 0; first < std::min(window.stride[axis], in); ++first) {
    const Phase phase(window, axis, in, first);
    const int64_t last_tap = phase.first_tap + (phase.taps - 1) * phase.tap_step;
    reach.add({first, phase.pixels, phase.last_source(), last_tap, phase.taps}, out);
  }
  return reach;
}

void Reach::add(const Run& whole, int64_t sources) {
  const Window window = {{whole.taps}, {stride}, {-whole.source}, {source_step}};
  for (int64_t i = 0; i < whole.count; ++i) {
    const Taps inside(window, 0, i, sources);
    Run run = {whole.pixel + i * pixel_step, 1, 0, 0, 0};
    if (inside.begin < inside.end) {
      run.source = inside.at(inside.begin);
      run.tap = whole.tap + inside.begin * tap_step;
      run.taps = inside.end - inside.begin;
    }
    if (i > 0 && run.taps == runs.back().taps && run.tap == runs.back().tap) {
      ++runs.back().count;
    } else {
      runs.push_back(run);
    }
  }
}

}  // namespace tenplug::cpu
