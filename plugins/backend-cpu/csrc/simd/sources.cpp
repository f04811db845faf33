#include "simd/sources.h"

#include <numeric>

#include "runtime/pool.h"
#include "simd/loops.h"

namespace tenplug::cpu {
namespace {

// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
constexpr uint64_t kMultipliers[] = {0xD2511F53, 0xCD9E8D57};
constexpr uint32_t kKeySteps[] = {0x9E3779B9, 0xBB67AE85};
constexpr int kRounds = 10;

// Counters that go through the rounds side by side, in loops that the compiler vectorises.
constexpr int kCounters = 64;
constexpr int kWords = 4 * kCounters;

void philox(uint64_t seed, uint64_t high, uint64_t first, uint32_t (&words)[kWords]) {
  uint32_t c0[kCounters], c1[kCounters], c2[kCounters], c3[kCounters];
  for (int i = 0; i < kCounters; ++i) {
    c0[i] = first + i, c1[i] = (first + i) >> 32, c2[i] = high, c3[i] = high >> 32;
  }
  uint32_t k0 = seed, k1 = seed >> 32;
  for (int round = 0; round < kRounds; ++round, k0 += kKeySteps[0], k1 += kKeySteps[1]) {
    for (int i = 0; i < kCounters; ++i) {
      const uint64_t p0 = c0[i] * kMultipliers[0], p1 = c2[i] * kMultipliers[1];
      c0[i] = static_cast<uint32_t>(p1 >> 32) ^ c1[i] ^ k0;
      c2[i] = static_cast<uint32_t>(p0 >> 32) ^ c3[i] ^ k1;
      c1[i] = p1;
      c3[i] = p0;
    }
  }
  for (int i = 0; i < kCounters; ++i) {
    words[4 * i] = c0[i], words[4 * i + 1] = c1[i], words[4 * i + 2] = c2[i],
              words[4 * i + 3] = c3[i];
  }
}

template <class T, class Convert>
Kernel random_kernel(int64_t count, Convert convert) {
  const int64_t work = count * 2 * kPolynomialCost;
  return {work, [=](Operands args) {
            const uint64_t seed = *args.at<uint64_t>(0), counter = *args.at<uint64_t>(1);
            parallel_for(ceil_div(count, kWords), work, [&](int64_t begin, int64_t end) {
              for (int64_t i = begin; i < end; ++i) {
                uint32_t words[kWords];
                philox(seed, counter, i * kCounters, words);
                std::transform(words, words + std::min<int64_t>(kWords, count - i * kWords),
                               args.at<T>(2) + i * kWords, convert);
              }
            });
          }};
}

}  // namespace

Kernel iota(int64_t count) {
  return {count, [=](Operands args) {
            parallel_for(count, count, [out = args.at<int64_t>(0)](int64_t begin, int64_t end) {
              std::iota(out + begin, out + end, begin);
            });
          }};
}

Kernel random_bits(int64_t count) {
  return random_kernel<uint32_t>(count, [](uint32_t word) { return word; });
}

Kernel random_uniform(int64_t count) {
  return random_kernel<float>(
      count, [](uint32_t word) { return static_cast<int32_t>(word >> 8) * 0x1p-24f; });
}

}  // namespace tenplug::cpu
