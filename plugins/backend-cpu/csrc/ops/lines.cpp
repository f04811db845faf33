#include "ops/lines.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <functional>
#include <utility>

#include "layout/nest.h"
#include "ops/map.h"
#include "runtime/memory.h"
#include "runtime/pool.h"
#include "simd/loops.h"
#include "simd/reducers.h"

namespace tenplug::cpu {
namespace {

// A contiguous line is searched a block at a time with vectors, and only the winning block by
// element. Shorter lines are not worth the two passes (Zen 4).
constexpr int64_t kSearchBlock = 512;
constexpr int64_t kShortestBlockedLine = 32;

// Lines that are closer to each other than their own elements are walked side by side, so that each
// cache line is fetched once.
constexpr int64_t kWidestBundle = 256;

// A heap finds the smallest elements of a line sooner than a sort, if it is to find a small part.
constexpr int64_t kHeapShare = 4;

// Strides are in elements.
struct Lines {
  char* data;
  int64_t length, stride;
  int64_t lines, spacing;
};

template <class T>
struct Bundle : Lines {
  Bundle(const Lines& untyped) : Lines(untyped) {}

  T& at(int64_t i, int64_t line = 0) const {
    return reinterpret_cast<T*>(data)[i * stride + line * spacing];
  }
};

// A kernel that calls `body(input, output)` on bundles of up to `widest` lines.
Kernel line_kernel(const Layout& x, const Layout& out, int axis, int cost, int64_t widest,
                   std::function<void(const Lines&, const Lines&)> body) {
  Nest rows = Nest(x.first_along(axis).shape, {x, out}).follow(0).merge();
  const bool bundled =
      widest > 1 && !rows.levels().empty() &&
      std::abs(rows.levels().back().strides[0]) < std::abs(x.strides[axis] * x.itemsize());
  const Level across = bundled ? rows.take_innermost() : Level();
  const auto lines_of = [&](const Layout& layout, int operand) {
    return Lines{nullptr, layout.shape[axis], layout.strides[axis], 0,
                 across.strides[operand] / layout.itemsize()};
  };
  const Lines input = lines_of(x, 0), output = lines_of(out, 1);
  const int64_t work = x.size() * cost, per_row = ceil_div(across.size, widest);
  return {work, [=](Operands args) {
            parallel_for(rows.size() * per_row, work, [&](int64_t begin, int64_t end) {
              int64_t first = begin % per_row * widest, remaining = end - begin;
              Lines from = input, to = output;
              rows.for_each(begin / per_row, ceil_div(end, per_row), [&](const Offsets& at) {
                for (; first < across.size && remaining > 0; first += widest, --remaining) {
                  from.data = args.addresses[0] + (at[0] + first * across.strides[0]);
                  to.data = args.addresses[1] + (at[1] + first * across.strides[1]);
                  from.lines = to.lines = std::min(widest, across.size - first);
                  body(from, to);
                }
                first = 0;
              });
            });
          }};
}

// NaN beats every number, and nothing beats NaN.
template <class T>
bool beats(T challenger, T best, bool largest) {
  return best == best && !(largest ? challenger <= best : challenger >= best);
}

template <class T>
int64_t search_blocks(const T* x, int64_t length, bool largest, const Reducer& reducer) {
  int64_t position = 0;
  T best = x[0];
  for (int64_t first = 0; first < length; first += kSearchBlock) {
    T extreme = best;
    reducer.add_runs(&extreme, x + first, 0, 1, std::min(kSearchBlock, length - first));
    if (beats(extreme, best, largest)) best = extreme, position = first;
  }
  while (position + 1 < length && x[position] != best && x[position] == x[position]) ++position;
  return position;
}

template <class T>
void search_bundle(Bundle<const T> x, Bundle<int64_t> positions, bool largest) {
  T best[kWidestBundle];
  for (int64_t j = 0; j < x.lines; ++j) best[j] = x.at(0, j), positions.at(0, j) = 0;
  for (int64_t i = 1; i < x.length; ++i) {
    for (int64_t j = 0; j < x.lines; ++j) {
      if (beats(x.at(i, j), best[j], largest)) best[j] = x.at(i, j), positions.at(0, j) = i;
    }
  }
}

// Totals are kept in 64 bits, so that long ones neither stall nor drift.
template <class T, class Combine>
void scan(Bundle<const T> x, Bundle<T> out) {
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;
  const auto advance = [&](Total& total, int64_t i, int64_t line) {
    total = Combine()(total, static_cast<Total>(x.at(i, line)));
    out.at(i, line) = static_cast<T>(total);
  };
  if (x.lines == 1) {
    Total total = out.at(0) = x.at(0);  // In a register, since each step waits for the last.
    for (int64_t i = 1; i < x.length; ++i) advance(total, i, 0);
    return;
  }
  Total totals[kWidestBundle];
  for (int64_t j = 0; j < x.lines; ++j) totals[j] = out.at(0, j) = x.at(0, j);
  for (int64_t i = 1; i < x.length; ++i) {
    for (int64_t j = 0; j < x.lines; ++j) advance(totals[j], i, j);
  }
}

// An unsigned number that sorts as `x` does, with the two zeros equal and NaN last.
template <class T>
uint64_t sort_key(T x) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    if (x != x) return UINT64_MAX;
    const uint64_t bits = std::bit_cast<uint64_t>(static_cast<double>(x) + 0.0);
    return bits & kSign ? ~bits : bits | kSign;
  } else {
    return static_cast<uint64_t>(x) ^ (std::is_signed_v<T> ? kSign : 0);
  }
}

