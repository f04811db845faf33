// Buffers, launches, streams and the allocator as Python sees them. The default stream is None.
#include <cstring>

#include "python/bindings.h"
#include "runtime/pool.h"
#include "runtime/streams.h"
#include "tenplug/launch.h"
#include "tenplug/schedule.h"

namespace py = pybind11;

namespace tenplug::cpu {
namespace {

using Buffer = tenplug::Buffer<Block>;

// About 20 us. Winning the GIL back from a busy thread can take milliseconds, which would swamp
// anything shorter.
constexpr int64_t kWorkWorthTheGil = 1 << 17;

// What even the smallest kernel costs.
constexpr int64_t kWorkPerStep = 1 << 8;

// How far the host may run ahead of a stream, whose queue keeps every operand alive.
constexpr uint64_t kLongestBacklog = 1024;

constexpr std::chrono::milliseconds kSignalInterval{20};

// Waits for queued work without the GIL, and gives up if a signal handler raises.
template <class Ready>
void await(const Ready& ready) {
  bool done = ready();
  while (!done) {
    without_gil([&] { done = await_progress(ready, kSignalInterval); });
    if (PyErr_CheckSignals() < 0) throw PythonError();
  }
}

void synchronize_event(const Event& event) {
  await([&] { return event.complete.load(); });
  rethrow_failure_before(event);
}

// Waits until the host may use `block`, and raises if the work that wrote it failed.
void claim(const Block& block, bool to_write) {
  await([&] { return !in_use(block, to_write); });
  if (block.notes.spoiled_by != 0) rethrow_failure_of(block);
}

Stream& stream_from(py::handle object) {
  if (!py::isinstance<Stream>(object)) throw std::invalid_argument("this is not a cpu stream.");
  return object.cast<Stream&>();
}

struct Submit {
  std::shared_ptr<const Kernel> kernel;

  void operator()(PyObject* stream, Arguments arguments) const {
    if (stream != Py_None) {
      Stream& queue = stream_from(stream);
      await([&] { return queue.backlog() < kLongestBacklog; });
      return queue.enqueue(kernel, arguments);
    }
    for (const auto& argument : arguments) {
      if (argument.block) claim(*argument.block, argument.slot == Slot::kWritten);
    }
    if (kernel->work < kWorkWorthTheGil) return run(*kernel, arguments);
    without_gil([&] { run(*kernel, arguments); });
  }
};

using Launch = tenplug::Launch<Block, Submit>;

// A whole graph is one more kernel, whose operands are the buffers. So it waits, queues and fails
// as any other does.
PyObject* new_replay(py::handle steps) {
  const auto schedule = std::make_shared<const Schedule<Block, Submit>>(steps.ptr());
  const auto run = [schedule](Operands buffers) {
    for (const auto& [submit, operands] : schedule->steps) {
      char* addresses[kMaxArguments];
      char** next = addresses;
      for (const auto& operand : operands) *next++ = operand.address(buffers.addresses);
      submit.kernel->run({addresses});
    }
  };
  int64_t work = 0;
  for (const auto& step : schedule->steps) work += step.submit.kernel->work + kWorkPerStep;
  return Launch::create_replay({std::make_shared<Kernel>(Kernel{work, run})}, schedule->signature);
}

PyObject* new_buffer(size_t bytes) {
  Block* block = allocator().allocate(bytes);
  block->notes.spoiled_by.store(0, std::memory_order_relaxed);
  return Buffer::adopt(block);
}

PyObject* allocate(PyObject*, PyObject* const* args, Py_ssize_t count) try {
  if (count != 2) throw std::invalid_argument("allocate takes a stream and a size.");
  const Py_ssize_t bytes = PyLong_CheckExact(args[1])
                               ? PyLong_AsSsize_t(args[1])
                               : PyNumber_AsSsize_t(args[1], PyExc_OverflowError);
  if (bytes < 0) {
    if (!PyErr_Occurred()) throw std::invalid_argument("allocate: the size is negative.");
    if (!PyErr_ExceptionMatches(PyExc_OverflowError)) return nullptr;
    PyErr_Clear();
    return PyErr_Format(PyExc_MemoryError, "out of memory: cannot allocate %S bytes.", args[1]);
  }
  const bool queues_hold_memory = any_work_queued();
  try {
    return new_buffer(bytes);
  } catch (const OutOfMemory&) {
    if (!queues_hold_memory) throw;
  }
  await([] { return !any_work_queued(); });
  return new_buffer(bytes);
} catch (...) {
  return raise_in_python();
}

// The contiguous bytes of a Python object, held for the length of a scope.
struct HostBytes : Py_buffer {
  HostBytes(py::handle object, int flags) {
    if (PyObject_GetBuffer(object.ptr(), this, flags) < 0) throw PythonError();
  }
  HostBytes(py::handle object, int flags, const Buffer& counterpart) : HostBytes(object, flags) {
    if (static_cast<size_t>(len) <= counterpart.remaining()) return;
    throw std::invalid_argument("the host memory is larger than the buffer.");
  }
  HostBytes(const HostBytes&) = delete;
  ~HostBytes() { PyBuffer_Release(this); }
};

void copy_bytes(const void* from, void* to, int64_t count) {
  if (count == 0) return;
  if (count < kWorkWorthTheGil * 4) return void(std::memmove(to, from, count));
  without_gil([&] { std::memmove(to, from, count); });
}

void upload(py::handle stream, py::handle source, py::handle destination) {
  const Buffer& to = Buffer::from(destination.ptr());
  const HostBytes from(source, PyBUF_SIMPLE, to);
  if (stream.is_none() || stream_from(stream).backlog() == 0 || from.len == 0) {
    await([&] { return !in_use(*to.block, true); });
    return copy_bytes(from.buf, to.data, from.len);
  }
  // The caller may change the source at once, so the stream copies from a snapshot.
  const std::unique_ptr<Block, void (*)(Block*)> snapshot(allocator().allocate(from.len),
                                                          [](Block* block) { block->release(); });
  copy_bytes(from.buf, snapshot->data(), from.len);
  const auto copy = [count = from.len](Operands args) {
    std::memcpy(args.addresses[1], args.addresses[0], count);
  };
  Argument<Block> arguments[] = {{Slot::kRead, snapshot.get(), {snapshot->data()}},
                                 {Slot::kWritten, to.block, {to.data}}};
  Submit{std::make_shared<Kernel>(Kernel{from.len, copy})}(stream.ptr(), arguments);
}

void synchronize(py::handle stream) {
  if (!stream.is_none()) synchronize_event(*stream_from(stream).record());
}

void download(py::handle stream, py::handle source, py::handle destination) {
  const Buffer& from = Buffer::from(source.ptr());
  const HostBytes to(destination, PyBUF_WRITABLE, from);
  synchronize(stream);
  claim(*from.block, false);
  copy_bytes(from.data, to.buf, to.len);
}

py::memoryview host_view(py::handle stream, py::object buffer) {
  synchronize(stream);
  claim(*Buffer::from(buffer.ptr()).block, true);
  return py::memoryview(buffer);
}

std::shared_ptr<Event> record_event(py::handle stream) {
  if (!stream.is_none()) return stream_from(stream).record();
  const auto event = std::make_shared<Event>();
  event->time = Clock::now();
  event->complete = true;
  return event;
}

void wait_event(py::handle stream, std::shared_ptr<Event> event) {
  if (stream.is_none()) return await([&] { return event->complete.load(); });
  stream_from(stream).wait_for(std::move(event));
}

double elapsed_time(const Event& start, const Event& end) {
  if (!start.complete || !end.complete) {
    throw std::runtime_error("elapsed_time: both events must have completed.");
  }
  return std::chrono::duration<double, std::milli>(end.time - start.time).count();
}

py::tuple memory_stats() {
  const MemoryStats s = allocator().stats();
  const py::object limit = s.limit ? py::object(py::int_(*s.limit)) : py::none();
  return py::make_tuple(s.allocated, s.reserved, s.peak_allocated, s.peak_reserved, s.allocations,
                        s.cache_hits, limit);
}

py::object steal(PyObject* object) {
  if (!object) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(object);
}

// A Python object's memory, held for as long as a handle points into it.
class Loan {
 public:
  explicit Loan(py::handle memory)
      : bytes_(memory, PyBUF_WRITABLE), block_(Block::over(bytes_.buf, bytes_.len)) {}

