#include "ops/map.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "runtime/memory.h"
#include "runtime/pool.h"
#include "simd/copy_tile.h"

namespace tenplug::cpu {
namespace {

// Three float32 tiles take 24 kB, within the L1 cache of every processor we build for.
constexpr int64_t kTileElements = 2048;

// The rows of a tile where an operand is transposed: two cache lines of float32 along each side.
constexpr int64_t kTransposedRows = 32;

// From this length on, calling the loop for each row beats joining rows in a buffer (Zen 4).
constexpr int64_t kLongRow = 512;

// The loop along which some operand is contiguous though `columns` is not, or -1.
int transposed_level(const Nest& nest, const Level& columns, const int* itemsizes, int operands) {
  for (int k = 0; k < operands; ++k) {
    if (std::abs(columns.strides[k]) <= itemsizes[k]) continue;
    for (size_t i = 0; i < nest.levels().size(); ++i) {
      if (nest.levels()[i].strides[k] == itemsizes[k]) return static_cast<int>(i);
    }
  }
  return -1;
}

}  // namespace

struct Map::Tile {
  Strided operands[kMaxOperands];
  int64_t rows, columns;
};

// One thread's buffers.
class Map::Staging {
 public:
  explicit Staging(const Map& map)
      : map_(map),
        pitch_(ceil_div(map.tile_rows_ * map.tile_columns_, 8) * 8 * sizeof(double)),
        memory_(pitch_ * std::count(map.staged_, map.staged_ + map.operands_, true)) {}

  void apply(const Tile& tile, const void* constants) {
    char* arrays[kMaxOperands];
    char* unused = memory_.bytes();
    for (int k = 0; k < map_.operands_; ++k) {
      arrays[k] = map_.staged_[k] ? std::exchange(unused, unused + pitch_) : tile.operands[k].data;
    }
    const auto buffer = [&](int k) {
      return Strided{arrays[k], tile.columns * map_.itemsizes_[k], map_.itemsizes_[k]};
    };
    for (int k = 0; k < map_.inputs_; ++k) {
      // A number or a broadcast row is the same in tile after tile, and is staged once.
      const Held wanted = {tile.operands[k].data, tile.rows, tile.columns};
      if (!map_.staged_[k] || held_[k] == wanted) continue;
      copy_tile(tile.operands[k], buffer(k), tile.rows, tile.columns, map_.itemsizes_[k]);
      held_[k] = wanted;
    }
    map_.loop_.run(arrays, tile.rows * tile.columns, constants);
    for (int k = map_.inputs_; k < map_.operands_; ++k) {
      if (!map_.staged_[k]) continue;
      copy_tile(buffer(k), tile.operands[k], tile.rows, tile.columns, map_.itemsizes_[k]);
    }
  }

 private:
  struct Held {
    const char* source;
    int64_t rows, columns;

    bool operator==(const Held&) const = default;
  };

  const Map& map_;
  const int64_t pitch_;
  ScopedMemory memory_;
  Held held_[kMaxOperands] = {};
};

Map::Map(Loop loop, const std::vector<Layout>& operands, int inputs)
    : loop_(loop),
      inputs_(inputs),
      operands_(static_cast<int>(operands.size())),
      work_(operands[0].size() * loop.cost),
      planes_(operands[0].shape, operands) {
  for (int k = 0; k < operands_; ++k) itemsizes_[k] = operands[k].itemsize();
  columns_ = planes_.follow(inputs).merge().take_innermost();
  const int across = transposed_level(planes_, columns_, itemsizes_, operands_);
  rows_ = across < 0 ? planes_.take_innermost() : planes_.take(across);

  const int64_t fewest_rows = across < 0 ? 1 : std::min(rows_.size, kTransposedRows);
  tile_columns_ = std::min(columns_.size, kTileElements / fewest_rows);
  const bool row_by_row = loop.run && across < 0 && columns_.size >= kLongRow;
  tile_rows_ = row_by_row ? 1 : std::min(rows_.size, kTileElements / tile_columns_);

  for (int k = 0; k < operands_; ++k) {
    staged_[k] = (tile_columns_ > 1 && columns_.strides[k] != itemsizes_[k]) ||
                 (tile_rows_ > 1 && rows_.strides[k] != tile_columns_ * itemsizes_[k]) ||
                 (tile_rows_ > 1 && tile_columns_ < columns_.size);
  }
  flat_ = loop.run && rows_.size == 1 && std::count(staged_, staged_ + operands_, true) == 0;
}

template <class Visit>
void Map::for_tiles(char* const* operands, int64_t begin, int64_t end, Visit visit) const {
  const int64_t across = ceil_div(columns_.size, tile_columns_);
  const int64_t per_plane = across * ceil_div(rows_.size, tile_rows_);
  int64_t row = begin % per_plane / across * tile_rows_, column = begin % across * tile_columns_;
  int64_t remaining = end - begin;
  planes_.for_each(begin / per_plane, ceil_div(end, per_plane), [&](const Offsets& plane) {
    for (; row < rows_.size && remaining > 0; row += tile_rows_, column = 0) {
      for (; column < columns_.size && remaining > 0; column += tile_columns_, --remaining) {
        Tile tile;
        tile.rows = std::min(tile_rows_, rows_.size - row);
        tile.columns = std::min(tile_columns_, columns_.size - column);
        for (int k = 0; k < operands_; ++k) {
          const int64_t down = rows_.strides[k], along = columns_.strides[k];
          tile.operands[k] = {operands[k] + (plane[k] + row * down + column * along), down, along};
        }
        visit(tile);
      }
    }
    row = 0;
  });
}

void Map::run(char* const* operands, const void* constants) const {
  if (flat_ && columns_.size <= kTileElements) return loop_.run(operands, columns_.size, constants);

  const int64_t tiles =
      planes_.size() * ceil_div(rows_.size, tile_rows_) * ceil_div(columns_.size, tile_columns_);
  parallel_for(tiles, work_, [&](int64_t begin, int64_t end) {
    if (flat_) {
      const int64_t first = begin * kTileElements;
      char* arrays[kMaxOperands];
      for (int k = 0; k < operands_; ++k) arrays[k] = operands[k] + first * itemsizes_[k];
      loop_.run(arrays, std::min(end * kTileElements, columns_.size) - first, constants);
    } else if (loop_.run) {
      Staging staging(*this);
      for_tiles(operands, begin, end, [&](const Tile& tile) { staging.apply(tile, constants); });
    } else {
      for_tiles(operands, begin, end, [&](const Tile& tile) {
        copy_tile(tile.operands[0], tile.operands[1], tile.rows, tile.columns, itemsizes_[0]);
      });
    }
  });
}

}  // namespace tenplug::cpu
