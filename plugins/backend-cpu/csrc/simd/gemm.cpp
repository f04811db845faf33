// Blocking and threading round the micro-kernel.
//
// A block of B is packed once and stays in a core's L2 cache while rows of A stream past it. Each
// thread packs its own, so threads share nothing and never wait for one another.
#include "simd/gemm.h"

#include <unistd.h>

#include <numeric>

#include "runtime/memory.h"
#include "runtime/pool.h"
#include "simd/gemm_pack.h"
#include "simd/gemm_tile.h"

namespace tenplug::cpu {
namespace {

// All measured on Zen 4.
// The most terms that are summed in registers. Longer sums are blocked, so they do not stall.
constexpr int64_t kDepthBlock = 1024;
// Rows that are tabulated, packed and handed to a thread at a time: whole tiles and whole vectors.
constexpr int64_t kRowBlock = 48;
// Up to this many rows, B is read too few times to repay packing. It is then swept a few rows at
// a time, which the prefetcher can follow.
constexpr int64_t kFewRows = 12;
constexpr int64_t kFewRowsDepthBlock = 16;
// Up to this many rows, dot products beat transposing B.
constexpr int64_t kMostDotRows = 4;
// A is packed when its terms are further apart than this, and would collide in the L1 cache.
constexpr int64_t kWidestUnpackedStep = 256;
// A result smaller than this offers threads too few tiles, so a long depth is divided as well.
constexpr int64_t kSmallResult = 1 << 16;
constexpr int64_t kMostPartialSums = 1 << 20;
constexpr int64_t kMostParts = 64;

int64_t packed_bytes() {
  static const int64_t half_of_l2 = [] {
    int64_t l2 = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    l2 = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return std::clamp<int64_t>(l2 / 2, 256 << 10, 512 << 10);
  }();
  return half_of_l2;
}

int64_t round_up(int64_t count, int64_t unit) { return ceil_div(count, unit) * unit; }

// Cuts a range into equal pieces of whole units.
struct Cut {
  int64_t total, piece, pieces;

  Cut(int64_t total, int64_t wanted_pieces, int64_t unit = 1)
      : total(total),
        piece(round_up(ceil_div(total, wanted_pieces), unit)),
        pieces(ceil_div(total, piece)) {}

  int64_t begin(int64_t i) const { return i * piece; }
  int64_t size(int64_t i) const { return std::min(piece, total - i * piece); }
};

template <class T>
struct Matrices {
  const T *a, *b, *bias;
  T* c;

  Matrices at(const Offsets& bytes) const {
    const auto step = [&](int operand) { return bytes[operand] / int64_t{sizeof(T)}; };
    return {a + step(Product::kA), b + step(Product::kB),
            bias ? bias + step(Product::kBias) : nullptr, c + step(Product::kC)};
  }
};

template <class T>
struct Plan {
  bool b_in_place, pack_a;
  Cut parts;  // Of the depth. Each has its own partial result.
  int64_t depth_block;
  Cut columns, rows;

  Plan(const Product& p, int threads)
      : parts(p.depth(), count_parts(p)), columns(p.columns(), 1), rows(p.rows(), 1) {
    const bool b_has_rows = p.b_depth.regular() && p.b_columns.contiguous();
    const bool sweep = b_has_rows && p.rows() <= kFewRows && p.columns() > 4 * kTileColumns<T>;
    b_in_place =
        b_has_rows && (p.rows() <= kFewRows || std::abs(p.b_depth.stride()) <= kTileColumns<T>);
    pack_a = std::abs(p.a_depth.stride()) * int64_t{sizeof(T)} > kWidestUnpackedStep &&
             p.columns() > kTileColumns<T>;
    depth_block =
        Cut(parts.piece, ceil_div(parts.piece, sweep ? kFewRowsDepthBlock : kDepthBlock)).piece;

    const int64_t products = p.batch.size() * parts.pieces;
    const int64_t sharers = ceil_div(threads, products);
    const int64_t panels =
        std::max<int64_t>(packed_bytes() / (depth_block * sizeof(T) * kTileColumns<T>), 1);
    int64_t column_blocks = ceil_div(p.columns(), panels * kTileColumns<T>);
    // Threads that share columns each pack them, which only many rows repay.
    if (p.rows() <= 2 * p.columns()) column_blocks = round_up(column_blocks, sharers);
    columns = Cut(p.columns(), column_blocks, kTileColumns<T>);

    if (depth_block == parts.piece && threads > 1) {
      // A packed block lasts from one task to the next, so tasks can be small.
      const int64_t row_work = depth_block * columns.piece / 8 + columns.piece;
      const int64_t task_rows = round_up(ceil_div(kWorkPerThread, row_work), kRowBlock);
      rows = Cut(p.rows(), ceil_div(p.rows(), task_rows), task_rows);
    } else {
      rows = Cut(p.rows(), threads / std::gcd(threads, products * columns.pieces), kTileRows);
    }
  }

