// Steps, and the launches that are made of them, as Python sees them.
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <memory>
#include <set>
#include <unordered_map>

#include "python/bindings.h"
#include "runtime/kernel.h"
#include "runtime/merging.h"
#include "runtime/replay.h"
#include "tenplug/launch.h"
#include "tenplug/schedule.h"

namespace py = pybind11;

namespace tenplug::cuda {
namespace {

using Arguments = tenplug::Arguments<Block>;

// `batch_of` and `load` of `_functions.py`, which outlive the module.
py::handle python_batch_of, python_load;

std::shared_ptr<Function> batch_of(const Function& one, size_t jobs) {
  return python_batch_of(&one, jobs).cast<std::shared_ptr<Function>>();
}

// Gathers kernels that have no code yet, so that they can be compiled side by side.
class Unloaded {
 public:
  void add(const Function* function) {
    if (function && !function->is_loaded()) functions_.insert(function);
  }

  void add(const Steps& steps) {
    for (const auto& step : steps) add(step->kernel());
  }

  // Compiling lets other threads run, so it comes before anything is noted.
  void load() const {
    try {
      if (!functions_.empty()) python_load(functions_);
    } catch (py::error_already_set& error) {  // A launch is not called through pybind11.
      error.restore();
      throw PythonError();
    }
  }

 private:
  std::set<const Function*> functions_;
};

// Runs `work`, which queues work on the buffers among `arguments`, and keeps their records.
template <class Work>
void queue_on(Stream& stream, Arguments arguments, const Work& work) {
  const Current current(stream.context);
  for (const auto& argument : arguments) {
    if (argument.block) argument.block->notes.prepare(stream);
  }
  // Noted first, because some of the work may be queued before an error. Nothing asks how far the
  // stream has come until `work` returns.
  const Ticket ticket = stream.issue();
  for (const auto& argument : arguments) {
    if (argument.block) argument.block->notes.note(stream, ticket);
  }
  work();
}

uint64_t word_of(const Argument<Block>& argument) {
  return argument.slot == Slot::kFloat ? std::bit_cast<uint32_t>(argument.single)
                                       : argument.integer;
}

std::array<uint64_t, kMaxArguments> words_of(Arguments arguments) {
  std::array<uint64_t, kMaxArguments> words;
  std::ranges::transform(arguments, words.begin(), word_of);
  return words;
}

struct Submit {
  Steps steps;
  std::string signature;

  void operator()(PyObject* queue, Arguments arguments) const {
    Stream& stream = stream_from(queue);
    Unloaded unloaded;
    unloaded.add(steps);
    unloaded.load();
    queue_on(stream, arguments, [&] { enqueue_steps(steps, stream, words_of(arguments).data()); });
  }
};

using Launch = tenplug::Launch<Block, Submit>;

py::object new_launch(std::string signature, py::iterable steps) {
  Submit submit = {{}, signature};
  for (py::handle step : steps) submit.steps.push_back(step.cast<std::shared_ptr<Step>>());
  return steal(Launch::create(std::move(submit), std::move(signature)));
}

struct SubmitReplay {
  std::shared_ptr<Replay> replay;
  mutable bool loaded = false;

