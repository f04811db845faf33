// The steps that `Graphs.replay` is given, free of Python objects.
#pragma once

#include <Python.h>

#include <algorithm>
#include <string>
#include <vector>

#include "tenplug/launch.h"

namespace tenplug {

// A backend walks `steps` in a `Submit` of its own, and hands that to `Launch::create_replay`.
template <class Block, class Submit>
struct Schedule {
  // A `Place`, or a number that is the same at every replay.
  struct Operand {
    int buffer = -1;
    Py_ssize_t offset = 0;
    Argument<Block> constant = {};

    // As `Argument::address`, given the address of each buffer of a replay.
    char* address(char* const* buffers) const {
      if (buffer >= 0) return buffers[buffer] + offset;
      return const_cast<Argument<Block>&>(constant).address();
    }
  };

  struct Step {
    Submit submit;
    std::vector<Operand> operands;
  };

  std::vector<Step> steps;
  std::string signature;  // For each buffer, the most that any step does to it.

  explicit Schedule(PyObject* sequence) {
    for (PyObject* step : Items(sequence)) {
      const Items fields(step, 2);
      const auto& launch = Launch<Block, Submit>::from(fields[0]);
      const std::string& slots = launch.body->signature;
      const Items arguments(fields[1], slots.size());
      steps.push_back({launch.body->submit, {}});
      for (size_t i = 0; i < slots.size(); ++i) {
        steps.back().operands.push_back(read(static_cast<Slot>(slots[i]), arguments[i]));
      }
    }
  }

 private:
  Operand read(Slot slot, PyObject* object) {
    Operand operand;
    if (slot != Slot::kRead && slot != Slot::kWritten) {
      Launch<Block, Submit>::unpack(slot, object, operand.constant);
      return operand;
    }
    if (!PyArg_ParseTuple(object, "in:Place", &operand.buffer, &operand.offset)) {
      throw PythonError();
    }
    if (operand.buffer < 0) throw std::invalid_argument("replay: a buffer's number is negative.");
    const size_t count = std::max<size_t>(signature.size(), operand.buffer + 1);
    signature.resize(count, static_cast<char>(Slot::kAbsent));
    char& use = signature[operand.buffer];
    if (use != static_cast<char>(Slot::kWritten)) use = static_cast<char>(slot);
    return operand;
  }
};

}  // namespace tenplug
