#include "faults.h"

#include <csetjmp>
#include <csignal>

#include "blocks.h"
#include "memory.h"

namespace standin {
namespace {

constexpr int kSignals[]{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
struct sigaction previous_actions[NSIG];

struct Running {
  Context* context = nullptr;
  pthread_t thread;
  sigjmp_buf escape;
  CUresult error;
  std::string why;
};

void on_signal(int signal, siginfo_t* details, void*) {
  if (!pthread_equal(pthread_self(), forever<Running>().thread)) {
    // Another thread's own crash: it will fault again, into the handler that was there before.
    sigaction(signal, &previous_actions[signal], nullptr);
    return;
  }
  if (signal == SIGFPE)
    fault(CUDA_ERROR_LAUNCH_FAILED, "an integer division has no defined result");
  if (signal == SIGILL || signal == SIGTRAP) fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "trapped");
  fault(CUDA_ERROR_ILLEGAL_ADDRESS, "touched " + whereabouts(details->si_addr));
}

// Takes the signals over for one piece of work, with a stack that survives a kernel's overflow.
class Handlers {
 public:
  Handlers() {
    static char spare_stack[1 << 17];
    const stack_t spare{.ss_sp = spare_stack, .ss_flags = 0, .ss_size = sizeof spare_stack};
    sigaltstack(&spare, &previous_stack_);
    struct sigaction action{};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    for (int signal : kSignals) sigaction(signal, &action, &previous_actions[signal]);
  }

  ~Handlers() {
    for (int signal : kSignals) sigaction(signal, &previous_actions[signal], nullptr);
    sigaltstack(&previous_stack_, nullptr);
  }

 private:
  stack_t previous_stack_;
};

}  // namespace

Context* working_context() { return forever<Running>().context; }

void fault(CUresult error, const std::string& why) {
  Running& running = forever<Running>();
  running.error = error;
  running.why = why + abandon_grid();
  siglongjmp(running.escape, 1);
}

void run_guarded(Context& context, const std::string& name, const std::function<void()>& work) {
  if (context.sticky != CUDA_SUCCESS) return;
  Running& running = forever<Running>();
  running.context = &context;
  running.thread = pthread_self();
  const Handlers handlers;
  if (sigsetjmp(running.escape, 0) == 0) {
    allow_access(context, true);
    work();
    check_margins();
  } else {
    context.sticky = running.error;
    complain(name + ": " + running.why);
  }
  for (const Context& each : contexts()) allow_access(each, false);
  running.context = nullptr;
}

}  // namespace standin
