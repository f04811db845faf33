// The gradient of the filters: at each pair of points, a product whose depth is the tiles.
//
// A slab of tiles is transformed into narrow blocks of channels, which the micro-kernel reads as
// they are. The sums of a few filters at a time are transformed back while they are in the cache.
#include <atomic>
#include <bit>

#include "simd/winograd_tiles.h"

namespace tenplug::cpu::winograd {
namespace {

// The sizes below were measured with AVX2 on Zen 3.
constexpr int kNarrow = 16;  // The inputs of a block.
// The filters that are summed at a time.
constexpr int kInputs = kPanel > 16 ? kNarrow : 2 * kNarrow, kOutputs = std::max(kPanel, 32);
// The tiles of a slab. More would be further from the core, and fewer transformed back too often.
constexpr int64_t kOwnTiles = 64, kSharedTiles = 128;
// Few filters offer threads little to share. So the tiles are cut into parts, by shape alone, and
// each has a result of its own.
constexpr int64_t kFewestParts = 4, kMostParts = 32, kMostPartialSums = 1 << 19;

class Gradient {
 public:
  Gradient(const Geometry& geometry, const float* images, const float* grad)
      : tiles_(geometry),
        images_(images),
        grad_(grad),
        inputs_(geometry.in.channels),
        outputs_(geometry.out.channels) {}

  // Returns whether the result is finite.
  bool run(float* out) {
    const Range all = {0, tiles_.count()};
    const int64_t size = kFilterSize * inputs_ * outputs_;
    const int threads = threads_for(all.size() * work_per_tile(inputs_, outputs_));
    const int64_t parts = std::bit_floor<uint64_t>(
        std::min({all.size() / kOwnTiles, kMostPartialSums / size, kMostParts}));
    if (parts < kFewestParts) {
      sum(all, kSharedTiles, out, threads);
      return finite_;
    }
    const Temporary<float> partial(parts * size);
    parallel(parts, threads, [&](Tasks& tasks) {
      for (int64_t i; tasks.next(i);) {
        sum(share(all, i, parts), kOwnTiles, partial.data() + i * size, 1);
      }
    });
    parallel_for(size, parts * size, [&](int64_t begin, int64_t end) {
      for_vectors<float>(end - begin, [&](int64_t j, auto lanes) {
        Vector<float> total = {};
        for (int64_t i = 0; i < parts; ++i) total += lanes.load(&partial[i * size + begin + j]);
        lanes.store(out + begin + j, total);
      });
    });
    return finite_;
  }

 private:
  void sum(Range tiles, int64_t most, float* out, int threads) {
    const int64_t slabs = ceil_div(tiles.size(), most), rows = ceil_div(tiles.size(), slabs);
    Planes a(rows, kNarrow), b(rows, kPanel);
    const int64_t a_size = ceil_div(inputs_, kNarrow) * a.size();
    const Temporary<float> memory(a_size + ceil_div(outputs_, kPanel) * b.size());
    a.data = memory.data(), b.data = a.data + a_size;
    const Cut down(inputs_, ceil_div(inputs_, kInputs), kInputs);
    const Cut across(outputs_, ceil_div(outputs_, kOutputs), kOutputs);
    for (int64_t i = 0; i < slabs; ++i) {
      const Range slab = share(tiles, i, slabs);
      const int64_t work = threads == 1 ? 0 : slab.size() * (inputs_ + outputs_) * kTransformWork;
      parallel_for(slab.size(), work, [&](int64_t begin, int64_t end) {
        const Range some = {slab.begin + begin, slab.begin + end};
        tiles_.spread_inputs(images_, some, a, begin);
        tiles_.spread_gradients(grad_, some, b, begin);
      });
      parallel(down.pieces * across.pieces, threads, [&](Tasks& tasks) {
        const Planes shape(kInputs, kOutputs);
        const Temporary<float> cached(shape.size());
        const Planes sums = shape.in(cached.data());
        for (int64_t task; tasks.next(task);) {
          const Range inputs = down[task / across.pieces], outputs = across[task % across.pieces];
          multiply(a, b, slab.size(), inputs, outputs, sums);
          combine(sums, inputs, outputs, /*accumulate=*/i > 0, out);
        }
      });
    }
  }

  static void multiply(const Planes& a, const Planes& b, int64_t depth, Range inputs, Range outputs,
                       const Planes& sums) {
    int64_t a_rows[kInputs], a_depth[kSharedTiles], c_rows[kInputs];
    Axis::nested({1, 0}, {kInputs / kNarrow, a.size()}, {kNarrow, 1}).tabulate(0, kInputs, a_rows);
    Axis(depth, a.row).tabulate(0, depth, a_depth);
    Axis(kInputs, sums.row).tabulate(0, kInputs, c_rows);
    Tile<float> tile = {};
    tile.a_rows = a_rows, tile.a_depth = a_depth, tile.c_rows = c_rows;
    tile.depth = depth, tile.b_stride = b.row;
    for (int plane = 0; plane < kPlanes; ++plane) {
      tile.a = a.in(a.data, inputs.begin / kNarrow).data + plane * a.plane;
      for (int64_t j = 0; j < outputs.size(); j += kPanel) {
        tile.b = b.in(b.data, (outputs.begin + j) / kPanel).data + plane * b.plane;
        tile.c = sums.data + plane * sums.plane + j;
        tile.columns = round_up(std::min<int64_t>(kPanel, outputs.size() - j), kLanes<float>);
        multiply_rows(tile, inputs.size());
      }
    }
  }

  __attribute__((noinline)) void combine(const Planes sums, Range inputs, Range outputs,
                                         bool accumulate, float* out) {
    FiniteCheck check;
    for (int64_t row = 0; row < inputs.size(); ++row) {
      const float* const from = sums.data + row * sums.row;
      float filters[kFilterSize][kOutputs];
      for (int64_t j = 0; j < outputs.size(); j += kLanes<float>) {
        transform<kPoints>(
            Combine<kTaps>(),
            [&](int i) TENPLUG_INLINE_LAMBDA { return kAllLanes.load(from + j + i * sums.plane); },
            [&](int i, Vector<float> value) TENPLUG_INLINE_LAMBDA {
              check.see(value);
              kAllLanes.store(filters[i] + j, value);
            });
      }
      float* to = out + (inputs.begin + row) * kFilterSize * outputs_ + outputs.begin;
      for (const float* tap : filters) {
        for_vectors<float>(outputs.size(), [&](int64_t j, auto lanes) {
          const Vector<float> before = accumulate ? lanes.load(to + j) : Vector<float>();
          lanes.store(to + j, before + kAllLanes.load(tap + j));
        });
        to += outputs_;
      }
    }
    if (!check.passed()) finite_ = false;
  }

  const Tiles tiles_;
  const float *const images_, *const grad_;
  const int64_t inputs_, outputs_;
  std::atomic<bool> finite_ = true;
};

}  // namespace

bool filter_gradient(const Geometry& geometry, const float* images, const float* grad, float* out) {
  return Gradient(geometry, images, grad).run(out);
}

}  // namespace tenplug::cpu::winograd
