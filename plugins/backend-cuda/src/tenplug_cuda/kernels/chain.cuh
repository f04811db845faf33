// A formula that is made of others: how a chain of elementwise ops becomes one `Map`.
//
// Values are numbered: first the map's inputs, then the result of each term. So `exp(x) * 2 + y` is
//
//   Chain<Term<Exp, float32, 0>, Constant<float32, 0x40000000>, Term<Multiply, float32, 2, 3>,
//         Term<Add, float32, 4, 1>>
#pragma once

#include "inputs.cuh"

namespace tenplug {

// The values are the bases of one struct. Finding them by recursion over a list of arguments would
// take the compiler a time that grows as the cube of their number.
template <int K, class T>
struct Numbered {
  T value;
};

template <class... Each>
struct Values : Each... {};

template <int K, class T>
__forceinline__ T& pick(Numbered<K, T>& values) {
  return values.value;
}

// Its result is rounded to its dtype, as it would be on its way through memory.
template <class Formula, class Out, int... K>
struct Term {
  using Result = Wide<Out>;

  static __forceinline__ Result of(auto& values) {
    return widen(cast<Out>(Formula::of(pick<K>(values)...)));
  }
};

template <class T, uint64 Bits>
struct Constant {
  using Result = T;

  static __forceinline__ Result of(auto&) { return from_bits<T>(Bits); }
};

template <class... Terms>
struct Chain {
  template <class... T>
  static __forceinline__ auto of(T... inputs) {
    return evaluate(Counting<sizeof...(T)>(), Counting<sizeof...(Terms)>(), inputs...);
  }

 private:
  template <int... I, int... K, class... T>
  static __forceinline__ auto evaluate(Indices<I...>, Indices<K...>, T... inputs) {
    constexpr int kInputs = sizeof...(T);
    Values<Numbered<I, T>..., Numbered<kInputs + K, typename Terms::Result>...> values;
    ((pick<I>(values) = inputs), ...);
    return ((pick<kInputs + K>(values) = Terms::of(values)), ...);
  }
};

}  // namespace tenplug
