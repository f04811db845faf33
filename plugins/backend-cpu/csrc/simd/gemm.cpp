// Blocking and threading round the micro-kernel.
//
// A block of B is packed once and stays in a core's L2 cache while rows of A stream past it. Each
// thread packs its own, so threads share nothing and never wait for one another.
#include "simd/gemm.h"

#include "runtime/memory.h"
#include "simd/gemm_dots.h"
#include "simd/gemm_lanes.h"
#include "simd/gemm_pack.h"
#include "simd/gemm_plan.h"

namespace tenplug::cpu {
namespace {

// One thread's packed blocks and offset tables.
template <class T, class B>
class TileMultiplier {
 public:
  TileMultiplier(const Product& product, const Plan<T>& plan)
      : p_(product),
        plan_(plan),
        packed_a_stride_(round_up(plan.depth_block, kLanes<T>) | kLanes<T>),
        tables_(3 * plan.depth_block),
        packed_a_(plan.pack_a ? kRowBlock * packed_a_stride_ : 0),
        packed_b_(plan.depth_block * packed_columns()) {
    if (plan.pack_a) Axis(plan.depth_block, 1).tabulate(0, plan.depth_block, packed_a_depth());
  }

  void run(Matrices<T, B> m, const Axis& c_rows, bool accumulate, const Task& task) {
    const auto [rows, columns, depth] = task;
    const Finished* const finished = m.finished;
    m.c += columns.begin;
    if (m.bias) m.bias += columns.begin;
    for (int64_t k = depth.begin; k < depth.end; k += plan_.depth_block) {
      m.finished = k + plan_.depth_block < depth.end ? nullptr : finished;
      load({m.b, k, std::min(plan_.depth_block, depth.end - k), columns.begin, columns.size()});
      for (int64_t row = rows.begin; row < rows.end; row += kRowBlock) {
        multiply_rows(m, c_rows, accumulate, row, std::min(kRowBlock, rows.end - row));
      }
      m.bias = nullptr;
      accumulate = true;
    }
  }

 private:
  struct BlockOfB {
    const B* b;
    int64_t k, depth, column, columns;

    bool operator==(const BlockOfB&) const = default;
  };

  int64_t packed_columns() const {
    if (p_.b_in_panels) return 0;
    return plan_.b_in_place ? kTileColumns<T> : plan_.columns.piece;
  }

  int64_t* a_depth() const { return tables_.data(); }
  int64_t* b_depth() const { return tables_.data() + plan_.depth_block; }
  int64_t* packed_a_depth() const { return tables_.data() + 2 * plan_.depth_block; }

  // The micro-kernel reads whole vectors, so a ragged panel is packed in any case.
  bool in_place(int64_t width) const {
    return plan_.b_in_place && width % (Half<B> ? kTileColumns<T> : kLanes<T>) == 0;
  }
  T* panel(int64_t j) const { return packed_b_.data() + (plan_.b_in_place ? 0 : j * block_.depth); }

  void load(const BlockOfB& block) {
    if (block == block_) return;
    if (block.k != block_.k || block.depth != block_.depth) {
      p_.a_depth.tabulate(block.k, block.depth, a_depth());
      p_.b_depth.tabulate(block.k, block.depth, b_depth());
    }
    block_ = block;
    if (p_.b_in_panels) return;
    for (int64_t j = 0; j < block.columns; j += kTileColumns<T>) {
      const int64_t width = std::min<int64_t>(kTileColumns<T>, block.columns - j);
      if (in_place(width)) continue;
      int64_t columns[kTileColumns<T>];
      p_.b_columns.tabulate(block.column + j, width, columns);
      pack(block.b, {b_depth(), block.depth}, {columns, width}, panel(j),
           round_up(width, kLanes<T>));
    }
  }

  void multiply_rows(const Matrices<T, B>& m, const Axis& c_axis, bool accumulate, int64_t first,
                     int64_t rows) {
    int64_t a_rows[kRowBlock], c_rows[kRowBlock];
    p_.a_rows.tabulate(first, rows, a_rows);
    c_axis.tabulate(first, rows, c_rows);
    Tile<T> tile;
    tile.a = m.a;
    tile.a_depth = a_depth();
    tile.depth = block_.depth;
    tile.accumulate = accumulate;
    if (plan_.pack_a) {
      pack(m.a, {a_rows, rows}, {a_depth(), block_.depth}, packed_a_.data(), packed_a_stride_);
      Axis(kRowBlock, packed_a_stride_).tabulate(0, rows, a_rows);
      tile.a = packed_a_.data();
      tile.a_depth = packed_a_depth();
    }
    for (int64_t i = 0; i < rows; i += kTileRows) {
      tile.a_rows = a_rows + i;
      tile.c_rows = c_rows + i;
      for (int64_t j = 0; j < block_.columns; j += kTileColumns<T>) {
        tile.columns = std::min<int64_t>(kTileColumns<T>, block_.columns - j);
        const bool unpacked = in_place(tile.columns);
        tile.b_stride = unpacked ? p_.b_depth.stride() : round_up(tile.columns, kLanes<T>);
        if (p_.b_in_panels) {
          tile.b = m.b + ((block_.column + j) * p_.depth() + block_.k * tile.b_stride);
        } else if (unpacked) {
          tile.b = m.b + (b_depth()[0] + block_.column + j);
        } else {
          tile.b = panel(j);
        }
        tile.c = m.c + j;
        tile.bias = m.bias ? m.bias + j : nullptr;
        compute(tile, std::min<int64_t>(kTileRows, rows - i), unpacked);
      }
    }
    m.finish(m.c + c_rows[0], rows, block_.columns);
  }

