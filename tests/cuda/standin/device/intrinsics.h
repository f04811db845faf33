// Barriers, warp functions, atomics and bit operations, for just the types that CUDA has them for.
#pragma once

#define STANDIN_HERE const char *file = __builtin_FILE(), int line = __builtin_LINE()
inline void __syncthreads(STANDIN_HERE) {
  standin::barrier(standin::Barrier::kPlain, false, file, line);
}
inline int __syncthreads_count(int predicate, STANDIN_HERE) {
  return standin::barrier(standin::Barrier::kCount, predicate, file, line);
}
inline int __syncthreads_and(int predicate, STANDIN_HERE) {
  return standin::barrier(standin::Barrier::kAll, predicate, file, line);
}
inline int __syncthreads_or(int predicate, STANDIN_HERE) {
  return standin::barrier(standin::Barrier::kAny, predicate, file, line);
}

inline void __syncwarp(unsigned mask = ~0u) {
  standin::collective(standin::Collective::kSync, mask, 0);
}
inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return standin::collective(standin::Collective::kBallot, mask, predicate);
}
inline int __all_sync(unsigned mask, int predicate) {
  return standin::collective(standin::Collective::kAll, mask, predicate);
}
inline int __any_sync(unsigned mask, int predicate) {
  return standin::collective(standin::Collective::kAny, mask, predicate);
}
inline unsigned __activemask() { return standin::active_mask(); }

namespace standin {
template <class T>
  requires OneOf<T, int, unsigned, long, unsigned long, long long, unsigned long long, float,
                 double>
inline T shuffle(Collective kind, unsigned mask, T value, int lane, int width) {
  if constexpr (sizeof(T) == 4) {
    const unsigned bits = collective(kind, mask, __builtin_bit_cast(unsigned, value), lane, width);
    return __builtin_bit_cast(T, bits);
  } else {
    const auto bits = __builtin_bit_cast(unsigned long long, value);
    return __builtin_bit_cast(T, collective(kind, mask, bits, lane, width));
  }
}
}  // namespace standin

// The plus promotes small integers, as overload resolution does in CUDA.
#define STANDIN_SHUFFLE(name, kind)                                                \
  template <class T>                                                               \
  inline auto name(unsigned mask, T value, int lane, int width = 32) {             \
    return standin::shuffle(standin::Collective::kind, mask, +value, lane, width); \
  }
STANDIN_SHUFFLE(__shfl_sync, kShuffle)
STANDIN_SHUFFLE(__shfl_up_sync, kUp)
STANDIN_SHUFFLE(__shfl_down_sync, kDown)
STANDIN_SHUFFLE(__shfl_xor_sync, kXor)

// One thread runs at a time, and gives way only at a barrier or a warp function.
#define STANDIN_ATOMIC(name, result, ...)                       \
  template <standin::OneOf<int, unsigned, __VA_ARGS__> T>       \
  inline T name(T* address, standin::Value<T> value) {          \
    const T old = *address;                                     \
    *address = result;                                          \
    return old;                                                 \
  }                                                             \
  template <class T>                                            \
  inline T name##_system(T* address, standin::Value<T> value) { \
    return name(address, value);                                \
  }
namespace standin {
// In global memory, PTX's atom.add.f32 takes and gives subnormals as zero.
template <class T>
inline T flushed(T x) {
  return x;
}
inline float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? x * 0 : x; }
template <class T>
inline T atomic_sum(T a, T b) {
  return flushed(flushed(a) + flushed(b));
}
}  // namespace standin
STANDIN_ATOMIC(atomicAdd, standin::atomic_sum(old, value), unsigned long long, float, double)
STANDIN_ATOMIC(atomicSub, old - value, int)
STANDIN_ATOMIC(atomicExch, value, unsigned long long, float)
STANDIN_ATOMIC(atomicMin, value < old ? value : old, unsigned long long, long long)
STANDIN_ATOMIC(atomicMax, value > old ? value : old, unsigned long long, long long)
STANDIN_ATOMIC(atomicAnd, (old & value), unsigned long long, long long)
STANDIN_ATOMIC(atomicOr, old | value, unsigned long long, long long)
STANDIN_ATOMIC(atomicXor, old ^ value, unsigned long long, long long)
template <standin::OneOf<int, unsigned, unsigned long long, unsigned short> T>
inline T atomicCAS(T* address, standin::Value<T> expected, standin::Value<T> value) {
  const T old = *address;
  *address = old == expected ? value : old;
  return old;
}
template <class T>
inline T atomicCAS_system(T* address, standin::Value<T> expected, standin::Value<T> value) {
  return atomicCAS(address, expected, value);
}
inline unsigned atomicInc(unsigned* address, unsigned limit) {
  return atomicExch(address, *address >= limit ? 0 : *address + 1);
}

inline void __threadfence_block() {}
inline void __threadfence() {}
inline void __threadfence_system() {}
[[noreturn]] inline void __trap() { standin::trap("__trap()", false); }
template <class T>
inline T __ldg(const T* address) {
  return *address;
}

inline void __stwb(uint2* address, uint2 value) { *address = value; }
inline void __stwb(uint4* address, uint4 value) { *address = value; }

inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long)a * b >> 32; }
inline int __mulhi(int a, int b) { return (long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
inline long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }

inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

// Inline PTX is translated to these. Like the constraints "f", "d" and "h", they convert nothing.
namespace standin {
template <OneOf<unsigned short, short> Half>
inline void cvt_f32_f16(float& out, Half in) {
  out = widen_half(in);
}
template <OneOf<unsigned short, short> Half, OneOf<float> Single>
inline void cvt_rn_f16_f32(Half& out, Single in) {
  out = narrow(in, 10);
}
template <OneOf<unsigned short, short> Half, OneOf<double> Double>
inline void cvt_rn_f16_f64(Half& out, Double in) {
  out = narrow(in, 10);
}
template <OneOf<unsigned short, short> Half, OneOf<float> Single>
inline void cvt_rn_bf16_f32(Half& out, Single in) {
  out = narrow(in, 7);
}
}  // namespace standin
