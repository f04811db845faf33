// Starting the backend's own threads.
#pragma once

#include <pthread.h>
#include <signal.h>

#include <thread>
#include <utility>

namespace tenplug::cpu {

// Runs `body` on a detached thread that takes no asynchronous signal, since Ctrl-C must interrupt
// the interpreter's thread. Throws std::system_error if the system has no thread to give.
template <class Body>
void start_thread(const char* name, Body body) {
  struct BlockedSignals {
    sigset_t before;

    BlockedSignals() {
      sigset_t blocked;
      sigfillset(&blocked);
      for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&blocked, fault);
      pthread_sigmask(SIG_SETMASK, &blocked, &before);
    }
    ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
  } inherited;

  std::thread thread(std::move(body));
#ifdef __linux__
  pthread_setname_np(thread.native_handle(), name);
#endif
  thread.detach();
}

}  // namespace tenplug::cpu
