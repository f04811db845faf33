#include "simd/winograd_tiles.h"

namespace tenplug::cpu::winograd {
namespace {

template <int Side>
using Pixels = std::array<const float*, Side * Side>;

template <int Side, class Along>
__attribute__((noinline)) void spread_vectors(const Pixels<Side>& pixels, Range channels, float* to,
                                              int64_t plane) {
  for (int64_t c = channels.begin; c < channels.end; c += kLanes<float>, to += kLanes<float>) {
    transform<Side>(
        Along(), [&](int i) TENPLUG_INLINE_LAMBDA { return kAllLanes.load(pixels[i] + c); },
        [&](int i, Vector<float> value)
            TENPLUG_INLINE_LAMBDA { kAllLanes.store(to + i * plane, value); });
  }
}

template <int Side, class Along>
void spread(Pixels<Side> pixels, int64_t channels, const Planes planes, int64_t row) {
  const auto place = [&](int64_t c) {
    return planes.in(planes.data, c / planes.row).data + row * planes.row + c % planes.row;
  };
  const int ragged = channels % kLanes<float>;
  const int64_t whole = channels - ragged;
  for (int64_t c = 0; c < whole; c += planes.row) {
    spread_vectors<Side, Along>(pixels, {c, std::min(c + planes.row, whole)}, place(c),
                                planes.plane);
  }
  if (!ragged) return;
  float padded[Side * Side][kLanes<float>];
  for (int i = 0; i < Side * Side; ++i) {
    kAllLanes.store(padded[i], SomeLanes{ragged}.load(pixels[i] + whole));
    pixels[i] = padded[i];
  }
  spread_vectors<Side, Along>(pixels, {0, kLanes<float>}, place(whole), planes.plane);
}

}  // namespace

void multiply_rows(Tile<float> tile, int rows) {
  const int tiles = ceil_div(rows, kTileRows), height = rows / tiles, taller = rows % tiles;
  for (int i = 0; i < tiles; ++i) {
    const int count = height + (i < taller);
    multiply_tiles(tile, count);
    tile.a_rows += count, tile.c_rows += count;
  }
}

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
