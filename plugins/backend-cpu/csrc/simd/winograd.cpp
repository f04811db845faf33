// A block of tiles is transformed, multiplied by one panel of filters after another, and
// transformed back, while it stays in the caches.
//
// Transformed filters are four times the size of the originals, and none is kept between calls.
// Few are transformed once for all tiles. Many would have to come from memory, and it takes less
// time to read the originals and transform each piece just before it is used.
#include "simd/winograd.h"

#include <optional>

#include "simd/panels.h"
#include "simd/prefetch.h"
#include "simd/winograd_tiles.h"

namespace tenplug::cpu::winograd {
namespace {

constexpr int kPixels = kResults * kResults;

// The sizes below were measured with AVX2 on Zen 3. Wider panels have to fit an L2 cache too.
constexpr bool kWidePanels = kPanel > 16;
// Filters that are transformed once stream from the L3 cache, past tiles that stay in the L2.
constexpr int64_t kMostSharedFilters = 1 << 15;
constexpr int64_t kResidentChannels = 1536;  // Of all tiles of a block.
constexpr int64_t kFewestTiles = 3 * kTileRows, kMostResidentTiles = 8 * kTileRows;
// Otherwise so many inputs of a panel stay in the L2 cache, and the tiles stream.
constexpr int64_t kFreshInputs = kWidePanels ? 32 : 64;
constexpr int64_t kStreamedChannels = 1 << 16;
constexpr int64_t kMostStreamedTiles = kWidePanels ? 48 : 96;

// The filters of some outputs and inputs, as a panel. They are packed unless they are already.
class Filters {
 public:
  Filters(const Product& p, const float* b, Range outputs, Range inputs)
      : width(round_up(outputs.size(), kLanes<float>)),
        count(inputs.size()),
        packed_(p.b_in_panels ? 0 : count * kFilterSize * width) {
    const int64_t first = inputs.begin * kFilterSize, depth = count * kFilterSize;
    data = p.b_in_panels ? b + (outputs.begin * p.depth() + first * width) : packed_.data();
    if (p.b_in_panels) return;
    int64_t start;
    p.b_depth.tabulate(first, 1, &start);
    pack_panel(b + start, p.b_depth.prefix(depth), p.b_columns, outputs.begin, outputs.size(),
               packed_.data());
  }

  __attribute__((noinline)) void spread(const Planes to) const {
    const int64_t step = width;
    for (int64_t input = 0; input < count; ++input) {
      const float* from = data + input * kFilterSize * step;
      float* row = to.data + input * to.row;
      for (const float* end = from + step; from != end;
           from += kLanes<float>, row += kLanes<float>) {
        transform<kTaps>(
            Evaluate(),
            [&](int i) TENPLUG_INLINE_LAMBDA { return kAllLanes.load(from + i * step); },
            [&](int i, Vector<float> value)
                TENPLUG_INLINE_LAMBDA { kAllLanes.store(row + i * to.plane, value); });
      }
    }
  }

  const int64_t width, count;
  const float* data;

 private:
  Temporary<float> packed_;
};

class Convolution {
 public:
  Convolution(const Geometry& geometry, const Product& product, const float* images,
              const float* filters, const float* bias, float* out, const Finished* finished)
      : g_(geometry),
        p_(product),
        m_{images, filters, bias, out, finished},
        tiles_(geometry),
        inputs_(g_.in.channels),
        outputs_(g_.out.channels, ceil_div(g_.out.channels, kPanel), kPanel),
        shared_(inputs_ * outputs_.total <= kMostSharedFilters &&
                2 * tiles_.count() >= outputs_.total),
        depths_(inputs_, shared_ ? 1 : ceil_div(inputs_, kFreshInputs), kLanes<float>),
        filters_(depths_.piece, kPanel),
        shared_filters_(shared_ ? outputs_.pieces * filters_.size() : 0),
        consecutive_(depths_.piece) {
    Axis(depths_.piece, 1).tabulate(0, depths_.piece, consecutive_.data());
  }

  void run() const {
    const int threads = threads_for(tiles_.count() * work_per_tile(inputs_, outputs_.total));
    if (shared_) share_filters(threads);
    const Range all = {0, tiles_.count()};
    const int64_t most =
        shared_ ? std::clamp(kResidentChannels / inputs_, kFewestTiles, kMostResidentTiles)
                : std::clamp(kStreamedChannels / inputs_, kFewestTiles, kMostStreamedTiles);
    int64_t blocks = ceil_div(all.size(), most);
    // Each block transforms unshared filters anew, so threads rather share a block than add one.
    const bool block_each = shared_ || blocks >= 2 * threads;
    if (block_each) blocks = std::min(round_up(blocks, threads), all.size());
    parallel(blocks, block_each ? threads : 1, [&](Tasks& tasks) {
      for (int64_t i; tasks.next(i);) run_block(share(all, i, blocks), block_each ? 1 : threads);
    });
  }

