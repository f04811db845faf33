#include "fiber.h"

#include "memory.h"

namespace standin {

// A thread on a device may have 512 KiB of local memory.
constexpr std::size_t kStackBytes = 512 << 10;

#ifdef STANDIN_UCONTEXT

void Fiber::restart(void (*entry)()) {
  if (!stack_) stack_ = map_fenced(kStackBytes);
  getcontext(&state_);
  state_.uc_stack.ss_sp = stack_;
  state_.uc_stack.ss_size = kStackBytes;
  makecontext(&state_, entry, 0);
}

void Fiber::switch_to(Fiber& next) { swapcontext(&state_, &next.state_); }

#else

// Unlike swapcontext this makes no system call. It keeps the six registers that a callee must.
extern "C" void standin_switch(void** save, void* resume);
asm(R"(
  .pushsection .text
  .type standin_switch, @function
standin_switch:
  .irp register, rbp, rbx, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  pop %\register
  .endr
  ret
  .popsection
)");

void Fiber::restart(void (*entry)()) {
  if (!stack_) {
    // Staggered, or the tops of all stacks would compete for the same few cache lines.
    static unsigned made = 0;
    stack_ = map_fenced(kStackBytes) - made++ % 64 * 448;
  }
  // From the top: a null return address for `entry`, `entry` itself, and the registers.
  auto* top = reinterpret_cast<void**>(stack_ + kStackBytes);
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void*>(entry);
  state_ = top - 8;
}

void Fiber::switch_to(Fiber& next) { standin_switch(&state_, next.state_); }

#endif

}  // namespace standin