  static TENPLUG_INLINE void compute(const Tile<T>& tile, int rows,
                                     [[maybe_unused]] bool unpacked) {
    if constexpr (Half<B>) {
      if (unpacked) return multiply_half_tile<B>(tile, rows);
    }
    multiply_tile(tile, rows);
  }

  const Product& p_;
  const Plan<T>& plan_;
  const int64_t packed_a_stride_;  // An odd number of vectors, to spread rows over the cache.
  Temporary<int64_t> tables_;
  Temporary<T> packed_a_, packed_b_;
  BlockOfB block_ = {};
};

// `partial` holds (batch, part, row, column).
template <class T, class B>
void add_parts(const Product& p, const Matrices<T, B>& all, const T* partial, int64_t parts,
               int threads) {
  const int64_t rows = p.rows(), columns = p.columns(), count = p.batch.size() * rows;
  parallel_for(count, threads == 1 ? 0 : count * columns * parts, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      T* const matrix = all.c + p.batch.offsets(i / rows)[Product::kC] / int64_t{sizeof(T)};
      const T* first = partial + (i / rows * parts * rows + i % rows) * columns;
      int64_t row;
      p.c_rows.tabulate(i % rows, 1, &row);
      for_vectors<T>(columns, [&](int64_t j, auto lanes) {
        Vector<T> sum = p.accumulate ? lanes.load(matrix + row + j) : Vector<T>();
        for (int64_t part = 0; part < parts; ++part) {
          sum += lanes.load(first + part * rows * columns + j);
        }
        lanes.store(matrix + row + j, sum);
      });
      all.finish(matrix + row, 1, columns);
    }
  });
}

template <class Multiplier, class T, class B>
void multiply_with(const Product& p, const Matrices<T, B>& all, int threads) {
  const Plan<T> plan(p, threads);
  const int64_t parts = plan.parts.pieces, result = p.rows() * p.columns();
  const int64_t per_part = plan.columns.pieces * plan.rows.pieces;
  const Temporary<T> partial(parts > 1 ? p.batch.size() * parts * result : 0);
  const Axis c_rows = parts > 1 ? Axis(p.rows(), p.columns()) : p.c_rows;

  parallel(p.batch.size() * parts * per_part, threads, [&](Tasks& tasks) {
    Multiplier multiplier(p, plan);
    for (int64_t task; tasks.next(task);) {
      const int64_t product = task / per_part, part = product % parts, piece = task % per_part;
      Matrices<T, B> m = all.at(p.batch.offsets(product / parts));
      if (p.b_in_panels) m.b = all.b + product / parts * panels_size<T>(p);
      if (parts > 1) m.c = partial.data() + product * result, m.finished = nullptr;
      if (part > 0) m.bias = nullptr;
      multiplier.run(m, c_rows, p.accumulate && parts == 1,
                     {plan.rows[piece % plan.rows.pieces], plan.columns[piece / plan.rows.pieces],
                      plan.parts[part]});
    }
  });
  if (parts > 1) add_parts(p, all, partial.data(), parts, threads);
}

}  // namespace

template <class T, class B>
void multiply(const Product& p, const T* a, const B* b, const T* bias, T* c, int threads,
              const Finished* finished) {
  const Matrices<T, B> all = {a, b, bias, c, finished};
  if constexpr (!Half<B>) {
    const auto lanes = batch_as_columns<T>(p, bias);
    if (lanes) return multiply_with<LaneMultiplier<T>>(*lanes, all, threads);
  }
  if (suits_dot_products<T>(p)) {
    multiply_by_dots(p, all, threads);
  } else {
    multiply_with<TileMultiplier<T, B>>(p, all, threads);
  }
}

template void multiply(const Product&, const float*, const float*, const float*, float*, int,
                       const Finished*);
template void multiply(const Product&, const float*, const Float16*, const float*, float*, int,
                       const Finished*);
template void multiply(const Product&, const float*, const BFloat16*, const float*, float*, int,
                       const Finished*);
template void multiply(const Product&, const double*, const double*, const double*, double*, int,
                       const Finished*);

void multiply(const Product& product, DType dtype, const char* a, const char* b, const char* bias,
              char* c, const Finished* finished) {
  with_float_or_half(dtype, [&]<class B>(B) {
    using T = Computed<B>;
    multiply(product, reinterpret_cast<const T*>(a), reinterpret_cast<const B*>(b),
             reinterpret_cast<const T*>(bias), reinterpret_cast<T*>(c), threads_for(product.work()),
             finished);
  });
}

}  // namespace tenplug::cpu
