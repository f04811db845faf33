// Memory that is lent to other libraries, or borrowed from them.
#include <list>
#include <memory>

#include "python/bindings.h"

namespace py = pybind11;

namespace tenplug::cuda {
namespace {

// Another library's memory. It would reuse that at once, so we hold on until our work is done.
struct Loan {
  Context& context;
  Block* block;
  py::object owner;

  Loan(Context& context, Block* block, py::object owner)
      : context(context), block(block), owner(std::move(owner)) {}
  Loan(const Loan&) = delete;
  ~Loan() { block->release(); }

  bool is_due() {
    bool due = false;
    context.clean_up([&] { due = block->notes.are_done(context); });
    return due;
  }
};

using Loans = std::list<std::unique_ptr<Loan>>;

// Those whose last handle is gone. Never destroyed, because by then there is no interpreter.
Loans& outstanding() {
  static auto& loans = *new Loans;
  return loans;
}

py::object adopt(py::handle queue, uintptr_t address, size_t bytes, py::object owner) {
  Block* block = Block::over(reinterpret_cast<void*>(address), bytes);
  auto loan = std::make_unique<Loan>(stream_from(queue).context, block, std::move(owner));
  const py::capsule lender(loan.get(), [](void* dropped) {
    outstanding().emplace_back(static_cast<Loan*>(dropped));
    return_loans();
  });
  loan.release()->block->retain();
  return steal(Buffer::adopt(block, 0, lender.ptr()));
}

// `consumer` is the driver's handle for a stream, or 0 if the consumer waits by its own means.
void lend(py::handle queue, py::handle buffer, uintptr_t consumer) {
  Stream& stream = stream_from(queue);
  Uses& uses = Buffer::from(buffer.ptr()).block->notes;
  const auto handle = reinterpret_cast<CUstream>(consumer);
  const Current current(stream.context);
  uses.gather(stream);
  if (handle && handle != stream.handle) {
    TENPLUG_CU(cuStreamWaitEvent, handle, Event(stream).handle(), CU_EVENT_WAIT_DEFAULT);
  }
  uses.lend(stream.device.find_stream(handle));
}

}  // namespace

void return_loans() {
  // Letting go of an owner runs Python code, which may come back here. So that is done last.
  Loans& loans = outstanding();
  Loans due;
  for (auto next = loans.begin(); next != loans.end();) {
    const auto loan = next++;
    if ((*loan)->is_due()) due.splice(due.end(), loans, loan);
  }
}

void bind_sharing(py::module_& module) {
  module.def("adopt", adopt).def("lend", lend);
  module.def("address", [](py::handle buffer) {
    return reinterpret_cast<uintptr_t>(Buffer::from(buffer.ptr()).data);
  });
}

}  // namespace tenplug::cuda
