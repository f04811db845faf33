// Cutting images into Winograd's tiles, and spreading each tile over one matrix for every point.
#pragma once

#include "runtime/memory.h"
#include "simd/gemm_plan.h"
#include "simd/winograd.h"
#include "simd/winograd_transforms.h"

namespace tenplug::cpu::winograd {

inline constexpr int kPlanes = kPoints * kPoints, kFilterSize = kTaps * kTaps;
inline constexpr int kPanel = kTileColumns<float>;

// Transforming one channel of a tile, as `Kernel::work`.
inline constexpr int64_t kTransformWork = 2 * kPlanes;

inline int64_t work_per_tile(int64_t inputs, int64_t outputs) {
  return kPlanes * inputs * outputs / kMultiplyAddsPerWork + kTransformWork * (inputs + outputs);
}

// The `piece` of `pieces` that are as equal as can be.
inline Range share(Range whole, int64_t piece, int64_t pieces) {
  return {whole.begin + whole.size() * piece / pieces,
          whole.begin + whole.size() * (piece + 1) / pieces};
}

// The micro-kernel on `rows` rows, whose operands lie at the given offsets. Tiles of equal height
// avoid a last one too short to hide the latency of its sums.
void multiply_rows(Tile<float> tile, int rows);

// One matrix for each pair of points. A wide one may be stored as several such blocks of columns.
struct Planes {
  int64_t row, plane;  // Strides.
  float* data = nullptr;

  // Planes lie an odd number of cache lines apart, or they would all compete for the same sets.
  Planes(int64_t rows, int64_t columns)
      : row(round_up(columns, kLanes<float>)), plane(round_up(rows * row, kLine) | kLine) {}

  int64_t size() const { return kPlanes * plane; }

  Planes in(float* memory, int64_t block = 0) const {
    Planes placed = *this;
    placed.data = memory + block * size();
    return placed;
  }

 private:
  static constexpr int64_t kLine = 64 / sizeof(float);
};

// The tiles of 4x4 results, numbered row by row through the batch.
class Tiles {
 public:
  struct Corner {
    int64_t image, y, x;
  };

  explicit Tiles(const Geometry& geometry)
      : geometry_(geometry),
        down_(ceil_div(geometry.out.height, kResults)),
        across_(ceil_div(geometry.out.width, kResults)),
        zeros_(std::max(geometry.in.channels, geometry.out.channels)) {
    std::fill_n(zeros_.data(), std::max(geometry.in.channels, geometry.out.channels), 0.0f);
  }

  int64_t count() const { return geometry_.out.count * down_ * across_; }
  int64_t left_in_row(int64_t tile) const { return across_ - tile % across_; }

  Corner corner(int64_t tile) const {
    const int64_t row = tile / across_;
    return {row / down_, row % down_ * kResults, tile % across_ * kResults};
  }

  // The 6x6 pixels that a tile reads.
  std::array<const float*, kPlanes> inputs(int64_t tile, const float* images) const {
    Corner at = corner(tile);
    at.y -= geometry_.padding[0], at.x -= geometry_.padding[1];
    return square<kPoints, const float>(geometry_.in, at, images, zeros_.data());
  }

  // Its 4x4 results, with `outside` for those beyond the edge.
  template <class T>
  std::array<T*, kResults * kResults> results(int64_t tile, T* images, T* outside) const {
    return square<kResults>(geometry_.out, corner(tile), images, outside);
  }

  // Each of these transforms `tiles` into the rows of `to` from `first_row` on.
  void spread_inputs(const float* images, Range tiles, const Planes& to, int64_t first_row) const;
  void spread_gradients(const float* images, Range tiles, const Planes& to,
                        int64_t first_row) const;

 private:
  template <int Side, class T>
  static std::array<T*, Side * Side> square(const Images& images, Corner at, T* data, T* outside) {
    std::array<T*, Side * Side> pixels;
    for (int64_t y = at.y, i = 0; y < at.y + Side; ++y) {
      const int64_t row = images.offset(at.image, y, 0);
      const uint64_t width = y >= 0 && y < images.height ? images.width : 0;
      for (int64_t x = at.x; x < at.x + Side; ++x) {
        pixels[i++] = uint64_t(x) < width ? data + (row + x * images.channels) : outside;
      }
    }
    return pixels;
  }

  const Geometry geometry_;
  const int64_t down_, across_;
  Temporary<float> zeros_;
};

}  // namespace tenplug::cpu::winograd
