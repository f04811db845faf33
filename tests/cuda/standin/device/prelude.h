// What NVRTC declares before a program's first line. Every kernel parses this, so keep it light.
#pragma once

#include "abi.h"

#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_assume(condition) assert(condition)
#define assert(condition) ((condition) ? void() : standin::trap(#condition, true))
#define NULL 0

// Thread-local variables are laid out in a segment of their own, whose size the driver can read,
// and are found through this function, which puts that segment where the driver wants it.
#define __shared__ thread_local
extern "C" __attribute__((used)) void* __tls_get_addr(const unsigned long* module_and_offset) {
  return standin::shared_memory + module_and_offset[1];
}

typedef unsigned long size_t;
typedef long ptrdiff_t;
inline void* operator new(size_t, void* place) noexcept { return place; }

struct dim3 {
  unsigned x = 1, y = 1, z = 1;
};

#pragma GCC visibility push(default)
extern "C" {
extern const uint3 threadIdx, blockIdx;
extern const dim3 blockDim, gridDim;
int printf(const char*, ...);
void* memcpy(void*, const void*, size_t);
void* memset(void*, int, size_t);
}
#pragma GCC visibility pop
constexpr int warpSize = 32;

#define STANDIN_VECTORS(name, T)                                                \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
STANDIN_VECTORS(uchar, unsigned char)
STANDIN_VECTORS(ushort, unsigned short)
STANDIN_VECTORS(int, int)
STANDIN_VECTORS(uint, unsigned)
STANDIN_VECTORS(longlong, long long)
STANDIN_VECTORS(ulonglong, unsigned long long)
STANDIN_VECTORS(float, float)
STANDIN_VECTORS(double, double)

namespace standin {

template <class A, class B>
constexpr bool same = __is_same(A, B);
template <class T, class... Allowed>
concept OneOf = (same<T, Allowed> || ...);

// A parameter declared __grid_constant__ is translated to a reference.
template <class T>
struct Held {
  using Type = T;
};
template <class T>
struct Held<T&> : Held<T> {};
template <class T>
using Value = typename Held<T>::Type;

template <auto kernel, class Signature = decltype(kernel)>
struct Entry;
template <auto kernel, class... P, bool nothrow>
struct Entry<kernel, void (*)(P...) noexcept(nothrow)> {
  static_assert((__is_trivially_copyable(Value<P>) && ...), "parameters are passed as bytes");
  static_assert((0 + ... + sizeof(P)) <= 32764, "the parameters take more than 32764 bytes");
  static constexpr Parameter parameters[]{{sizeof(P), alignof(P)}..., {}};

  template <int... i>
  struct Call {
    __attribute__((no_sanitize("undefined"))) static void run(void* const* arguments) {
      kernel(*static_cast<Value<P>*>(arguments[i])...);
    }
  };

  static constexpr Kernel describe(const char* name) {
    return {name, Call<__integer_pack(int(sizeof...(P)))...>::run, parameters, sizeof...(P)};
  }
};

constexpr unsigned first_bound(unsigned threads = 1024, unsigned = 0, unsigned = 0) {
  return threads;
}

}  // namespace standin

#include "intrinsics.h"
#include "maths.h"