// A key and its position. Ties are broken by position, which makes any sort stable.
using Entry = std::pair<uint64_t, int64_t>;

// Writes the positions of as many of the smallest entries as `order` holds.
void rank(Entry* entries, int64_t count, Bundle<int64_t> order) {
  if (order.length * kHeapShare < count) {
    std::partial_sort(entries, entries + order.length, entries + count);
  } else {
    std::sort(entries, entries + count);
  }
  for (int64_t i = 0; i < order.length; ++i) order.at(i) = entries[i].second;
}

template <class T>
void sort_line(Bundle<const T> x, Bundle<int64_t> order, bool descending) {
  const Temporary<Entry> entries(x.length);
  for (int64_t i = 0; i < x.length; ++i) {
    entries[i] = {descending ? ~sort_key(x.at(i)) : sort_key(x.at(i)), i};
  }
  rank(entries.data(), x.length, order);
}

struct SortedTable {
  Lines line;
  bool right;
};

template <class T>
void search_table(char* const* operands, int64_t count, const void* constants) {
  const auto& [line, right] = *static_cast<const SortedTable*>(constants);
  const Bundle<const T> table = line;
  const T* values = reinterpret_cast<const T*>(operands[0]);
  int64_t* counts = reinterpret_cast<int64_t*>(operands[1]);
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t wanted = sort_key(values[i]);
    int64_t low = 0;
    for (int64_t high = table.length; low < high;) {
      const int64_t middle = low + (high - low) / 2;
      const uint64_t key = sort_key(table.at(middle));
      if (key < wanted || (right && key == wanted)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    counts[i] = low;
  }
}

}  // namespace

Kernel arg_extreme(const Layout& x, const Layout& out, int axis, bool largest) {
  const Reducer reducer = find_reducer(largest ? "max" : "min", x.dtype);
  const bool blocked = x.strides[axis] == 1 && x.shape[axis] >= kShortestBlockedLine;
  return with_arithmetic(x.dtype, [&]<class T>(T) {
    const auto search = [=](Bundle<const T> lines, Bundle<int64_t> positions) {
      if (!blocked) return search_bundle(lines, positions, largest);
      positions.at(0) = search_blocks(&lines.at(0), lines.length, largest, reducer);
    };
    return line_kernel(x, out, axis, 2, blocked ? 1 : kWidestBundle, search);
  });
}

Kernel cumulative(const Layout& x, const Layout& out, int axis, bool product) {
  const auto typed = [&]<class T>(T) {
    return product ? &scan<T, std::multiplies<>> : &scan<T, std::plus<>>;
  };
  const auto kernel = [&](auto body) { return line_kernel(x, out, axis, 8, kWidestBundle, body); };
  if (x.dtype == DType::kBool && !product) return kernel(&scan<uint8_t, std::bit_or<>>);
  const auto of_type = [&](auto zero) { return kernel(typed(zero)); };
  // Signed and unsigned totals have the same bits.
  return is_float(x.dtype) ? with_float(x.dtype, of_type) : with_bits(x.itemsize(), of_type);
}

Kernel argsort(const Layout& x, const Layout& out, int axis, bool descending) {
  return with_arithmetic(x.dtype, [&]<class T>(T) {
    return line_kernel(
        x, out, axis, 8 * kScalarCost, 1,
        [=](const Lines& line, const Lines& order) { sort_line<T>(line, order, descending); });
  });
}

Kernel searchsorted(const Layout& table, const Layout& values, const Layout& out, bool right) {
  const auto search = with_arithmetic(table.dtype, []<class T>(T) { return &search_table<T>; });
  const Map map({search, 2 * kScalarCost}, {values, out}, 1);
  return {map.work(), [=, length = table.shape[0], stride = table.strides[0]](Operands args) {
            const SortedTable sorted = {{args.addresses[0], length, stride, 1, 0}, right};
            map.run(args.addresses + 1, &sorted);
          }};
}

}  // namespace tenplug::cpu
