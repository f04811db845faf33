#include "ops/indexing.h"

#include <functional>

#include "layout/nest.h"
#include "ops/map.h"
#include "runtime/index_error.h"
#include "runtime/memory.h"
#include "runtime/pool.h"

namespace tenplug::cpu {
namespace {

// Work per element (see `Kernel::work`) of an access that cannot be predicted.
constexpr int kRandomAccessCost = 8;

// Long lines are cut into pieces of this length for threads to share.
constexpr int64_t kPiece = 4096;

class IndexCheck {
 public:
  IndexCheck(Layout index, int64_t size, const IndexRule& rule)
      : lowest_(rule.wrap ? -size : 0), size_(size), origin_(rule.origin) {
    for (int axis = 0; axis < index.rank(); ++axis) {
      if (index.strides[axis] == 0) index.shape[axis] = 1;
    }
    lines_ = Nest(index.shape, {index});
    line_ = lines_.merge().take_innermost();
  }

  void operator()(const char* index) const {
    lines_.for_each(0, lines_.size(), [&](const Offsets& at) {
      for (int64_t i = 0; i < line_.size; ++i) {
        const int64_t value =
            *reinterpret_cast<const int64_t*>(index + (at[0] + i * line_.strides[0]));
        if (value < lowest_ || value >= size_) throw_index_error(origin_, value, size_);
      }
    });
  }

 private:
  int64_t lowest_, size_;
  std::string origin_;
  Nest lines_;
  Level line_;
};

// Pairs each element of `listed`, which has the index's shape, with the element of `table` that
// the index picks. Equal indices are visited in their order along the axis.
class Pairing {
 public:
  Pairing(const Layout& index, const Layout& listed, Layout table, int axis)
      : size_(table.shape[axis]), step_(table.strides[axis] * table.itemsize()) {
    table.strides[axis] = 0;
    lines_ = Nest(index.shape, {index, listed, table});
    line_ = lines_.follow(kListed).merge().take_innermost();
    const int itemsize = table.itemsize();
    whole_rows_ = line_.strides[kIndex] == 0 && line_.strides[kListed] == itemsize &&
                  line_.strides[kTable] == itemsize;
  }

  int64_t pieces() const { return lines_.size() * ceil_div(line_.size, kPiece); }
  int64_t work() const {
    return lines_.size() * line_.size * (whole_rows_ ? 1 : kRandomAccessCost);
  }

  // Calls `visit(listed element, table element)` throughout the pieces [begin, end).
  template <class T, class Visit>
  void for_each(const char* index, char* listed, char* table, int64_t begin, int64_t end,
                Visit visit) const {
    const int64_t per_line = ceil_div(line_.size, kPiece), size = size_, step = step_;
    const Level line = line_;
    int64_t piece = begin;
    lines_.for_each(begin / per_line, ceil_div(end, per_line), [&](const Offsets& at) {
      const int64_t skipped = per_line == 1 ? 0 : piece % per_line,
                    taken = std::min(per_line - skipped, end - piece);
      const int64_t first = skipped * kPiece, last = std::min(line.size, first + taken * kPiece);
      piece += taken;
      const auto picked = [&](int64_t i) {
        int64_t value =
            *reinterpret_cast<const int64_t*>(index + (at[kIndex] + i * line.strides[kIndex]));
        if (value < 0) value += size;
        // Checked already, but another thread may have written to the index since.
        value = std::min<uint64_t>(value, size - 1);
        return reinterpret_cast<T*>(table + (at[kTable] + i * line.strides[kTable] + value * step));
      };
      if (whole_rows_) {
        T *row = reinterpret_cast<T*>(listed + at[kListed]), *table_row = picked(0);
        for (int64_t i = first; i < last; ++i) visit(row[i], table_row[i]);
        return;
      }
      for (int64_t i = first; i < last; ++i) {
        visit(*reinterpret_cast<T*>(listed + (at[kListed] + i * line.strides[kListed])),
              *picked(i));
      }
    });
  }

 private:
  enum { kIndex, kListed, kTable };

  int64_t size_, step_;
  Nest lines_;
  Level line_;
  bool whole_rows_;  // One index picks a contiguous row, as in an embedding.
};

// Runs on one thread, which is what orders the writes to a repeated index.
using Write = void (*)(const Pairing&, const char* index, char* values, char* out);

template <class T, class Combine>
Write writer(Combine) {
  return [](const Pairing& pairing, const char* index, char* values, char* out) {
    pairing.for_each<T>(index, values, out, 0, pairing.pieces(),
                        [](T value, T& slot) { slot = Combine()(slot, value); });
  };
}

Write find_writer(DType dtype, bool add) {
  if (add && is_float(dtype)) {
    return with_float(dtype, []<class T>(T) { return writer<T>(std::plus<T>()); });
  }
  if (add && dtype == DType::kBool) return writer<uint8_t>(std::bit_or<uint8_t>());
  return with_bits(size_of(dtype), [&]<class T>(T) {
    return add ? writer<T>(std::plus<T>()) : writer<T>([](T, T value) { return value; });
  });
}

Kernel scatter_apart(const Layout& x, const Layout& index, const Layout& values, const Layout& out,
                     const IndexRule& rule, bool add) {
  const IndexCheck check(index, x.shape[rule.axis], rule);
  const Pairing pairing(index, values, out, rule.axis);
  const Map copy = Map::copy(x, out);
  const Write write = find_writer(x.dtype, add);
  return {copy.work() + pairing.work(),
          [=, same_strides = x.strides == out.strides](Operands args) {
            char* const* at = args.addresses;
            check(at[1]);
            if (at[0] != at[3] || !same_strides) copy.run(at[0], at[3]);
            write(pairing, at[1], at[2], at[3]);
          }};
}

}  // namespace

Kernel gather(const Layout& x, const Layout& index, const Layout& out, const IndexRule& rule) {
  const IndexCheck check(index, x.shape[rule.axis], rule);
  const Pairing pairing(index, out, x, rule.axis);
  return with_bits(x.itemsize(), [&]<class T>(T) -> Kernel {
    return {pairing.work(), [=](Operands args) {
              char* const* at = args.addresses;
              check(at[1]);
              parallel_for(pairing.pieces(), pairing.work(), [&](int64_t begin, int64_t end) {
                pairing.for_each<T>(at[1], at[2], at[0], begin, end,
                                    [](T& slot, T value) { slot = value; });
              });
            }};
  });
}

Kernel scatter(const Layout& x, const Layout& index, const Layout& values, const Layout& out,
               const IndexRule& rule, bool add) {
  const Kernel direct = scatter_apart(x, index, values, out, rule, add);
  if (index.shape != out.shape) return direct;

  // The output may also be the index or the values, which must then be read before any write.
  const Layout dense = Layout::dense(out.dtype, out.shape);
  const Kernel indirect = scatter_apart(x, index, values, dense, rule, add);
  const Map copy = Map::copy(dense, out);
  return {direct.work, [=](Operands args) {
            char* const* at = args.addresses;
            if (at[3] != at[1] && at[3] != at[2]) return direct.run(args);
            const ScopedMemory result(dense.bytes());
            char* const redirected[] = {at[0], at[1], at[2], result.bytes()};
            indirect.run({redirected});
            copy.run(result.bytes(), at[3]);
          }};
}

}  // namespace tenplug::cpu
