#include "simd/accumulator.h"

#include <algorithm>
#include <functional>

#include "simd/prefetch.h"

namespace tenplug::cpu {
namespace {

// The more there are, the rarer the jump to the next move. The rest are for the ops to work in. But
// a move asks for all its cache lines at once, and on Zen 4 a burst of 24 takes twice as long as
// four bursts of six.
constexpr int kMostBytes = 384;
constexpr int kVectors = std::min(kVectorRegisters * 3 / 4, kMostBytes / kVectorBytes);

// The moves fill the processor's window, so it has fewer loads in flight than in a plain loop.
template <class T>
void prefetch_ahead(const T* from) {
  unroll<kVectors * kLanes<T> / kLineElements<T>>(
      [&](int i) { prefetch(from + i * kLineElements<T>, kStreamingDistance); });
}

template <class T>
void run_moves(const Move* move, char* const* bases, int64_t first, Vector<T> (&x)[kVectors]) {
  using V = Vector<T>;
  const auto each = [&](auto body) {
    T* const array = reinterpret_cast<T*>(move->operand.among(bases)) + first;
    unroll<kVectors>([&](int i) { body(x[i], array + i * kLanes<T>); });
    if (move->prefetches) prefetch_ahead(array);
  };
  const auto unary = [&](auto op) { unroll<kVectors>([&](int i) { x[i] = op(x[i]); }); };
  const auto left = [&](auto op) {
    if (!move->number) return each([&](V& v, T* at) { v = op(v, kAllLanes.load(at)); });
    const V number = kAllLanes.load(reinterpret_cast<T*>(move->operand.among(bases)));
    unary([&](V v) { return op(v, number); });
  };
  const auto right = [&](auto op) { left([&](V v, V operand) { return op(operand, v); }); };
  const auto larger = [](V a, V b) { return maximum(a, b); };
  const auto smaller = [](V a, V b) { return minimum(a, b); };

  // Jumping costs as much as an op, so the commonest moves lie in line, in their usual order.
  // clang-format off
  while (move->code != Move::kEnd) {
    if (move->code == Move::kLoad) left([](V, V operand) { return operand; }), ++move;
    if (move->code == Move::kMultiply) left(std::multiplies()), ++move;
    if (move->code == Move::kAdd) left(std::plus()), ++move;
    if (move->code == Move::kSubtract) left(std::minus()), ++move;
    if (move->code > Move::kMultiply) {
      switch (move->code) {
        case Move::kNegative: unary(std::negate()); break;
        case Move::kAbs: unary([](V v) { return magnitude(v); }); break;
        case Move::kRelu: unary([](V v) { return at_least(v, 0); }); break;
        case Move::kSqrt: unary([](V v) { return square_root(v); }); break;
        case Move::kSubtractFrom: right(std::minus()); break;
        case Move::kDivide: left(std::divides()); break;
        case Move::kDivideInto: right(std::divides()); break;
        case Move::kMaximum: left(larger); break;
        case Move::kMaximumSwapped: right(larger); break;
        case Move::kMinimum: left(smaller); break;
        case Move::kMinimumSwapped: right(smaller); break;
        default: continue;
      }
      ++move;
    }
    if (move->code == Move::kStore) each([](V v, T* at) { kAllLanes.store(at, v); }), ++move;
  }
  // clang-format on
}

}  // namespace

std::optional<Move::Code> Move::code_of(std::string_view op) {
  static constexpr std::pair<std::string_view, Code> kCodes[] = {
      {"negative", kNegative}, {"abs", kAbs},       {"relu", kRelu},
      {"sqrt", kSqrt},         {"add", kAdd},       {"subtract", kSubtract},
      {"multiply", kMultiply}, {"divide", kDivide}, {"maximum", kMaximum},
      {"minimum", kMinimum}};
  for (const auto& [name, code] : kCodes) {
    if (name == op) return code;
  }
  return std::nullopt;
}

__attribute__((flatten)) int64_t accumulate(DType dtype, const Move* moves, char* const* bases,
                                            int64_t count) {
  return with_float(dtype, [&]<class T>(T) {
    constexpr int64_t kWidth = kVectors * kLanes<T>;
    static_assert(kWholeAccumulators % kWidth == 0);
    Vector<T> accumulator[kVectors] = {};
    int64_t done = 0;
    for (; done + kWidth <= count; done += kWidth) run_moves<T>(moves, bases, done, accumulator);
    return done;
  });
}

}  // namespace tenplug::cpu