  static int64_t count_parts(const Product& p) {
    const int64_t result = p.batch.size() * p.rows() * p.columns();
    if (result > kSmallResult || p.depth() < 2 * kDepthBlock) return 1;
    return std::min({ceil_div(p.depth(), kDepthBlock), kMostPartialSums / result, kMostParts});
  }
};

// One thread's packed blocks and offset tables.
template <class T>
class Multiplier {
 public:
  Multiplier(const Product& product, const Plan<T>& plan)
      : p_(product),
        plan_(plan),
        packed_a_stride_(round_up(plan.depth_block, kLanes<T>) | kLanes<T>),
        tables_(3 * plan.depth_block),
        packed_a_(plan.pack_a ? kRowBlock * packed_a_stride_ : 0),
        packed_b_(plan.depth_block * (plan.b_in_place ? kTileColumns<T> : plan.columns.piece)) {
    if (plan.pack_a) Axis(plan.depth_block, 1).tabulate(0, plan.depth_block, packed_a_depth());
  }

  // Computes one piece of the rows and columns over one part of the depth.
  void run(Matrices<T> m, const Axis& c_rows, bool accumulate, int64_t part, int64_t column_piece,
           int64_t row_piece) {
    const int64_t column = plan_.columns.begin(column_piece);
    const int64_t first_row = plan_.rows.begin(row_piece),
                  end_row = first_row + plan_.rows.size(row_piece);
    const int64_t end = plan_.parts.begin(part) + plan_.parts.size(part);
    m.c += column;
    if (m.bias) m.bias += column;
    for (int64_t k = plan_.parts.begin(part); k < end; k += plan_.depth_block) {
      load(
          {m.b, k, std::min(plan_.depth_block, end - k), column, plan_.columns.size(column_piece)});
      for (int64_t row = first_row; row < end_row; row += kRowBlock) {
        multiply_rows(m, c_rows, accumulate, row, std::min(kRowBlock, end_row - row));
      }
      m.bias = nullptr;
      accumulate = true;
    }
  }

 private:
  struct BlockOfB {
    const T* b;
    int64_t k, depth, column, columns;

    bool operator==(const BlockOfB&) const = default;
  };

  int64_t* a_depth() const { return tables_.data(); }
  int64_t* b_depth() const { return tables_.data() + plan_.depth_block; }
  int64_t* packed_a_depth() const { return tables_.data() + 2 * plan_.depth_block; }

  // The micro-kernel reads whole vectors, so a ragged panel is packed in any case.
  bool in_place(int64_t width) const { return plan_.b_in_place && width % kLanes<T> == 0; }
  T* panel(int64_t j) const { return packed_b_.data() + (plan_.b_in_place ? 0 : j * block_.depth); }

  void load(const BlockOfB& block) {
    if (block == block_) return;
    if (block.k != block_.k || block.depth != block_.depth) {
      p_.a_depth.tabulate(block.k, block.depth, a_depth());
      p_.b_depth.tabulate(block.k, block.depth, b_depth());
    }
    block_ = block;
    for (int64_t j = 0; j < block.columns; j += kTileColumns<T>) {
      const int64_t width = std::min<int64_t>(kTileColumns<T>, block.columns - j);
      if (in_place(width)) continue;
      int64_t columns[kTileColumns<T>];
      p_.b_columns.tabulate(block.column + j, width, columns);
      pack(block.b, {b_depth(), block.depth}, {columns, width}, panel(j),
           round_up(width, kLanes<T>));
    }
  }

  void multiply_rows(const Matrices<T>& m, const Axis& c_axis, bool accumulate, int64_t first,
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
        tile.b = unpacked ? m.b + (b_depth()[0] + block_.column + j) : panel(j);
        tile.b_stride = unpacked ? p_.b_depth.stride() : round_up(tile.columns, kLanes<T>);
        tile.c = m.c + j;
        tile.bias = m.bias ? m.bias + j : nullptr;
        multiply_tile(tile, std::min<int64_t>(kTileRows, rows - i));
      }
    }
  }

  const Product& p_;
  const Plan<T>& plan_;
  const int64_t packed_a_stride_;  // An odd number of vectors, to spread rows over the cache.
  Temporary<int64_t> tables_;
  Temporary<T> packed_a_, packed_b_;
  BlockOfB block_ = {};
};

// `partial` holds (batch, part, row, column).
template <class T>
void add_parts(const Product& p, const Matrices<T>& all, const T* partial, int64_t parts,
               int threads) {
  const int64_t rows = p.rows(), columns = p.columns(), count = p.batch.size() * rows;
  parallel_for(count, threads == 1 ? 0 : count * columns * parts, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Matrices<T> m = all.at(p.batch.offsets(i / rows));
      const T* first = partial + (i / rows * parts * rows + i % rows) * columns;
      int64_t row;
      p.c_rows.tabulate(i % rows, 1, &row);
      for_vectors<T>(columns, [&](int64_t j, auto lanes) {
        Vector<T> sum = p.accumulate ? lanes.load(m.c + row + j) : Vector<T>();
        for (int64_t part = 0; part < parts; ++part)
          sum += lanes.load(first + part * rows * columns + j);
        lanes.store(m.c + row + j, sum);
      });
    }
  });
}

