// The extension module, compiled once and linked with each instruction set's kernels.
#include <pthread.h>

#include "python/bindings.h"
#include "runtime/pool.h"
#include "runtime/streams.h"
#include "tenplug/interpreter.h"

namespace tenplug::cpu {
namespace {

// Streams come first, because the work that they drain needs the allocator.
void before_fork() {
  hold_streams();
  allocator().mutex().lock();
}

void after_fork_in_parent() {
  allocator().mutex().unlock();
  resume_streams_in_parent();
}

void after_fork_in_child() {
  allocator().mutex().unlock();
  resume_streams_in_child();
  forget_workers();
}

void translate(std::exception_ptr error) {
  try {
    std::rethrow_exception(error);
  } catch (const PythonError&) {
  }
}

}  // namespace
}  // namespace tenplug::cpu

PYBIND11_MODULE(native, module) {
  using namespace tenplug::cpu;
  [[maybe_unused]] static const int once =
      pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  pybind11::register_local_exception_translator(translate);
  bind_hal(module);
  bind_kernels(module);
}
