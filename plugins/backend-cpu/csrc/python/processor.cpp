// A module of its own, in baseline code, that says which kernels are safe to load.
#include <Python.h>

#include <string>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace {

PyObject* features(PyObject*, PyObject*) {
  std::string names;
#if defined(__x86_64__)
  // This asks the operating system too, which must save the wider registers.
#define TENPLUG_NOTE(feature) names += __builtin_cpu_supports(feature) ? feature " " : ""
  TENPLUG_NOTE("sse2");
  TENPLUG_NOTE("sse4.2");
  TENPLUG_NOTE("avx");
  TENPLUG_NOTE("avx2");
  TENPLUG_NOTE("fma");
  // Clang 14 does not know this one by name.
  if (unsigned a, b, c, d; __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C)) names += "f16c ";
  TENPLUG_NOTE("avx512f");
  TENPLUG_NOTE("avx512bw");
  TENPLUG_NOTE("avx512dq");
  TENPLUG_NOTE("avx512vl");
#elif defined(__aarch64__)
  names = "neon";
#endif
  return PyUnicode_FromString(names.c_str());
}

PyObject* brand(PyObject*, PyObject*) {
  unsigned words[13] = {};
#if defined(__x86_64__)
  constexpr unsigned kBrandLeaf = 0x80000002;
  for (unsigned i = 0, *w = words; i < 3; ++i, w += 4) {
    __get_cpuid(kBrandLeaf + i, w, w + 1, w + 2, w + 3);
  }
#endif
  const std::string text = reinterpret_cast<const char*>(words);
  return PyUnicode_DecodeLatin1(text.data(), text.size(), nullptr);
}

PyObject* builds(PyObject*, PyObject*) { return PyUnicode_FromString(TENPLUG_BUILDS); }

PyMethodDef methods[] = {{"features", features, METH_NOARGS, nullptr},
                         {"brand", brand, METH_NOARGS, nullptr},
                         {"builds", builds, METH_NOARGS, nullptr},
                         {}};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_processor", nullptr, 0, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace

PyMODINIT_FUNC PyInit__processor() { return PyModuleDef_Init(&definition); }
