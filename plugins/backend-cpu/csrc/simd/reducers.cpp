#include "simd/reducers.h"

#include "simd/vector.h"

namespace tenplug::cpu {
namespace {

// Unsigned for integers, whose totals wrap.
template <class T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;

// An operation names the type of its totals, and the `Partial` type in which a few elements are
// combined first. For float32 sums that halves the cost, and eight terms lose next to nothing.
template <class T>
struct Sum {
  using Total = Wide<T>;
  using Partial = std::conditional_t<std::is_floating_point_v<T>, T, Total>;
  static constexpr Total kIdentity = 0;
  static auto combine(auto a, auto b) { return a + b; }
};

template <class T>
struct Prod {
  using Total = Wide<T>;
  using Partial = Total;
  static constexpr Total kIdentity = 1;
  static auto combine(auto a, auto b) { return a * b; }
};

template <class T, bool Largest>
struct Extreme {
  using Total = T;
  using Partial = T;
  using Limits = std::numeric_limits<T>;
  static constexpr T kIdentity = Limits::has_infinity ? (Largest ? -kInfinity<T> : kInfinity<T>)
                                                      : (Largest ? Limits::min() : Limits::max());
  static auto combine(auto a, auto b) { return Largest ? maximum(a, b) : minimum(a, b); }
};

template <class T, class Op>
struct Loops {
  using Total = typename Op::Total;
  using Partial = typename Op::Partial;
  static constexpr int kTerms = std::is_floating_point_v<T> ? 8 : 1;
  static constexpr int kWidth = kLanes<Partial>;

  static void reset(char* totals, int64_t count) {
    std::fill_n(reinterpret_cast<Total*>(totals), count, Op::kIdentity);
  }

  static void merge(char* totals, const char* others, int64_t count) {
    Total* to = reinterpret_cast<Total*>(totals);
    for (int64_t j = 0; j < count; ++j)
      to[j] = Op::combine(to[j], reinterpret_cast<const Total*>(others)[j]);
  }

  template <int Terms>
  static TENPLUG_INLINE Partial tree(const T* x, int64_t stride) {
    if constexpr (Terms == 1) {
      return static_cast<Partial>(*x);
    } else {
      return Op::combine(tree<Terms / 2>(x, stride),
                         tree<Terms / 2>(x + Terms / 2 * stride, stride));
    }
  }

  static TENPLUG_INLINE void add_matrix(Total* __restrict totals, const T* __restrict x,
                                        int64_t stride, int64_t rows, int64_t columns) {
    int64_t i = 0;
    for (; i + kTerms <= rows; i += kTerms) {
      for (int64_t j = 0; j < columns; ++j) {
        totals[j] =
            Op::combine(totals[j], static_cast<Total>(tree<kTerms>(x + i * stride + j, stride)));
      }
    }
    for (; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j)
        totals[j] = Op::combine(totals[j], static_cast<Total>(x[i * stride + j]));
    }
  }

  static __attribute__((noinline)) void add_rows(char* totals, const char* x, int64_t stride,
                                                 int64_t rows, int64_t columns) {
    add_matrix(reinterpret_cast<Total*>(totals), reinterpret_cast<const T*>(x), stride, rows,
               columns);
  }

  // A run is a matrix one vector wide, and a tail.
  static void add_run(char* total, const char* elements, int64_t count) {
    const T* x = reinterpret_cast<const T*>(elements);
    Total result = *reinterpret_cast<Total*>(total);
    const int64_t rows = count / kWidth;
    if (rows > 0) {
      Total lanes[kWidth];
      std::fill_n(lanes, kWidth, Op::kIdentity);
      add_rows(reinterpret_cast<char*>(lanes), elements, kWidth, rows, kWidth);
      for (int half = kWidth / 2; half > 0; half /= 2) {
        for (int j = 0; j < half; ++j) lanes[j] = Op::combine(lanes[j], lanes[j + half]);
      }
      result = Op::combine(result, lanes[0]);
    }
    for (int64_t i = rows * kWidth; i < count; ++i)
      result = Op::combine(result, static_cast<Total>(x[i]));
    *reinterpret_cast<Total*>(total) = result;
  }

  static Reducer reducer(DType total) { return {total, reset, add_run, add_rows, merge}; }
};

}  // namespace

Reducer find_reducer(std::string_view op, DType dtype) {
  const DType wide = is_float(dtype) ? DType::kFloat64 : DType::kUInt64;
  return with_arithmetic(dtype, [&]<class T>(T) {
    if (op == "sum") return Loops<T, Sum<T>>::reducer(wide);
    if (op == "prod") return Loops<T, Prod<T>>::reducer(wide);
    if (op == "max") return Loops<T, Extreme<T, true>>::reducer(dtype);
    return Loops<T, Extreme<T, false>>::reducer(dtype);
  });
}

}  // namespace tenplug::cpu
