// Blocking and threading round the micro-kernel.
//
// A block of B is packed once and stays in a core's L2 cache while rows of A stream past it. Each
// thread packs its own, so threads share nothing and never wait for one another. While the
// micro-kernel works, it asks for the cache lines that come next.
#include "simd/gemm.h"

#include "runtime/memory.h"
#include "simd/gemm_dots.h"
#include "simd/gemm_lookahead.h"
#include "simd/gemm_pack.h"
#include "simd/gemm_plan.h"
#include "simd/gemm_sweep.h"

namespace tenplug::cpu {
namespace {

// One thread's packed blocks and offset tables.
template <class T, class B>
class TileMultiplier {
 public:
  using Plan = cpu::Plan<T>;

  TileMultiplier(const Product& product, const Plan& plan)
      : p_(product),
        plan_(plan),
        packed_a_stride_(round_up(plan.depth_block, kLanes<T>) | kLanes<T>),
        tables_(3 * plan.depth_block),
        packed_a_(plan.packed_rows() * packed_a_stride_),
        packed_b_(plan.depth_block * packed_columns()) {
    if (plan.pack_a) Axis(plan.depth_block, 1).tabulate(0, plan.depth_block, packed_a_depth());
  }

  void run(Matrices<T, B> m, const Axis& c_rows, bool accumulate, const Task& task) {
    const auto [rows, columns, depth] = task;
    const Finished* const finished = m.finished;
    m.c += columns.begin;
    if (m.bias) m.bias += columns.begin;
    const BandOfA band = {m.a, rows.begin, depth.begin};
    a_is_packed_ = plan_.keep_a && std::exchange(band_, band) == band;
    T* packed_a = packed_a_.data();
    for (int64_t k = depth.begin; k < depth.end; k += plan_.depth_block) {
      m.finished = k + plan_.depth_block < depth.end ? nullptr : finished;
      const BlockOfB block = {m.b, k, std::min(plan_.depth_block, depth.end - k), columns.begin,
                              columns.size()};
      if (block != block_) {
        load(block);
        look_past(block, depth);
      }
      for (int64_t row = rows.begin; row < rows.end; row += kRowBlock) {
        const int64_t count = std::min(kRowBlock, rows.end - row);
        multiply_rows(m, c_rows, accumulate, row, count, packed_a);
        if (plan_.keep_a) packed_a += count * packed_a_stride_;
      }
      m.bias = nullptr;
      accumulate = true;
    }
  }

 private:
  struct BandOfA {
    const T* a;
    int64_t row, k;

    bool operator==(const BandOfA&) const = default;
  };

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

  int64_t whole_columns() const { return block_.columns / kTileColumns<T> * kTileColumns<T>; }

  void load(const BlockOfB& block) {
    if (block.k != block_.k || block.depth != block_.depth) {
      p_.a_depth.tabulate(block.k, block.depth, a_depth());
      p_.b_depth.tabulate(block.k, block.depth, b_depth());
    }
    block_ = block;
    if (p_.b_in_panels) return;
    const int64_t whole = whole_columns();
    if (p_.b_has_rows() && !plan_.b_in_place) {
      pack_rows(block.b + (b_depth()[0] + block.column), p_.b_depth.stride(), block.depth, whole,
                panel(0));
    }
    for (int64_t j = p_.b_has_rows() ? whole : 0; j < block.columns; j += kTileColumns<T>) {
      const int64_t width = std::min<int64_t>(kTileColumns<T>, block.columns - j);
      if (in_place(width)) continue;
      int64_t columns[kTileColumns<T>];
      p_.b_columns.tabulate(block.column + j, width, columns);
      pack(block.b, {b_depth(), block.depth}, {columns, width}, panel(j),
           round_up(width, kLanes<T>));
    }
  }

  // Starts to fetch the block that this thread is likely to need after `block`.
  void look_past(const BlockOfB& block, Range all_depth) {
    const bool deeper = block.k + block.depth < all_depth.end;
    const int64_t k = deeper ? block.k + block.depth : all_depth.begin;
    const int64_t column = block.column + (deeper ? 0 : block.columns);
    const Range depth = {k, std::min(k + plan_.depth_block, all_depth.end)};
    const Range columns = {column, std::min(column + block.columns, p_.columns())};
    const int64_t shares = std::max<int64_t>(p_.rows() / (kTileRows * plan_.bands), 1);
    next_b_ = !p_.b_in_panels
                  ? Lookahead::of(block.b, p_.b_depth, depth, p_.b_columns, columns, shares)
                  : Lookahead(block.b + (column * p_.depth() + k * kTileColumns<T>),
                              depth.size() * kTileColumns<T>, columns.size() / kTileColumns<T>,
                              p_.depth() * kTileColumns<T>, shares);
  }

