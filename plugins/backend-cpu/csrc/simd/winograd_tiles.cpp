#include "simd/winograd_tiles.h"

namespace tenplug::cpu::winograd {
namespace {

template <int Side, class Along>
TENPLUG_INLINE void spread(const std::array<const float*, Side * Side>& pixels, int64_t channels,
                           const Planes planes, int64_t row) {
  for (int64_t first = 0; first < channels; first += planes.row) {
    float* const to = planes.in(planes.data, first / planes.row).data + row * planes.row;
    for_vectors<float>(
        std::min(planes.row, channels - first), [&](int64_t c, auto lanes) TENPLUG_INLINE_LAMBDA {
          transform<Side>(
              Along(),
              [&](int i) TENPLUG_INLINE_LAMBDA { return lanes.load(pixels[i] + first + c); },
              [&](int i, Vector<float> value)
                  TENPLUG_INLINE_LAMBDA { kAllLanes.store(to + c + i * planes.plane, value); });
        });
  }
}

}  // namespace

void Tiles::spread_inputs(const float* images, Range tiles, const Planes& to,
                          int64_t first_row) const {
  for (int64_t tile = tiles.begin, row = first_row; tile < tiles.end; ++tile, ++row) {
    spread<kPoints, ToDualBasis>(inputs(tile, images), geometry_.in.channels, to, row);
  }
}

void Tiles::spread_gradients(const float* images, Range tiles, const Planes& to,
                             int64_t first_row) const {
  for (int64_t tile = tiles.begin, row = first_row; tile < tiles.end; ++tile, ++row) {
    spread<kResults, Evaluate>(results<const float>(tile, images, zeros_.data()),
                               geometry_.out.channels, to, row);
  }
}

}  // namespace tenplug::cpu::winograd
