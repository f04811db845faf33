// The one matrix product, which is where emulated training spends its time.
#include <algorithm>
#include <cstring>

#include "base/values.h"

#ifdef __x86_64__
#define FOR_EACH_PROCESSOR [[gnu::target_clones("avx2", "default")]]
#else
#define FOR_EACH_PROCESSOR
#endif

namespace cann {
namespace {

constexpr int kLanes = 8, kTileRows = 4, kTileColumns = 2 * kLanes;
// Sums start afresh this often, which keeps long ones accurate and the panel in the cache.
constexpr int64_t kPanelDepth = 256;

using Lanes [[gnu::vector_size(kLanes * sizeof(float))]] = float;
using Panel = float[kPanelDepth][kTileColumns];
using Tile = float[kTileRows][kTileColumns];

FOR_EACH_PROCESSOR [[gnu::optimize("O3")]] void multiply_tile(const float* const* rows,
                                                              const Panel& panel, int64_t depth,
                                                              Tile& tile) {
  Lanes sums[kTileRows][2] = {};
  for (int64_t inner = 0; inner < depth; ++inner) {
    Lanes left, right;
    std::memcpy(&left, panel[inner], sizeof left);
    std::memcpy(&right, panel[inner] + kLanes, sizeof right);
    for (int row = 0; row < kTileRows; ++row) {
      sums[row][0] += rows[row][inner] * left;
      sums[row][1] += rows[row][inner] * right;
    }
  }
  std::memcpy(tile, sums, sizeof sums);
}

}  // namespace

void multiply_add(const float* a, const float* b, float* c, int64_t m, int64_t k, int64_t n) {
  Panel panel;
  Tile tile;
  for (int64_t start = 0; start < k; start += kPanelDepth) {
    const int64_t depth = std::min(kPanelDepth, k - start);
    for (int64_t left = 0; left < n; left += kTileColumns) {
      const int64_t width = std::min<int64_t>(kTileColumns, n - left);
      if (width < kTileColumns) std::memset(panel, 0, depth * sizeof panel[0]);
      for (int64_t inner = 0; inner < depth; ++inner) {
        std::copy_n(b + (start + inner) * n + left, width, panel[inner]);
      }
      for (int64_t top = 0; top < m; top += kTileRows) {
        const float* rows[kTileRows];
        for (int row = 0; row < kTileRows; ++row) {
          rows[row] = a + std::min(top + row, m - 1) * k + start;
        }
        multiply_tile(rows, panel, depth, tile);
        for (int64_t row = 0; row < std::min<int64_t>(kTileRows, m - top); ++row) {
          for (int64_t i = 0; i < width; ++i) c[(top + row) * n + left + i] += tile[row][i];
        }
      }
    }
  }
}

void transpose(const float* from, float* to, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; ++i) to[i * rows + row] = from[row * columns + i];
  }
}

}  // namespace cann