 private:
  void share_filters(int threads) const {
    parallel(outputs_.pieces, threads, [&](Tasks& tasks) {
      for (int64_t panel; tasks.next(panel);) {
        Filters(p_, m_.b, outputs_[panel], {0, inputs_})
            .spread(filters_.in(shared_filters_.data(), panel));
      }
    });
  }

  void run_block(Range block, int threads) const {
    const Planes shape(block.size(), depths_.piece);
    const Temporary<float> memory(depths_.pieces * shape.size());
    const Planes inputs = shape.in(memory.data());
    const auto for_tiles = [&](int64_t work, auto body) {
      parallel_for(block.size(), threads == 1 ? 0 : work, [&](int64_t begin, int64_t end) {
        body(Range{block.begin + begin, block.begin + end});
      });
    };
    for_tiles(block.size() * inputs_ * kTransformWork, [&](Range some) {
      tiles_.spread_inputs(m_.a, some, inputs, some.begin - block.begin);
    });
    const int64_t pieces =
        std::min(ceil_div(threads, outputs_.pieces), ceil_div(block.size(), kTileRows));
    parallel(outputs_.pieces * pieces, threads, [&](Tasks& tasks) {
      for (int64_t task; tasks.next(task);) {
        const Range some = share(block, task % pieces, pieces);
        run_panel(task / pieces, some, inputs, some.begin - block.begin);
      }
    });
    if (!m_.finished) return;
    for_tiles(block.size() * outputs_.total * kResults * kResults,
              [&](Range some) { finish(some); });
  }

  void run_panel(int64_t panel, Range tiles, const Planes& inputs, int64_t first_row) const {
    const Planes shape(tiles.size(), kPanel);
    const Temporary<float> memory(shape.size() + (shared_ ? 0 : filters_.size()));
    const Planes products = shape.in(memory.data());
    const Planes filters = shared_ ? filters_.in(shared_filters_.data(), panel)
                                   : filters_.in(memory.data() + shape.size());
    int64_t a_rows[kMostStreamedTiles], c_rows[kMostStreamedTiles];
    Axis(first_row + tiles.size(), inputs.row).tabulate(first_row, tiles.size(), a_rows);
    Axis(tiles.size(), products.row).tabulate(0, tiles.size(), c_rows);
    Tile<float> tile = {};
    tile.a_rows = a_rows, tile.a_depth = consecutive_.data(), tile.c_rows = c_rows;
    tile.a_contiguous = true;
    tile.b_stride = filters.row;
    tile.columns = round_up(outputs_[panel].size(), kLanes<float>);
    for (int64_t part = 0; part < depths_.pieces; ++part) {
      const float* next = nullptr;
      if (!shared_) {
        const Filters fresh(p_, m_.b, outputs_[panel], depths_[part]);
        fresh.spread(filters);
        if (p_.b_in_panels) next = fresh.data + fresh.count * kFilterSize * fresh.width;
      }
      tile.depth = depths_[part].size();
      tile.accumulate = part > 0;
      for (int plane = 0; plane < kPlanes; ++plane) {
        if (next) next = prefetch_filters(next, tile.depth * kFilterSize * kPanel / kPlanes);
        tile.a = inputs.in(inputs.data, part).data + plane * inputs.plane;
        tile.b = filters.data + plane * filters.plane;
        tile.c = products.data + plane * products.plane;
        multiply_rows(tile, tiles.size());
      }
    }
    std::optional<Filters> originals;
    for (int64_t i = 0; i < tiles.size(); ++i) {
      if (combine(tiles.begin + i, outputs_[panel], products, i)) continue;
      if (!originals) originals.emplace(p_, m_.b, outputs_[panel], Range{0, inputs_});
      sum_directly(tiles.begin + i, outputs_[panel], *originals);
    }
  }

  static const float* prefetch_filters(const float* from, int64_t count) {
    for (int64_t i = 0; i < count; i += kLineElements<float>) {
      prefetch_far(reinterpret_cast<uintptr_t>(from + i));
    }
    return from + count;
  }