template <class T>
void multiply_by_tiles(const Product& p, const Matrices<T>& all, int threads) {
  const Plan<T> plan(p, threads);
  const int64_t parts = plan.parts.pieces, result = p.rows() * p.columns();
  const int64_t per_part = plan.columns.pieces * plan.rows.pieces;
  const Temporary<T> partial(parts > 1 ? p.batch.size() * parts * result : 0);
  const Axis c_rows = parts > 1 ? Axis(p.rows(), p.columns()) : p.c_rows;

  parallel(p.batch.size() * parts * per_part, threads, [&](Tasks& tasks) {
    Multiplier<T> multiplier(p, plan);
    for (int64_t task; tasks.next(task);) {
      const int64_t product = task / per_part, part = product % parts, piece = task % per_part;
      Matrices<T> m = all.at(p.batch.offsets(product / parts));
      if (parts > 1) m.c = partial.data() + product * result;
      if (part > 0) m.bias = nullptr;
      multiplier.run(m, c_rows, p.accumulate && parts == 1, part, piece / plan.rows.pieces,
                     piece % plan.rows.pieces);
    }
  });
  if (parts > 1) add_parts(p, all, partial.data(), parts, threads);
}

// Several columns at once share the loads of `a` and hide the latency of the additions.
constexpr int kDotColumns = 4;

template <class T>
void dot_products(const T* a, const T* const (&b)[kDotColumns], int64_t depth,
                  double (&totals)[kDotColumns]) {
  for (int64_t k = 0; k < depth; k += kDepthBlock) {
    Vector<T> sums[kDotColumns] = {};
    for_vectors<T>(
        std::min(kDepthBlock, depth - k), [&](int64_t i, auto lanes) TENPLUG_INLINE_LAMBDA {
          const Vector<T> x = lanes.load(a + k + i);
          unroll<kDotColumns>(
              [&](int j) TENPLUG_INLINE_LAMBDA { sums[j] += x * lanes.load(b[j] + k + i); });
        });
    unroll<kDotColumns>([&](int j) TENPLUG_INLINE_LAMBDA { totals[j] += sum_lanes(sums[j]); });
  }
}

template <class T>
void multiply_by_dots(const Product& p, const Matrices<T>& all, int threads) {
  const int64_t rows = p.rows(), depth = p.depth();
  const Cut columns(p.columns(), ceil_div(p.columns() * depth, kWorkPerThread), kDotColumns);
  int64_t a_rows[kMostDotRows], c_rows[kMostDotRows];
  p.a_rows.tabulate(0, rows, a_rows);
  p.c_rows.tabulate(0, rows, c_rows);
  parallel(p.batch.size() * columns.pieces, threads, [&](Tasks& tasks) {
    for (int64_t task; tasks.next(task);) {
      const Matrices<T> m = all.at(p.batch.offsets(task / columns.pieces));
      const int64_t piece = task % columns.pieces, end = columns.begin(piece) + columns.size(piece);
      for (int64_t j = columns.begin(piece); j < end; j += kDotColumns) {
        const T* b[kDotColumns];
        for (int x = 0; x < kDotColumns; ++x)
          b[x] = m.b + std::min(j + x, end - 1) * p.b_columns.stride();
        for (int64_t i = 0; i < rows; ++i) {
          double totals[kDotColumns] = {};
          dot_products(m.a + a_rows[i], b, depth, totals);
          for (int64_t x = j; x < std::min(j + kDotColumns, end); ++x) {
            T& c = m.c[c_rows[i] + x];
            c = totals[x - j] + (m.bias ? m.bias[x] : 0) + (p.accumulate ? c : 0);
          }
        }
      }
    }
  });
}

}  // namespace

template <class T>
void multiply(const Product& p, const T* a, const T* b, const T* bias, T* c, int threads) {
  const bool dots = p.rows() <= kMostDotRows && p.depth() >= kLanes<T> && p.a_depth.contiguous() &&
                    p.b_depth.contiguous() && p.b_columns.regular();
  (dots ? multiply_by_dots<T> : multiply_by_tiles<T>)(p, {a, b, bias, c}, threads);
}

template void multiply(const Product&, const float*, const float*, const float*, float*, int);
template void multiply(const Product&, const double*, const double*, const double*, double*, int);

void multiply(const Product& product, DType dtype, const char* a, const char* b, const char* bias,
              char* c) {
  with_float(dtype, [&]<class T>(T) {
    multiply(product, reinterpret_cast<const T*>(a), reinterpret_cast<const T*>(b),
             reinterpret_cast<const T*>(bias), reinterpret_cast<T*>(c),
             threads_for(product.work()));
  });
}

}  // namespace tenplug::cpu
