// The launch of the contract as a Python type, called through vectorcall.
#pragma once

#include <Python.h>
#include <structmember.h>

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "tenplug/arguments.h"
#include "tenplug/buffer.h"
#include "tenplug/interpreter.h"

namespace tenplug {

// `launch(stream, *arguments)` checks and unpacks its arguments by a signature, then calls
// `submit(stream, arguments)` with the GIL held. `Submit` may throw: see `raise_in_python`.
template <class Block, class Submit>
struct Launch {
  struct Body {
    Submit submit;
    std::string signature;
  };

  PyObject ob_base;
  vectorcallfunc entry;
  Body* body;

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

  static PyObject* create(Submit submit, std::string signature) {
    if (signature.size() > kMaxArguments) throw std::invalid_argument("too many arguments.");
    return create(call, {std::move(submit), std::move(signature)});
  }

  // Returns `launch(stream, buffers)`, whose arguments come in one sequence, however many they are.
  static PyObject* create_replay(Submit submit, std::string signature) {
    return create(replay, {std::move(submit), std::move(signature)});
  }

  static const Launch& from(PyObject* object) {
    if (Py_TYPE(object) != type || reinterpret_cast<Launch*>(object)->entry != call) {
      PyErr_Format(PyExc_TypeError, "expected the %s of one kernel.", type->tp_name);
      throw PythonError();
    }
    return *reinterpret_cast<Launch*>(object);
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

 private:
  static PyObject* create(vectorcallfunc entry, Body body) {
    auto owned = std::make_unique<Body>(std::move(body));
    Launch* self = PyObject_New(Launch, type);
    if (!self) throw PythonError();
    self->entry = entry;
    self->body = owned.release();
    return &self->ob_base;
  }

  static PyObject* call(PyObject* callable, PyObject* const* args, size_t flagged_count,
                        PyObject* keywords) try {
    const Body& self = *reinterpret_cast<Launch*>(callable)->body;
    const Py_ssize_t count = self.signature.size();
    if (keywords || PyVectorcall_NARGS(flagged_count) != count + 1) {
      return PyErr_Format(PyExc_TypeError, "this launch takes a stream and %zd arguments.", count);
    }
    Argument<Block> arguments[kMaxArguments];
    return run(self, args[0], args + 1, arguments);
  } catch (...) {
    return raise_in_python();
  }

  static PyObject* replay(PyObject* callable, PyObject* const* args, size_t flagged_count,
                          PyObject* keywords) try {
    const Body& self = *reinterpret_cast<Launch*>(callable)->body;
    const size_t count = self.signature.size();
    if (!keywords && PyVectorcall_NARGS(flagged_count) == 2) {
      if (const Items buffers(args[1]); buffers.size() >= count) {
        const std::unique_ptr<Argument<Block>[]> arguments(new Argument<Block>[count]);
        return run(self, args[0], buffers.begin(), arguments.get());
      }
    }
    return PyErr_Format(PyExc_TypeError, "this replay takes a stream and %zu buffers.", count);
  } catch (...) {
    return raise_in_python();
  }

  static PyObject* run(const Body& self, PyObject* stream, PyObject* const* objects,
                       Argument<Block>* arguments) {
    const size_t count = self.signature.size();
    for (size_t i = 0; i < count; ++i) {
      unpack(static_cast<Slot>(self.signature[i]), objects[i], arguments[i]);
    }
    self.submit(stream, Arguments<Block>(arguments, count));
    Py_RETURN_NONE;
  }

  template <class T>
  static void unpack_complex(PyObject* object, T (&parts)[2]) {
    const Py_complex number = PyComplex_AsCComplex(object);
    parts[0] = static_cast<T>(number.real);
    parts[1] = static_cast<T>(number.imag);
  }

  static void destroy(PyObject* object) {
    delete reinterpret_cast<Launch*>(object)->body;
    PyObject_Free(object);
    Py_DECREF(type);
  }
};

}  // namespace tenplug