  // Returns whether the results are finite.
  __attribute__((noinline)) bool combine(int64_t tile, Range outputs, const Planes products,
                                         int64_t row) const {
    // Results beyond the edge go to `spare`, and so do all of a panel that ends within a vector.
    float spare[kPixels][kPanel], bias[kPanel] = {};
    if (m_.bias) std::copy_n(m_.bias + outputs.begin, outputs.size(), bias);
    const auto places = tiles_.results(tile, m_.c + outputs.begin, spare[0]);
    const bool ragged = outputs.size() % kLanes<float>;
    auto pixels = places;
    for (int i = 0; ragged && i < kPixels; ++i) pixels[i] = spare[i];
    const float* const from = products.data + row * products.row;
    // Scattered stores would wait for their cache lines, so those of the next tile are asked for.
    for (const float* place : places) prefetch(place, kResults * outputs_.total * sizeof(float));
    FiniteCheck check;
    for (int64_t j = 0; j < outputs.size(); j += kLanes<float>) {
      transform<kPoints>(
          Combine<kResults>(),
          [&](int i)
              TENPLUG_INLINE_LAMBDA { return kAllLanes.load(from + j + i * products.plane); },
          [&](int i, Vector<float> value) TENPLUG_INLINE_LAMBDA {
            check.see(value);
            kAllLanes.store(pixels[i] + j, value + kAllLanes.load(bias + j));
          });
    }
    for (int i = 0; ragged && i < kPixels; ++i) std::copy_n(spare[i], outputs.size(), places[i]);
    return check.passed();
  }

  __attribute__((cold)) void sum_directly(int64_t index, Range outputs,
                                          const Filters& filters) const {
    const int64_t line = kPoints * inputs_, depth = kFilterSize * inputs_;
    const Temporary<float> patch(kPlanes * inputs_);
    float* to = patch.data();
    for (const float* pixel : tiles_.inputs(index, m_.a)) to = std::copy_n(pixel, inputs_, to);

    const Temporary<int64_t> a_depth(depth);
    int64_t a_rows[kPixels], c_rows[kPixels];
    float sums[kPixels * kPanel];
    Axis::nested({inputs_, 1}, {kTaps, line}, {kTaps, inputs_}).tabulate(0, depth, a_depth.data());
    Axis::nested({1, 0}, {kResults, line}, {kResults, inputs_}).tabulate(0, kPixels, a_rows);
    Axis(kPixels, kPanel).tabulate(0, kPixels, c_rows);
    Tile<float> tile = {};
    tile.a = patch.data(), tile.a_rows = a_rows, tile.a_depth = a_depth.data(), tile.depth = depth;
    tile.b = filters.data, tile.b_stride = filters.width;
    tile.c = sums, tile.c_rows = c_rows, tile.columns = outputs.size();
    tile.bias = m_.bias ? m_.bias + outputs.begin : nullptr;
    multiply_rows(tile, kPixels);

    const auto pixels = tiles_.results<float>(index, m_.c + outputs.begin, nullptr);
    for (int i = 0; i < kPixels; ++i) {
      if (pixels[i]) std::copy_n(sums + i * kPanel, outputs.size(), pixels[i]);
    }
  }

  void finish(Range tiles) const {
    for (int64_t tile = tiles.begin, count; tile < tiles.end; tile += count) {
      count = std::min(tiles_.left_in_row(tile), tiles.end - tile);
      const auto [image, top, x] = tiles_.corner(tile);
      const int64_t width = std::min(count * kResults, g_.out.width - x);
      for (int64_t y = top; y < std::min(top + kResults, g_.out.height); ++y) {
        m_.finish(m_.c + g_.out.offset(image, y, x), width, outputs_.total);
      }
    }
  }

  const Geometry g_;
  const Product& p_;
  const Matrices<float> m_;
  const Tiles tiles_;
  const int64_t inputs_;
  const Cut outputs_;  // Into panels.
  const bool shared_;  // Whether the filters are transformed once for all tiles.
  const Cut depths_;   // The inputs that are summed at a time.
  const Planes filters_;
  const Temporary<float> shared_filters_;
  const Temporary<int64_t> consecutive_;
};

}  // namespace

bool pays(const Geometry& g) {
  // In multiply-adds, as measured with AVX2 on Zen 3: to transform one channel of a tile, and one
  // filter. The margin keeps the more precise method where there is little to gain.
  constexpr double kTileCost = 300, kFilterCost = 150, kMargin = 1.25;
  // Fewer channels than this leave most lanes of a transform idle.
  constexpr int64_t kFewestLanes = 16;
  if (std::min(g.in.channels, g.out.channels) < kFewestLanes) return false;
  const double inputs = g.in.channels, outputs = g.out.channels;
  const double tiles =
      g.out.count * ceil_div(g.out.height, kResults) * ceil_div(g.out.width, kResults);
  const double lanes =
      round_up(g.in.channels, kFewestLanes) + round_up(g.out.channels, kFewestLanes);
  const double cost =
      (tiles * kPlanes + kFilterCost) * inputs * outputs + tiles * lanes * kTileCost;
  return cost * kMargin < g.out.size() * inputs * kFilterSize;
}

void convolve(const Geometry& geometry, const Product& product, const float* images,
              const float* filters, const float* bias, float* out, const Finished* finished) {
  Convolution(geometry, product, images, filters, bias, out, finished).run();
}

}  // namespace tenplug::cpu::winograd
