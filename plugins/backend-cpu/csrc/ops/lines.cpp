#include "ops/lines.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "layout/nest.h"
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

template <class T>
struct Bundle {
  T* data;
  int64_t length, stride;
  int64_t lines, spacing;

  T& at(int64_t i, int64_t line = 0) const { return data[i * stride + line * spacing]; }
};

// A kernel that calls `body(Bundle<const In>, Bundle<Out>)` on bundles of up to `widest` lines.
template <class In, class Out, class Body>
Kernel line_kernel(const Layout& x, const Layout& out, int axis, int cost, int64_t widest,
                   Body body) {
  Nest rows = Nest(x.first_along(axis).shape, {x, out}).follow(0).merge();
  const int64_t length = x.shape[axis], work = x.size() * cost;
  const int64_t in_stride = x.strides[axis], out_stride = out.strides[axis];
  const bool bundled =
      widest > 1 && !rows.levels().empty() &&
      std::abs(rows.levels().back().strides[0]) < std::abs(in_stride * x.itemsize());
  const Level across = bundled ? rows.take_innermost() : Level();
  const int64_t in_spacing = across.strides[0] / x.itemsize(),
                out_spacing = across.strides[1] / out.itemsize();
  const int64_t per_row = ceil_div(across.size, widest);
  return {
      work, [=](Operands args) {
        parallel_for(rows.size() * per_row, work, [&](int64_t begin, int64_t end) {
          int64_t first = begin % per_row * widest, remaining = end - begin;
          rows.for_each(begin / per_row, ceil_div(end, per_row), [&](const Offsets& at) {
            const In* from = reinterpret_cast<In*>(args.addresses[0] + at[0]);
            Out* to = reinterpret_cast<Out*>(args.addresses[1] + at[1]);
            for (; first < across.size && remaining > 0; first += widest, --remaining) {
              const int64_t lines = std::min(widest, across.size - first);
              body(
                  Bundle<const In>{from + first * in_spacing, length, in_stride, lines, in_spacing},
                  Bundle<Out>{to + first * out_spacing, length, out_stride, lines, out_spacing});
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
    reducer.add_run(&extreme, x + first, std::min(kSearchBlock, length - first));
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

template <class T>
void add_up(Bundle<const T> x, Bundle<T> sums, bool logical) {
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;
  const auto add = [&](Total& total, int64_t i, int64_t line) {
    total += static_cast<Total>(x.at(i, line));
    sums.at(i, line) = std::is_integral_v<T> && logical ? total != 0 : static_cast<T>(total);
  };
  if (x.lines == 1) {
    Total total = 0;  // In a register, since each addition waits for the last.
    for (int64_t i = 0; i < x.length; ++i) add(total, i, 0);
    return;
  }
  Total totals[kWidestBundle];
  std::fill_n(totals, x.lines, 0);
  for (int64_t i = 0; i < x.length; ++i) {
    for (int64_t j = 0; j < x.lines; ++j) add(totals[j], i, j);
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

template <class T>
void sort_line(Bundle<const T> x, Bundle<int64_t> order, bool descending) {
  // Ties are broken by position, which makes any sort stable.
  const Temporary<std::pair<uint64_t, int64_t>> entries(x.length);
  for (int64_t i = 0; i < x.length; ++i) {
    entries[i] = {descending ? ~sort_key(x.at(i)) : sort_key(x.at(i)), i};
  }
  std::sort(entries.data(), entries.data() + x.length);
  for (int64_t i = 0; i < x.length; ++i) order.at(i) = entries[i].second;
}

}  // namespace

Kernel arg_extreme(const Layout& x, const Layout& out, int axis, bool largest) {
  const Reducer reducer = find_reducer(largest ? "max" : "min", x.dtype);
  const bool blocked = x.strides[axis] == 1 && x.shape[axis] >= kShortestBlockedLine;
  return with_arithmetic(x.dtype, [&]<class T>(T) {
    return line_kernel<T, int64_t>(
        x, out, axis, 2, blocked ? 1 : kWidestBundle, [=](auto lines, auto positions) {
          if (!blocked) return search_bundle(lines, positions, largest);
          positions.at(0) = search_blocks(lines.data, lines.length, largest, reducer);
        });
  });
}

Kernel cumulative_sum(const Layout& x, const Layout& out, int axis) {
  const bool logical = x.dtype == DType::kBool;
  return with_arithmetic(x.dtype, [&]<class T>(T) {
    return line_kernel<T, T>(x, out, axis, 8, kWidestBundle,
                             [=](auto lines, auto sums) { add_up(lines, sums, logical); });
  });
}

Kernel argsort(const Layout& x, const Layout& out, int axis, bool descending) {
  return with_arithmetic(x.dtype, [&]<class T>(T) {
    return line_kernel<T, int64_t>(x, out, axis, 8 * kScalarCost, 1, [=](auto line, auto order) {
      sort_line(line, order, descending);
    });
  });
}

}  // namespace tenplug::cpu