  // Giving the memory back needs the GIL, which a stream's thread must never wait for. So the
  // last handle waits for the streams instead.
  ~Loan() {
    const auto idle = [&] { return !in_use(*block_, true); };
    while (!idle()) without_gil([&] { await_progress(idle, kSignalInterval); });
    block_->release();
  }

  Block* retained_block() const {
    block_->retain();
    return block_;
  }

 private:
  HostBytes bytes_;
  Block* block_;
};

py::object borrow(py::handle /*stream*/, py::handle memory) {
  auto loan = std::make_unique<Loan>(memory);
  const py::capsule lender(loan.get(), [](void* held) { delete static_cast<Loan*>(held); });
  return steal(Buffer::adopt(loan.release()->retained_block(), 0, lender.ptr()));
}

template <auto Function>
PyMethodDef fast_method(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(Function)), METH_FASTCALL,
          nullptr};
}

}  // namespace

void bind_hal(py::module_& module) {
  static PyMethodDef hot_path[] = {
      fast_method<allocate>("allocate"), fast_method<Buffer::view>("view"), {}};
  if (PyModule_AddFunctions(module.ptr(), hot_path) < 0) throw py::error_already_set();
  module.attr("Buffer") = steal(Buffer::define("tenplug_cpu.Buffer", /*host_memory=*/true));
  module.attr("Launch") = steal(Launch::define("tenplug_cpu.Launch"));

  py::class_<Kernel, std::shared_ptr<Kernel>>(module, "Kernel", py::module_local())
      .def_readonly("scratch", &Kernel::scratch)
      .def("launch", [](std::shared_ptr<Kernel> kernel, std::string signature) {
        return steal(Launch::create(Submit{std::move(kernel)}, std::move(signature)));
      });
  py::class_<Stream, std::shared_ptr<Stream>>(module, "Stream", py::module_local()).def(py::init());
  py::class_<Event, std::shared_ptr<Event>>(module, "Event", py::module_local())
      .def("query", [](const Event& event) { return event.complete.load(); })
      .def("synchronize", synchronize_event);

  module.def("replay", [](py::handle steps) { return steal(new_replay(steps)); });
  module.def("upload", upload).def("download", download).def("host_view", host_view);
  module.def("borrow", borrow).def("synchronize", synchronize).def("record_event", record_event);
  module.def("wait_event", wait_event).def("elapsed_time", elapsed_time);
  module.def("thread_count", thread_count).def("set_thread_count", set_thread_count);
  module.def("memory_stats", memory_stats).def("empty_cache", empty_cache);
  module.def("reset_peaks",
             [](bool allocated, bool reserved) { allocator().reset_peaks(allocated, reserved); });
  module.def("set_memory_limit", [](py::object bytes) {
    allocator().set_limit(bytes.is_none() ? std::nullopt : std::optional(bytes.cast<size_t>()));
  });
}

}  // namespace tenplug::cpu
