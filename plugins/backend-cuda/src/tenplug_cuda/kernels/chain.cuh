// A formula that is made of others: how a chain of elementwise ops becomes one `Map`.
//
// Values are numbered: first the map's inputs, then the result of each term. So `exp(x) * 2 + y` is
//
//   Chain<Term<Exp, float32, 0>, Constant<float32, 0x40000000>, Term<Multiply, float32, 2, 3>,
//         Term<Add, float32, 4, 1>>
#pragma once

#include "types.cuh"

namespace tenplug {

template <int K, class First, class... Rest>
__forceinline__ auto pick(First first, Rest... rest) {
  if constexpr (K == 0) {
    return first;
  } else {
    return pick<K - 1>(rest...);
  }
}

// Its result is rounded to its dtype, as it would be on its way through memory.
template <class Formula, class Out, int... K>
struct Term {
  template <class... T>
  static __forceinline__ auto of(T... values) {
    return widen(cast<Out>(Formula::of(pick<K>(values...)...)));
  }
};

template <class T, uint64 Bits>
struct Constant {
  template <class... Any>
  static __forceinline__ T of(Any...) {
    return from_bits<T>(Bits);
  }
};

template <class First, class... Rest>
struct Chain {
  template <class... T>
  static __forceinline__ auto of(T... values) {
    if constexpr (sizeof...(Rest) == 0) {
      return First::of(values...);
    } else {
      return Chain<Rest...>::of(values..., First::of(values...));
    }
  }
};

}  // namespace tenplug
