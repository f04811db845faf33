// Crossing between C++ and the interpreter: exceptions, sequences and the GIL.
#pragma once

#include <Python.h>

#include <chrono>
#include <exception>
#include <new>
#include <stdexcept>
#include <thread>

namespace tenplug {

// Thrown when a Python exception is already set.
struct PythonError {};

// Sets the Python exception that matches the C++ exception being handled, and returns null.
inline PyObject* raise_in_python() {
  try {
    throw;
  } catch (const PythonError&) {
  } catch (const std::bad_alloc& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  } catch (const std::out_of_range& error) {
    PyErr_SetString(PyExc_IndexError, error.what());
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

// The items of a sequence, for the length of a scope. Later changes to a list do not reach them.
class Items {
 public:
  explicit Items(PyObject* sequence) : tuple_(PySequence_Tuple(sequence)) {
    if (!tuple_) throw PythonError();
  }
  Items(PyObject* sequence, size_t expected) : Items(sequence) {
    if (size() != expected) throw std::invalid_argument("a sequence has the wrong length.");
  }
  Items(const Items&) = delete;
  ~Items() { Py_DECREF(tuple_); }

  size_t size() const { return PyTuple_GET_SIZE(tuple_); }
  PyObject* const* begin() const { return PySequence_Fast_ITEMS(tuple_); }
  PyObject* const* end() const { return begin() + size(); }
  PyObject* operator[](size_t i) const { return begin()[i]; }

 private:
  PyObject* tuple_;
};

// Runs `work` with the GIL released.
template <class Work>
void without_gil(Work&& work) {
  std::exception_ptr error;
  PyThreadState* state = PyEval_SaveThread();
  try {
    work();
  } catch (...) {
    error = std::current_exception();
  }
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    // Before 3.14, Python ends a daemon thread that asks for the GIL during shutdown by unwinding
    // its stack, which would run our callers' destructors without the GIL. Park it instead.
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace tenplug
