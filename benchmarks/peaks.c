// Loops that do nothing but arithmetic, or nothing but move memory. peaks.py times them.

#include <stddef.h>
#include <string.h>

#if defined(__AVX512F__)
enum { LANES = 16, CHAINS = 24 };
#elif defined(__AVX__)
enum { LANES = 8, CHAINS = 12 };
#elif defined(__aarch64__)
enum { LANES = 4, CHAINS = 24 };
#else
enum { LANES = 4, CHAINS = 12 };
#endif

typedef float vector __attribute__((vector_size(4 * LANES)));

static volatile float unknown = 0.5f;
static _Thread_local volatile vector sink;

// Returns the operations done. Each chain is independent, so latency is hidden.
double multiply_add(size_t repeats) {
    vector sums[CHAINS], factor = (vector){0} + unknown;
    for (int i = 0; i < CHAINS; ++i) sums[i] = (vector){0} + unknown;
    for (size_t repeat = 0; repeat < repeats; ++repeat) {
#pragma GCC unroll 24
        for (int i = 0; i < CHAINS; ++i) sums[i] = sums[i] * factor + factor;
    }
    for (int i = 0; i < CHAINS; ++i) sink = sums[i];
    return 2.0 * LANES * CHAINS * repeats;
}

// Several streams at once keep more cache misses in flight than one.
static inline void read_streams(const vector* from, size_t count, size_t streams) {
    vector sums[8] = {{0}};
    for (size_t i = 0; i < count / 8; ++i) {
#pragma GCC unroll 8
        for (size_t j = 0; j < 8; ++j) {
            const size_t run = 8 / streams;
            sums[j] += from[j / run * (count / streams) + i * run + j % run];
        }
    }
    for (size_t j = 0; j < 8; ++j) sink = sums[j];
}

// Reads `read` bytes and writes `written`, which are no more, in one of three ways.
void move(const vector* from, size_t read, vector* to, size_t written, int way, size_t repeats) {
    const size_t copied = written / sizeof(vector), rest = read / sizeof(vector) - copied;
    for (size_t repeat = 0; repeat < repeats; ++repeat) {
        if (way == 0) {
            memcpy(to, from, written);
            read_streams(from + copied, rest, 1);
        } else if (way == 1) {
            for (size_t i = 0; i < copied; ++i) to[i] = from[i] + 1;
            read_streams(from + copied, rest, 4);
        } else {
            for (size_t i = 0; i < copied / 2; ++i) {
                to[i] = from[i] + 1;
                to[i + copied / 2] = from[i + copied / 2] + 1;
            }
            read_streams(from + copied, rest, 8);
        }
    }
}