  // What to fetch of A while `rows` are multiplied: a strip ahead, or all that is packed next.
  Lookahead look_past(const T* a, Range rows, int64_t strips) const {
    if (a_is_packed_) {
      return {a + kTileRows * packed_a_stride_, block_.depth, rows.size(), packed_a_stride_,
              strips};
    }
    if (!plan_.pack_a && (p_.rows() <= kMostResidentRows || !p_.a_depth.contiguous())) return {};
    const int64_t next = plan_.pack_a ? rows.end : rows.begin + kTileRows;
    return Lookahead::of(a, p_.a_rows, {next, std::min(next + rows.size(), p_.rows())}, p_.a_depth,
                         {block_.k, block_.k + block_.depth}, strips);
  }

  void multiply_rows(const Matrices<T, B>& m, const Axis& c_axis, bool accumulate, int64_t first,
                     int64_t rows, T* packed_a) {
    int64_t a_rows[kRowBlock], c_rows[kRowBlock];
    p_.a_rows.tabulate(first, rows, a_rows);
    c_axis.tabulate(first, rows, c_rows);
    Tile<T> tile;
    tile.a = m.a;
    tile.a_depth = a_depth();
    tile.a_contiguous = plan_.pack_a || p_.a_depth.contiguous();
    tile.depth = block_.depth;
    tile.accumulate = accumulate;
    tile.beside_c = m.finished ? m.finished->beside : 0;
    if (plan_.pack_a) {
      if (!a_is_packed_) {
        pack(m.a, {a_rows, rows}, {a_depth(), block_.depth}, packed_a, packed_a_stride_);
      }
      Axis(kRowBlock, packed_a_stride_).tabulate(0, rows, a_rows);
      tile.a = packed_a;
      tile.a_depth = packed_a_depth();
    }
    const int64_t strips = ceil_div(rows, kTileRows), whole = whole_columns();
    Lookahead next_a = look_past(a_is_packed_ ? packed_a : m.a, {first, first + rows}, strips);
    uintptr_t wanted[kMostWanted];
    const int64_t turns = whole / kTileColumns<T> * block_.depth / kTermsPerPrefetch;
    uintptr_t* const last = wanted + std::min(kMostWanted, turns);
    // Strips of equal height avoid a last one too short to hide the latency of its sums.
    for (int i = 0, left = strips; left > 0; --left) {
      const int height = static_cast<int>(rows - i) / left;
      tile.a_rows = a_rows + i;
      tile.c_rows = c_rows + i;
      tile.wanted = wanted;
      tile.wanted_end = next_b_.take(next_a.take(wanted, last), last);
      if (whole > 0) multiply_strip(tile, m, height, {0, whole});
      tile.wanted_end = wanted;
      if (whole < block_.columns) multiply_strip(tile, m, height, {whole, block_.columns});
      i += height;
    }
    m.finish(m.c + c_rows[0], rows, block_.columns);
  }

  TENPLUG_INLINE void multiply_strip(Tile<T>& tile, const Matrices<T, B>& m, int rows,
                                     Range columns) const {
    const int64_t j = columns.begin, width = std::min<int64_t>(columns.size(), kTileColumns<T>);
    tile.columns = columns.size();
    tile.c = m.c + j;
    tile.bias = m.bias ? m.bias + j : nullptr;
    if (in_place(width)) {
      tile.b = m.b + (b_depth()[0] + block_.column + j);
      tile.b_stride = p_.b_depth.stride();
      tile.b_step = kTileColumns<T>;
      if constexpr (Half<B>) return multiply_half_tiles<B>(tile, rows);
    } else {
      tile.b_stride = round_up(width, kLanes<T>);
      tile.b_step = (p_.b_in_panels ? p_.depth() : block_.depth) * kTileColumns<T>;
      if (p_.b_in_panels) {
        tile.b = m.b + ((block_.column + j) * p_.depth() + block_.k * tile.b_stride);
      } else {
        tile.b = panel(j);
      }
    }
    multiply_tiles(tile, rows);
  }

  static constexpr int64_t kMostWanted = 1024;  // Cache lines for one strip.

  const Product& p_;
  const Plan& plan_;
  const int64_t packed_a_stride_;  // An odd number of vectors, to spread rows over the cache.
  Temporary<int64_t> tables_;
  Temporary<T> packed_a_, packed_b_;
  BandOfA band_ = {};
  bool a_is_packed_ = false;  // By an earlier task.
  BlockOfB block_ = {};
  Lookahead next_b_;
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
  const typename Multiplier::Plan plan(p, threads);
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
      const Task work = plan.task(part, piece);
      if (work.rows.size() > 0) multiplier.run(m, c_rows, p.accumulate && parts == 1, work);
    }
  });
  if (parts > 1) add_parts(p, all, partial.data(), parts, threads);
}

}  // namespace

template <class T, class B>
void multiply(const Product& p, const T* a, const B* b, const T* bias, T* c, int threads,
              const Finished* finished) {
  const Matrices<T, B> all = {a, b, bias, c, finished};
  if (suits_dot_products<T>(p)) {
    multiply_by_dots(p, all, threads);
  } else if (suits_sweep<T>(p)) {
    multiply_with<Sweeper<T, B>>(p, all, threads);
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
