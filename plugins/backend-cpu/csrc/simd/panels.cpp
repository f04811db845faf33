#include "simd/panels.h"

#include "runtime/memory.h"
#include "simd/gemm_dots.h"
#include "simd/gemm_pack.h"
#include "simd/gemm_plan.h"

namespace tenplug::cpu {

// The taps of a filter need not lie in the order of the depth. Only neighbours in memory can be
// transposed as vectors, so they are, and whole rows then go to their places.
template <class T>
void pack_panel(const T* b, const Axis& depth, const Axis& columns, int64_t first, int64_t count,
                T* panel) {
  constexpr int64_t kRows = 128;
  const auto [sources, places] = depth.in_memory_order();
  const int64_t width = round_up(count, kLanes<T>);
  const Temporary<T> unordered(places.contiguous() ? 0 : kRows * width);
  int64_t across[kTileColumns<T>], down[kRows];
  columns.tabulate(first, count, across);
  for (int64_t top = 0; top < depth.size(); top += kRows) {
    const int64_t rows = std::min(kRows, depth.size() - top);
    T* const to = places.contiguous() ? panel + top * width : unordered.data();
    sources.tabulate(top, rows, down);
    pack(b, {down, rows}, {across, count}, to, width);
    if (places.contiguous()) continue;
    places.tabulate(top, rows, down);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < width; j += kLanes<T>) {
        kAllLanes.store(panel + down[i] * width + j, kAllLanes.load(to + i * width + j));
      }
    }
  }
}

template void pack_panel(const float*, const Axis&, const Axis&, int64_t, int64_t, float*);

namespace {

template <class T>
void pack_all(const Product& p, const char* b, T* panels) {
  const int64_t across = ceil_div(p.columns(), kTileColumns<T>);
  const int64_t matrices = p.batch.size(), size = panels_size<T>(p);
  parallel_for(matrices * across, matrices * size, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t matrix = i / across, first = i % across * kTileColumns<T>;
      pack_panel(reinterpret_cast<const T*>(b + p.batch.offsets(matrix)[Product::kB]), p.b_depth,
                 p.b_columns, first, std::min<int64_t>(kTileColumns<T>, p.columns() - first),
                 panels + matrix * size + first * p.depth());
    }
  });
}

}  // namespace

bool gains_from_panels(const Product& p, DType dtype) {
  const auto repeats = [](const Level& level) { return level.strides[Product::kB] == 0; };
  if (p.columns() == 1 || std::ranges::any_of(p.batch.levels(), repeats)) return false;
  return with_float(
      dtype, [&]<class T>(T) { return !suits_dot_products<T>(p) && !Plan<T>(p, 1).b_in_place; });
}

int64_t panel_bytes(const Product& p, DType dtype) {
  const int64_t size = with_float(dtype, [&]<class T>(T) { return panels_size<T>(p); });
  return p.batch.size() * size * size_of(dtype);
}

void pack_panels(const Product& p, DType dtype, const char* b, char* panels) {
  with_float(dtype, [&]<class T>(T) { pack_all(p, b, reinterpret_cast<T*>(panels)); });
}

}  // namespace tenplug::cpu
