#include "simd/reducers.h"

#include "simd/prefetch.h"
#include "simd/transpose.h"

namespace tenplug::cpu {
namespace {

// Unsigned for integers, whose totals wrap.
template <class T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;

template <class T>
struct Sum {
  using Total = Wide<T>;
  static constexpr Total kIdentity = 0;
  static auto combine(auto a, auto b) { return a + b; }
};

template <class T>
struct Prod {
  using Total = Wide<T>;
  static constexpr Total kIdentity = 1;
  static auto combine(auto a, auto b) { return a * b; }
};

template <class T, bool Largest>
struct Extreme {
  using Total = T;
  using Limits = std::numeric_limits<T>;
  static constexpr T kIdentity = Limits::has_infinity ? (Largest ? -kInfinity<T> : kInfinity<T>)
                                                      : (Largest ? Limits::min() : Limits::max());
  static auto combine(auto a, auto b) { return Largest ? maximum(a, b) : minimum(a, b); }
};

// Plain loops, which the compiler vectorises for integers since their order is free.
template <class T, class Op>
struct Loops {
  using Total = typename Op::Total;

  static constexpr int64_t kShortestRun = 32;

  static void add_runs(Total* totals, const T* x, int64_t stride, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; ++i, x += stride) {
      Total result = totals[i];
      for (int64_t j = 0; j < columns; ++j) result = Op::combine(result, static_cast<Total>(x[j]));
      totals[i] = result;
    }
  }

  static void add_rows(Total* __restrict totals, const T* x, int64_t stride, int64_t rows,
                       int64_t columns) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        totals[j] = Op::combine(totals[j], static_cast<Total>(x[i * stride + j]));
      }
    }
  }
};

// A few floats are combined in their own precision before they join the total. Converting each
// would double the cost of a sum, and so few terms lose next to nothing.
template <class T, class Op>
struct FloatLoops {
  using Total = typename Op::Total;
  using V = Vector<T>;
  static constexpr int kTreeTerms = 8;
  static constexpr int64_t kTree = kTreeTerms * kLanes<T>;
  static constexpr int64_t kBlock = kTreeTerms * kTree;
  static constexpr int64_t kShortestRun = 4;
  static constexpr auto kCombine = [](V a, V b) -> V { return Op::combine(a, b); };

  template <int Terms>
  static TENPLUG_INLINE V tree(const T* x, int64_t stride, auto lanes) {
    if constexpr (Terms == 1) {
      return lanes.load(x);
    } else {
      return Op::combine(tree<Terms / 2>(x, stride, lanes),
                         tree<Terms / 2>(x + Terms / 2 * stride, stride, lanes));
    }
  }

  // Combines up to kBlock elements into one vector.
  static TENPLUG_INLINE V partial_of(const T* x, int64_t count) {
    V partial = splat<T>(Op::kIdentity);
    for (; count >= kTree; count -= kTree, x += kTree) {
      unroll<kTree / kLineElements<T>>([&](int i) TENPLUG_INLINE_LAMBDA {
        prefetch(x + i * kLineElements<T>, kStreamingDistance);
      });
      partial = Op::combine(partial, tree<kTreeTerms>(x, kLanes<T>, kAllLanes));
    }
    for_vectors<T>(count, [&](int64_t j, auto lanes) TENPLUG_INLINE_LAMBDA {
      partial = Op::combine(partial, lanes.pad(lanes.load(x + j), Op::kIdentity));
    });
    return partial;
  }

  static TENPLUG_INLINE void join(Total* totals, V partial, auto lanes) {
    if constexpr (std::is_same_v<Total, T>) {
      lanes.store(totals, Op::combine(lanes.load(totals), partial));
    } else {
      lanes.add_to(totals, partial);
    }
  }

  static void add_runs(Total* totals, const T* x, int64_t stride, int64_t rows, int64_t columns) {
    int64_t i = 0;
    // Folding the lanes is much of the work of a short row, and several rows can share it.
    for (; columns <= kBlock && i + kLanes<T> <= rows; i += kLanes<T>) {
      V partials[kLanes<T>];
#pragma GCC unroll 1
      for (int k = 0; k < kLanes<T>; ++k) partials[k] = partial_of(x + (i + k) * stride, columns);
      join(totals + i, fold_each<T>(partials, kCombine), kAllLanes);
    }
    for (; i < rows; ++i) {
      Total total = totals[i];
      for (int64_t j = 0; j < columns; j += kBlock) {
        const V partial = partial_of(x + i * stride + j, std::min(kBlock, columns - j));
        total = Op::combine(total, Total{fold(partial, kCombine)});
      }
      totals[i] = total;
    }
  }

  template <int Rows>
  static void add_strip(Total* totals, const T* x, int64_t stride, int64_t columns) {
    for_vectors<T>(columns, [&](int64_t j, auto lanes) TENPLUG_INLINE_LAMBDA {
      join(totals + j, tree<Rows>(x + j, stride, lanes), lanes);
    });
  }

  static void add_rows(Total* totals, const T* x, int64_t stride, int64_t rows, int64_t columns) {
    int64_t i = 0;
    for (; i + kTreeTerms <= rows; i += kTreeTerms) {
      add_strip<kTreeTerms>(totals, x + i * stride, stride, columns);
    }
    for (; i < rows; ++i) add_strip<1>(totals, x + i * stride, stride, columns);
  }
};

template <class T, class Op>
Reducer reducer_of(DType total_dtype) {
  using Total = typename Op::Total;
  // A product of a few float32 could overflow where the whole does not.
  constexpr bool kVectors = std::is_floating_point_v<T> && !std::is_same_v<Op, Prod<T>>;
  using Typed = std::conditional_t<kVectors, FloatLoops<T, Op>, Loops<T, Op>>;
  return {
      .total = total_dtype,
      .reset =
          [](void* totals, int64_t count) {
            std::fill_n(static_cast<Total*>(totals), count, Op::kIdentity);
          },
      .add_runs =
          [](void* totals, const void* x, int64_t stride, int64_t rows, int64_t columns) {
            Typed::add_runs(static_cast<Total*>(totals), static_cast<const T*>(x), stride, rows,
                            columns);
          },
      .add_rows =
          [](void* totals, const void* x, int64_t stride, int64_t rows, int64_t columns) {
            Typed::add_rows(static_cast<Total*>(totals), static_cast<const T*>(x), stride, rows,
                            columns);
          },
      .merge =
          [](void* totals, const void* others, int64_t count) {
            Loops<Total, Op>::add_rows(static_cast<Total*>(totals),
                                       static_cast<const Total*>(others), 0, 1, count);
          },
      .shortest_run = Typed::kShortestRun,
  };
}

}  // namespace

Reducer find_reducer(std::string_view op, DType dtype) {
  const DType wide = is_float(dtype) ? DType::kFloat64 : DType::kUInt64;
  return with_arithmetic(dtype, [&]<class T>(T) {
    if (op == "sum") return reducer_of<T, Sum<T>>(wide);
    if (op == "prod") return reducer_of<T, Prod<T>>(wide);
    if (op == "max") return reducer_of<T, Extreme<T, true>>(dtype);
    return reducer_of<T, Extreme<T, false>>(dtype);
  });
}

}  // namespace tenplug::cpu
