// A stack to run on, and the switch from one to another.
#pragma once

#if !defined(__x86_64__) || defined(STANDIN_UCONTEXT)
#define STANDIN_UCONTEXT 1
#include <ucontext.h>
#endif

namespace standin {

class Fiber {
 public:
  // Makes the next switch to this fiber call `entry`, which must not return.
  void restart(void (*entry)());

  // Suspends the caller, which must be running as this fiber, and resumes `next`.
  void switch_to(Fiber& next);

 private:
  char* stack_ = nullptr;
#ifdef STANDIN_UCONTEXT
  ucontext_t state_;
#else
  void* state_ = nullptr;
#endif
};

}  // namespace standin
