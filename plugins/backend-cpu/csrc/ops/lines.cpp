#include "ops/lines.h"

#include <algorithm>
#include <bit>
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
constexpr int64_t kShortestBlockedLine = 64;

template <class T>
struct Line {
  T* data;
  int64_t stride;

  T& operator[](int64_t i) const { return data[i * stride]; }
};

// A kernel that calls `body(Line<const In>, Line<Out>, length)` for each line.
template <class In, class Out, class Body>
Kernel line_kernel(const Layout& x, const Layout& out, int axis, int cost, Body body) {
  const Nest lines = Nest(x.first_along(axis).shape, {x, out}).follow(0).merge();
  const int64_t length = x.shape[axis], work = x.size() * cost;
  return {work, [=, in_stride = x.strides[axis], out_stride = out.strides[axis]](Operands args) {
            parallel_for(lines.size(), work, [&](int64_t begin, int64_t end) {
              lines.for_each(begin, end, [&](const Offsets& at) {
                body(Line<const In>{reinterpret_cast<In*>(args.addresses[0] + at[0]), in_stride},
                     Line<Out>{reinterpret_cast<Out*>(args.addresses[1] + at[1]), out_stride},
                     length);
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
int64_t find_extreme(Line<const T> x, int64_t length, bool largest, const Reducer& reducer) {
  int64_t position = 0;
  T best = x[0];
  if (x.stride != 1 || length < kShortestBlockedLine) {
    for (int64_t i = 1; i < length; ++i) {
      if (beats(x[i], best, largest)) best = x[i], position = i;
    }
    return position;
  }
  for (int64_t first = 0; first < length; first += kSearchBlock) {
    T extreme = best;
    reducer.add_run(reinterpret_cast<char*>(&extreme), reinterpret_cast<const char*>(&x[first]),
                    std::min(kSearchBlock, length - first));
    if (beats(extreme, best, largest)) best = extreme, position = first;
  }
  while (position + 1 < length && x[position] != best && x[position] == x[position]) ++position;
  return position;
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

}  // namespace

Kernel arg_extreme(const Layout& x, const Layout& out, int axis, bool largest) {
  const Reducer reducer = find_reducer(largest ? "max" : "min", x.dtype);
  return with_arithmetic(x.dtype, [&]<class T>(T) {
    return line_kernel<T, int64_t>(x, out, axis, 2, [=](auto line, auto result, int64_t length) {
      result[0] = find_extreme(line, length, largest, reducer);
    });
  });
}

Kernel cumulative_sum(const Layout& x, const Layout& out, int axis) {
  return with_arithmetic(x.dtype, [&]<class T>(T) {
    using Total = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;
    const bool logical = x.dtype == DType::kBool;
    return line_kernel<T, T>(x, out, axis, 8, [=](auto line, auto sums, int64_t length) {
      Total total = 0;
      for (int64_t i = 0; i < length; ++i) {
        total += static_cast<Total>(line[i]);
        sums[i] = logical ? total != 0 : static_cast<T>(total);
      }
    });
  });
}

Kernel argsort(const Layout& x, const Layout& out, int axis, bool descending) {
  return with_arithmetic(x.dtype, [&]<class T>(T) {
    return line_kernel<T, int64_t>(
        x, out, axis, 8 * kScalarCost, [=](auto line, auto order, int64_t length) {
          // Ties are broken by position, which makes any sort stable.
          const Temporary<std::pair<uint64_t, int64_t>> entries(length);
          for (int64_t i = 0; i < length; ++i)
            entries[i] = {descending ? ~sort_key(line[i]) : sort_key(line[i]), i};
          std::sort(entries.data(), entries.data() + length);
          for (int64_t i = 0; i < length; ++i) order[i] = entries[i].second;
        });
  });
}

}  // namespace tenplug::cpu
