// Gives each instruction set's copy of the module the name that Python imports it by.
#include <Python.h>

extern "C" PyObject* PyInit_native();

PyMODINIT_FUNC TENPLUG_ENTRY() { return PyInit_native(); }
