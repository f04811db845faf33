// The launch of the contract as a Python type, called through vectorcall.
#pragma once

#include <Python.h>
#include <structmember.h>

#include <cstddef>
#include <string_view>
#include <utility>

#include "tenplug/arguments.h"
#include "tenplug/buffer.h"
#include "tenplug/interpreter.h"

namespace tenplug {

// `launch(stream, *arguments)` checks and unpacks its arguments by a signature, then calls
// `submit(stream, arguments)` with the GIL held. `Submit` may throw: see `raise_in_python`.
template <class Block, class Submit>
struct Launch {
  PyObject ob_base;
  vectorcallfunc entry;
  Submit* submit;
  int count;
  Slot slots[kMaxArguments];

  static inline PyTypeObject* type = nullptr;

  static PyObject* define(const char* name) {
    static PyMemberDef members[] = {
        {"__vectorcalloffset__", T_PYSSIZET, offsetof(Launch, entry), READONLY, nullptr}, {}};
    PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
                           {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                           {Py_tp_members, members},
                           {}};
    constexpr auto kFlags =
        Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_HAVE_VECTORCALL;
    PyType_Spec spec = {name, sizeof(Launch), 0, kFlags, slots};
    PyObject* created = PyType_FromSpec(&spec);
    type = reinterpret_cast<PyTypeObject*>(created);
    return created;
  }

  static PyObject* create(Submit submit, std::string_view signature) {
    if (signature.size() > kMaxArguments) throw std::invalid_argument("too many arguments.");
    Submit* owned = new Submit(std::move(submit));
    Launch* self = PyObject_New(Launch, type);
    if (!self) {
      delete owned;
      throw PythonError();
    }
    self->entry = call;
    self->submit = owned;
    self->count = 0;
    for (char slot : signature) self->slots[self->count++] = static_cast<Slot>(slot);
    return &self->ob_base;
  }

 private:
  static PyObject* call(PyObject* callable, PyObject* const* args, size_t flagged_count,
                        PyObject* keywords) try {
    const Launch& self = *reinterpret_cast<Launch*>(callable);
    if (keywords || PyVectorcall_NARGS(flagged_count) != self.count + 1) {
      return PyErr_Format(PyExc_TypeError, "this launch takes a stream and %d arguments.",
                          self.count);
    }
    Arguments<Block> arguments;
    arguments.count = self.count;
    for (int i = 0; i < self.count; ++i) unpack(self.slots[i], args[i + 1], arguments.values[i]);
    (*self.submit)(args[0], arguments);
    Py_RETURN_NONE;
  } catch (...) {
    return raise_in_python();
  }

  static void unpack(Slot slot, PyObject* object, Argument<Block>& argument) {
    argument.slot = slot;
    argument.block = nullptr;
    switch (slot) {
      case Slot::kRead:
      case Slot::kWritten: {
        const auto& buffer = Buffer<Block>::from(object);
        argument.block = buffer.block;
        argument.data = buffer.data;
        return;
      }
      case Slot::kAbsent:
        argument.data = nullptr;
        return;
      case Slot::kInteger:
        argument.integer = PyLong_AsUnsignedLongLongMask(object);
        break;
      case Slot::kFloat:
        argument.single = static_cast<float>(PyFloat_AsDouble(object));
        break;
      case Slot::kDouble:
        argument.real = PyFloat_AsDouble(object);
        break;
      case Slot::kComplexFloat:
        unpack_complex(object, argument.singles);
        break;
      case Slot::kComplexDouble:
        unpack_complex(object, argument.reals);
        break;
    }
    if (PyErr_Occurred()) throw PythonError();
  }

  template <class T>
  static void unpack_complex(PyObject* object, T (&parts)[2]) {
    const Py_complex number = PyComplex_AsCComplex(object);
    parts[0] = static_cast<T>(number.real);
    parts[1] = static_cast<T>(number.imag);
  }

  static void destroy(PyObject* object) {
    delete reinterpret_cast<Launch*>(object)->submit;
    PyObject_Free(object);
    Py_DECREF(type);
  }
};

}  // namespace tenplug
