// Tensors that are made from nothing: counting, and random bits.
#pragma once

#include "lanes.cuh"
#include "launch.cuh"

namespace tenplug {

struct Iota {
  int64 count;
  int64* out;

  void operator()(Grid grid) const {
    grid.for_threads(count, [&](int64 i) { out[i] = i; });
  }
};

// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
inline Lanes<uint32, 4> philox(uint64 key, uint64 high, uint64 low) {
  uint32 k0 = key, k1 = key >> 32;
  Lanes<uint32, 4> c = {{uint32(low), uint32(low >> 32), uint32(high), uint32(high >> 32)}};
#pragma unroll
  for (int round = 0; round < 10; ++round, k0 += 0x9E3779B9, k1 += 0xBB67AE85) {
    const uint64 p0 = uint64{c[0]} * 0xD2511F53u, p1 = uint64{c[2]} * 0xCD9E8D57u;
    c = {{uint32(p1 >> 32) ^ c[1] ^ k0, uint32(p1), uint32(p0 >> 32) ^ c[3] ^ k1, uint32(p0)}};
  }
  return c;
}

// The words themselves for uint32, and uniforms for float32.
template <class T>
struct Random {
  int64 count;
  const uint64* seed;
  const uint64* counter;
  T* out;

  void operator()(Grid grid) const {
    grid.for_threads((count + 3) / 4, [&](int64 block) {
      const auto words = philox(*seed, *counter, block);
      store<4>(out + 4 * block, 1, least<int64>(4, count - 4 * block), [&](int lane) {
        if constexpr (Float<T>) {
          return (words[lane] >> 8) * (1.0f / (1 << 24));
        } else {
          return words[lane];
        }
      });
    });
  }
};

}  // namespace tenplug
