#include "simd/panels.h"

#include "runtime/memory.h"
#include "simd/gemm_dots.h"
#include "simd/gemm_pack.h"
#include "simd/gemm_plan.h"

namespace tenplug::cpu {
namespace {

template <class T>
void pack_all(const Product& p, const char* b, T* panels) {
  const int64_t depth = p.depth(), across = ceil_div(p.columns(), kTileColumns<T>);
  const Temporary<int64_t> rows(depth);
  p.b_depth.tabulate(0, depth, rows.data());
  const int64_t matrices = p.batch.size(), size = panels_size<T>(p);
  parallel_for(matrices * across, matrices * size, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t matrix = i / across, first = i % across * kTileColumns<T>;
      const int64_t width = std::min<int64_t>(kTileColumns<T>, p.columns() - first);
      int64_t columns[kTileColumns<T>];
      p.b_columns.tabulate(first, width, columns);
      pack(reinterpret_cast<const T*>(b + p.batch.offsets(matrix)[Product::kB]),
           {rows.data(), depth}, {columns, width}, panels + matrix * size + first * depth,
           round_up(width, kLanes<T>));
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
