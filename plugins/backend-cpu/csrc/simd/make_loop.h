// Turning a function of one element, or of one vector, into a `Loop`.
#pragma once

#include "simd/loops.h"
#include "simd/prefetch.h"

// An output overlaps an input only by being the same array, which no iteration can observe.
#if defined(__clang__)
#define TENPLUG_INDEPENDENT_ITERATIONS _Pragma("clang loop vectorize(assume_safety)")
#else
#define TENPLUG_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif

namespace tenplug::cpu {

template <class Function, class Out, class... In, size_t... I>
void apply_to_elements(char* const* operands, int64_t count, std::index_sequence<I...>) {
  Out* out = reinterpret_cast<Out*>(operands[sizeof...(In)]);
  [&](const In*... in) {
    const int64_t end = count;  // A local, which no store through `out` can be taken to change.
    Out* const to = out;
    TENPLUG_INDEPENDENT_ITERATIONS
    for (int64_t i = 0; i < end; ++i) to[i] = static_cast<Out>(Function()(in[i]...));
  }(reinterpret_cast<const In*>(operands[I])...);
}

// Leaves vectorising to the compiler, which suits integers and operands of different widths.
template <class Out, class... In, class Function>
Loop element_loop(Function, int cost = 1) {
  return {[](char* const* operands, int64_t count, const void*) {
            apply_to_elements<Function, Out, In...>(operands, count,
                                                    std::index_sequence_for<In...>());
          },
          cost};
}

template <class Function, class T, size_t... I>
void apply_to_vectors(char* const* operands, int64_t count, std::index_sequence<I...>) {
  const T* const in[] = {reinterpret_cast<const T*>(operands[I])...};
  T* const out = reinterpret_cast<T*>(operands[sizeof...(I)]);
  const bool streaming = count >= kStreamingElements;
  for_vectors<T>(count, [&](int64_t i, auto lanes) TENPLUG_INLINE_LAMBDA {
    if (streaming && std::is_same_v<decltype(lanes), AllLanes>) {
      (prefetch(in[I] + i, kStreamingDistance), ...);
      prefetch(out + i, kStreamingDistance);
    }
    lanes.store(out + i, Function()(lanes.load(in[I] + i)...));
  });
}

template <class T, int Inputs, class Function>
Loop vector_loop(Function, int cost = 1) {
  return {[](char* const* operands, int64_t count, const void*) __attribute__((flatten)) {
            apply_to_vectors<Function, T>(operands, count, std::make_index_sequence<Inputs>());
          },
          cost};
}

}  // namespace tenplug::cpu