  void operator()(PyObject* queue, Arguments buffers) const {
    Stream& stream = stream_from(queue);
    if (!loaded) {
      Unloaded unloaded;
      for (const auto& command : replay->commands()) unloaded.add(command.steps);
      unloaded.load();
      loaded = true;
    }
    std::vector<uint64_t> addresses(buffers.size());
    std::ranges::transform(buffers, addresses.begin(), word_of);
    queue_on(stream, buffers, [&] { replay->enqueue(stream, addresses); });
  }
};

using ReplayLaunch = tenplug::Launch<Block, SubmitReplay>;

py::object new_replay(py::handle steps) {
  const Schedule<Block, Submit> schedule(steps.ptr());
  std::vector<Replay::Command> commands;
  for (const auto& [submit, places] : schedule.steps) {
    Replay::Command& command = commands.emplace_back(Replay::Command{submit.steps, {}, {}});
    for (const auto& [buffer, offset, constant] : places) {
      const int64_t word = buffer < 0 ? word_of(constant) : offset;
      const auto slot = static_cast<Slot>(submit.signature[command.operands.size()]);
      command.operands.push_back({buffer, word});
      command.writes.push_back(slot == Slot::kWritten);
    }
  }
  const SubmitReplay submit = {std::make_shared<Replay>(merged(std::move(commands), batch_of))};
  return steal(ReplayLaunch::create_replay(submit, schedule.signature));
}

// Each of `fields` is an integer, or an operand that is looked up at each launch.
std::shared_ptr<Step> kernel_step(std::shared_ptr<Function> function, uint64_t blocks,
                                  py::iterable fields) {
  std::vector<uint64_t> words;
  std::vector<KernelStep::Blank> blanks;
  for (py::handle field : fields) {
    const bool fixed = PyLong_Check(field.ptr());
    if (!fixed) blanks.push_back({words.size(), operand_from(field)});
    words.push_back(fixed ? PyLong_AsUnsignedLongLongMask(field.ptr()) : 0);
  }
  return std::make_shared<KernelStep>(function, blocks, std::move(words), std::move(blanks));
}

// `Batches.launch_all`.
void launch_all(py::handle queue, py::handle sequence) {
  Stream& stream = stream_from(queue);
  const Items work(sequence.ptr());
  std::vector<Argument<Block>> arguments;
  std::vector<std::array<uint64_t, kMaxArguments>> words(work.size());
  std::vector<std::pair<const Submit*, Words>> alone;
  std::unordered_map<const Function*, std::vector<Job>> jobs;

  for (size_t i = 0; i < work.size(); ++i) {
    const Items item(work[i], 2);
    const auto& [submit, signature] = *Launch::from(item[0]).body;
    const Items objects(item[1], signature.size());
    for (size_t j = 0; j < signature.size(); ++j) {
      Launch::unpack(static_cast<Slot>(signature[j]), objects[j], arguments.emplace_back());
    }
    words[i] = words_of(Arguments(arguments).last(signature.size()));
    if (const KernelStep* kernel = only_kernel(submit.steps)) {
      jobs[kernel->function.get()].push_back({kernel, words[i].data()});
    } else {
      alone.emplace_back(&submit, words[i].data());
    }
  }

  Unloaded unloaded;
  std::unordered_map<const Function*, std::shared_ptr<Function>> batches;
  for (const auto& [submit, _] : alone) unloaded.add(submit->steps);
  for (const auto& [function, alike] : jobs) {
    unloaded.add((batches[function] = batch_of(*function, alike.size())).get());
  }
  unloaded.load();
  queue_on(stream, arguments, [&] {
    for (const auto& [submit, values] : alone) enqueue_steps(submit->steps, stream, values);
    for (const auto& [function, alike] : jobs) {
      const Function& batch = *batches[function];
      for_shares(batch, *function, std::span(alike), [&](std::span<const Job> share) {
        stream.device.with_room([&] { enqueue_merged(stream, batch, share); });
      });
    }
  });
}

}  // namespace

void bind_launches(py::module_& module) {
  module.attr("Launch") = steal(Launch::define("tenplug_cuda.Launch"));
  module.attr("Replay") = steal(ReplayLaunch::define("tenplug_cuda.Replay"));
  module.attr("FAULT") = KernelStep::kFault;
  py::class_<Step, std::shared_ptr<Step>>(module, "Step", py::module_local());
  py::class_<Function, std::shared_ptr<Function>>(module, "Function", py::module_local())
      .def(py::init([](int device, std::string body, size_t word_count) {
        return std::make_shared<Function>(Device::open(device), std::move(body), word_count);
      }))
      .def_property_readonly("device", [](const Function& self) { return self.device.index; })
      .def_readonly("body", &Function::body)
      .def_readonly("word_count", &Function::word_count)
      .def("load", &Function::load);
  module.def("set_compiler", [](py::function batch_of, py::function load) {
    python_batch_of = batch_of.release();
    python_load = load.release();
  });

  module.def("kernel_step", kernel_step).def("origin_number", origin_number);
  module.def(
      "unless_same",
      [](py::handle from, py::handle to, std::shared_ptr<Step> copy) -> std::shared_ptr<Step> {
        return std::make_shared<UnlessSame>(operand_from(from), operand_from(to), copy);
      });
  module.def("launch", new_launch).def("replay", new_replay);
  module.def("launch_all", launch_all, py::arg("stream"), py::arg("work"));
}

}  // namespace tenplug::cuda
