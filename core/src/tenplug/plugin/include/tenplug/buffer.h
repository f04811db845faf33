// The buffer handle of the contract as a Python type.
//
// It is written against the C API because one is made for every op: a pybind11 class would double
// the cost of a small op.
#pragma once

#include <Python.h>

#include "tenplug/interpreter.h"

namespace tenplug {

// A position in a block, which has `data()`, `size()`, `retain()` and `release()`.
template <class Block>
struct Buffer {
  PyObject ob_base;
  Block* block;
  char* data;
  PyObject* lender;  // What keeps borrowed memory alive; null for the allocator's own.

  static inline PyTypeObject* type = nullptr;

  // Creates the type. With `host_memory`, `memoryview(buffer)` gives the bytes up to its end.
  static PyObject* define(const char* name, bool host_memory) {
    PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(destroy)}, {}, {}};
    if (host_memory) slots[1] = {Py_bf_getbuffer, reinterpret_cast<void*>(expose)};
    PyType_Spec spec = {name, sizeof(Buffer), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    PyObject* created = PyType_FromSpec(&spec);
    type = reinterpret_cast<PyTypeObject*>(created);
    return created;
  }

  // Returns a new handle, which takes over one reference to `block`.
  static PyObject* adopt(Block* block, size_t offset = 0, PyObject* lender = nullptr) {
    Buffer* self = PyObject_New(Buffer, type);
    if (!self) {
      block->release();
      return nullptr;
    }
    self->block = block;
    self->data = block->data() + offset;
    self->lender = Py_XNewRef(lender);
    return &self->ob_base;
  }

  static Buffer& from(PyObject* object) {
    if (Py_TYPE(object) != type) {
      PyErr_Format(PyExc_TypeError, "expected a %s, got %s.", type->tp_name,
                   Py_TYPE(object)->tp_name);
      throw PythonError();
    }
    return *reinterpret_cast<Buffer*>(object);
  }

  // `Hal.view(buffer, offset)`, for METH_FASTCALL.
  static PyObject* view(PyObject*, PyObject* const* args, Py_ssize_t count) try {
    if (count != 2) throw std::invalid_argument("view takes a buffer and an offset.");
    const Buffer& base = from(args[0]);
    const Py_ssize_t offset = PyNumber_AsSsize_t(args[1], PyExc_OverflowError);
    if (offset == -1 && PyErr_Occurred()) return nullptr;
    base.block->retain();
    return adopt(base.block, offset, base.lender);
  } catch (...) {
    return raise_in_python();
  }

  // The bytes from here to the end of the block. A view of no elements may lie outside it.
  size_t remaining() const {
    const size_t offset = data - block->data();
    return offset < block->size() ? block->size() - offset : 0;
  }

 private:
  static void destroy(PyObject* object) {
    Buffer& self = *reinterpret_cast<Buffer*>(object);
    self.block->release();
    Py_XDECREF(self.lender);
    PyObject_Free(object);
    Py_DECREF(type);
  }

  static int expose(PyObject* object, Py_buffer* view, int flags) {
    const Buffer& self = *reinterpret_cast<Buffer*>(object);
    return PyBuffer_FillInfo(view, object, self.data, self.remaining(), /*readonly=*/0, flags);
  }
};

}  // namespace tenplug
