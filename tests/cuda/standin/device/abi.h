// What passes between a compiled kernel and the driver. Kernels include no standard header.
#pragma once

struct uint3 {
  unsigned x, y, z;
};

#pragma GCC visibility push(default)
namespace standin {

struct Parameter {
  unsigned long size, alignment;
};

// A module exports one of these under the lowered name of each name expression.
struct Kernel {
  const char* name;
  void (*run)(void* const* arguments);
  const Parameter* parameters;
  unsigned parameter_count;
};

enum class Barrier { kPlain, kCount, kAll, kAny };
enum class Collective { kSync, kBallot, kAll, kAny, kShuffle, kUp, kDown, kXor };

int barrier(Barrier kind, bool predicate, const char* file, int line);
unsigned long long collective(Collective kind, unsigned mask, unsigned long long value,
                              int lane = 0, int width = 32);
unsigned active_mask();
[[noreturn]] void trap(const char* why, bool is_assertion);

// Rounds to nearest even, into a 16-bit format that has so many bits of fraction.
unsigned short narrow(double value, int fraction_bits);
float widen_half(unsigned short bits);

// The shared memory of the block that is running.
extern char* shared_memory;
// While this is set, a kernel only writes its launch bound there and returns.
extern unsigned* launch_bound;

}  // namespace standin
#pragma GCC visibility pop
