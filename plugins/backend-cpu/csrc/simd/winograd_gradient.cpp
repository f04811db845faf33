// The gradient of the filters: at each pair of points, a product whose depth is the tiles.
#include <atomic>

#include "simd/winograd_tiles.h"

namespace tenplug::cpu::winograd {
namespace {

// A slab of tiles passes from the transforms to the products through the L3 cache. It has about
// this many channels in all, and enough tiles to repay a pass over the sums.
constexpr int64_t kSlabChannels = 1 << 15;
constexpr int64_t kFewestTiles = 128, kMostTiles = 512;

Nest each_plane(std::initializer_list<Planes> operands) {
  std::vector<Layout> layouts;
  for (const Planes& x : operands) layouts.push_back({DType::kFloat32, {kPlanes}, {x.plane}});
  return Nest({kPlanes}, layouts);
}

bool combine(const Planes sums, int64_t inputs, int64_t outputs, float* out) {
  std::atomic<bool> finite = true;
  parallel_for(inputs, inputs * outputs * kTransformWork, [=, &finite](int64_t begin, int64_t end) {
    FiniteCheck check;
    for (int64_t input = begin; input < end; ++input) {
      const float* const from = sums.data + input * sums.row;
      float* const to = out + input * outputs;
      for (int64_t next = 0; next < outputs; next += kLanes<float>) {
        const int64_t j = std::min(next, outputs - kLanes<float>);  // The last may overlap.
        transform<kPoints>(
            Combine<kTaps>(),
            [&](int i) TENPLUG_INLINE_LAMBDA { return kAllLanes.load(from + j + i * sums.plane); },
            [&](int i, Vector<float> value) TENPLUG_INLINE_LAMBDA {
              check.see(value);
              kAllLanes.store(to + j + i * inputs * outputs, value);
            });
      }
    }
    if (!check.passed()) finite = false;
  });
  return finite;
}

}  // namespace

bool filter_gradient(const Geometry& geometry, const float* images, const float* grad, float* out) {
  const Tiles tiles(geometry);
  const int64_t inputs = geometry.in.channels, outputs = geometry.out.channels;
  const int64_t most = std::clamp(kSlabChannels / (inputs + outputs), kFewestTiles, kMostTiles);
  const Cut slabs(tiles.count(), ceil_div(tiles.count(), most));
  Planes a(slabs.piece, inputs), b(slabs.piece, outputs), sums(inputs, outputs);
  const Temporary<float> memory(a.size() + b.size() + sums.size());
  a.data = memory.data(), b.data = a.data + a.size(), sums.data = b.data + b.size();
  Product p = {
      .a_rows = Axis(inputs, 1),
      .a_depth = {},
      .b_depth = {},
      .b_columns = Axis(outputs, 1),
      .c_rows = Axis(inputs, sums.row),
      .batch = each_plane({a, b, sums}),
  };
  for (int64_t i = 0; i < slabs.pieces; ++i) {
    const Range slab = slabs[i];
    const int64_t work = slab.size() * (inputs + outputs) * kTransformWork;
    parallel_for(slab.size(), work, [&](int64_t begin, int64_t end) {
      const Range some = {slab.begin + begin, slab.begin + end};
      tiles.spread_inputs(images, some, a, begin);
      tiles.spread_gradients(grad, some, b, begin);
    });
    p.a_depth = Axis(slab.size(), a.row), p.b_depth = Axis(slab.size(), b.row);
    p.accumulate = i > 0;
    multiply<float, float>(p, a.data, b.data, nullptr, sums.data, threads_for(p.work()));
  }
  return combine(sums, inputs, outputs, out);
}

}  // namespace tenplug::cpu::winograd
