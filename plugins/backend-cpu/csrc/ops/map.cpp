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

// The same for parts of rows, which would all have to be copied in and out to be joined.
constexpr int64_t kLongPartOfRow = 64;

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
  Staging(const Map& map, const Tiling& tiling)
      : map_(map),
        staged_(tiling.staged),
        pitch_(ceil_div(tiling.rows * tiling.columns, 8) * 8 * sizeof(double)),
        memory_(pitch_ * tiling.buffers) {
    std::fill_n(held_, map.inputs_, Held());
  }

  void apply(const Tile& tile, const void* constants) {
    char* arrays[kMaxOperands];
    char* unused = memory_.bytes();
    for (int k = 0; k < map_.operands_; ++k) {
      arrays[k] = staged_[k] ? std::exchange(unused, unused + pitch_) : tile.operands[k].data;
    }
    const auto buffer = [&](int k) {
      return Strided{arrays[k], tile.columns * map_.itemsizes_[k], map_.itemsizes_[k]};
    };
    for (int k = 0; k < map_.inputs_; ++k) {
      // A number or a broadcast row is the same in tile after tile, and is staged once.
      const Held wanted = {tile.operands[k].data, tile.rows, tile.columns};
      if (!staged_[k] || held_[k] == wanted) continue;
      copy_tile(tile.operands[k], buffer(k), tile.rows, tile.columns, map_.itemsizes_[k]);
      held_[k] = wanted;
    }
    map_.loop_.run(arrays, tile.rows * tile.columns, constants);
    for (int k = map_.inputs_; k < map_.operands_; ++k) {
      if (!staged_[k]) continue;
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
  const bool* staged_;
  const int64_t pitch_;
  ScopedMemory memory_;
  Held held_[kMaxOperands];
};

Map::Map(Loop loop, const std::vector<Layout>& operands, int inputs, bool keep_rows)
    : loop_(loop),
      inputs_(inputs),
      operands_(static_cast<int>(operands.size())),
      work_(operands[0].size() * loop.cost),
      planes_(operands[0].shape, operands) {
  for (int k = 0; k < operands_; ++k) itemsizes_[k] = operands[k].itemsize();
  planes_.follow(inputs);
  columns_ = (keep_rows ? planes_ : planes_.merge()).take_innermost();
  const int across = transposed_level(planes_.merge(), columns_, itemsizes_, operands_);
  const int innermost = static_cast<int>(planes_.levels().size()) - 1;
  transposed_ = across >= 0 && (!keep_rows || across == innermost);
  rows_ = transposed_ ? planes_.take(across) : planes_.take_innermost();
  tiling_ = tiling_of(rows_.size, columns_.size);
  flat_ = loop.run && rows_.size == 1 && tiling_.buffers == 0;
}

Map::Tiling Map::tiling_of(int64_t rows, int64_t columns) const {
  Tiling tiling;
  // A copy stages nothing, so its tiles can be larger.
  const bool transposing = transposed_ && !loop_.run;
  const int64_t elements = transposing ? kTransposedSide * kTransposedSide : kTileElements;
  const int64_t side = transposing ? kTransposedSide : kTransposedRows;
  tiling.columns = std::min(columns, elements / (transposed_ ? std::min(rows, side) : 1));
  if (transposing && rows > kFewTransposedRows) tiling.columns = std::min(columns, side);
  const int64_t long_row = columns < columns_.size ? kLongPartOfRow : kLongRow;
  const bool row_by_row = loop_.run && !transposed_ && columns >= long_row;
  tiling.rows = row_by_row ? 1 : std::min(rows, elements / tiling.columns);
  for (int k = 0; k < operands_; ++k) {
    tiling.staged[k] = (tiling.columns > 1 && columns_.strides[k] != itemsizes_[k]) ||
                       (tiling.rows > 1 && rows_.strides[k] != tiling.columns * itemsizes_[k]) ||
                       (tiling.rows > 1 && tiling.columns < columns_.size);
    tiling.buffers += tiling.staged[k];
  }
  return tiling;
}

// Leaves its size to the caller.
inline Map::Tile Map::tile_at(char* const* operands, const Offsets& plane, int64_t row,
                              int64_t column) const {
  Tile tile;
  for (int k = 0; k < operands_; ++k) {
    const int64_t down = rows_.strides[k], along = columns_.strides[k];
    tile.operands[k] = {operands[k] + (plane[k] + row * down + column * along), down, along};
  }
  return tile;
}

template <class Visit>
void Map::for_tiles(char* const* operands, int64_t begin, int64_t end, Visit visit) const {
  const int64_t across = ceil_div(columns_.size, tiling_.columns);
  const int64_t per_plane = across * ceil_div(rows_.size, tiling_.rows);
  int64_t row = begin % per_plane / across * tiling_.rows,
          column = begin % across * tiling_.columns;
  int64_t remaining = end - begin;
  planes_.for_each(begin / per_plane, ceil_div(end, per_plane), [&](const Offsets& plane) {
    for (; row < rows_.size && remaining > 0; row += tiling_.rows, column = 0) {
      for (; column < columns_.size && remaining > 0; column += tiling_.columns, --remaining) {
        Tile tile = tile_at(operands, plane, row, column);
        tile.rows = std::min(tiling_.rows, rows_.size - row);
        tile.columns = std::min(tiling_.columns, columns_.size - column);
        visit(tile);
      }
    }
    row = 0;
  });
}

void Map::run(char* const* operands, const void* constants) const {
  if (flat_ && columns_.size <= kTileElements) return loop_.run(operands, columns_.size, constants);

  const int64_t tiles = planes_.size() * ceil_div(rows_.size, tiling_.rows) *
                        ceil_div(columns_.size, tiling_.columns);
  parallel_for(tiles, work_, [&](int64_t begin, int64_t end) {
    if (flat_) {
      const int64_t first = begin * kTileElements;
      char* arrays[kMaxOperands];
      for (int k = 0; k < operands_; ++k) arrays[k] = operands[k] + first * itemsizes_[k];
      loop_.run(arrays, std::min(end * kTileElements, columns_.size) - first, constants);
    } else if (loop_.run) {
      Staging staging(*this, tiling_);
      for_tiles(operands, begin, end, [&](const Tile& tile) { staging.apply(tile, constants); });
    } else {
      for_tiles(operands, begin, end, [&](const Tile& tile) {
        copy_tile(tile.operands[0], tile.operands[1], tile.rows, tile.columns, itemsizes_[0]);
      });
    }
  });
}

void Map::run_block(char* const* operands, const void* constants, const char* corner, int64_t rows,
                    int64_t columns) const {
  const int64_t first = (corner - operands[inputs_]) / itemsizes_[inputs_];
  const int64_t top = first / columns_.size, left = first % columns_.size;
  const Tiling tiling = tiling_of(std::min(rows, rows_.size), columns);
  Staging staging(*this, tiling);
  for (int64_t plane = top / rows_.size, row = top % rows_.size; rows > 0; ++plane, row = 0) {
    const Offsets offsets = planes_.offsets(plane);
    const int64_t end = std::min(row + rows, rows_.size);
    for (rows -= end - row; row < end; row += tiling.rows) {
      for (int64_t column = 0; column < columns; column += tiling.columns) {
        Tile tile = tile_at(operands, offsets, row, left + column);
        tile.rows = std::min(tiling.rows, end - row);
        tile.columns = std::min(tiling.columns, columns - column);
        staging.apply(tile, constants);
      }
    }
  }
}

}  // namespace tenplug::cpu
