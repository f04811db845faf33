// Reading a `DType` or a `Spec` from Python. Each new shape pays for this, so it makes no object.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <string_view>

#include "layout/nest.h"

namespace pybind11::detail {

template <>
struct type_caster<tenplug::cpu::DType> {
  PYBIND11_TYPE_CASTER(tenplug::cpu::DType, const_name("DType"));

  bool load(handle dtype, bool) {
    static constexpr std::string_view kNames[] = {
        "bool",   "int8",   "int16",   "int32",    "int64",   "uint8",  "uint16",
        "uint32", "uint64", "float16", "bfloat16", "float32", "float64"};
    static const handle kName = PyUnicode_InternFromString("name");
    const object name = getattr(dtype, kName);
    const auto found = std::ranges::find(kNames, name.cast<std::string_view>());
    value = static_cast<tenplug::cpu::DType>(found - kNames);
    return found != std::end(kNames);
  }
};

template <>
struct type_caster<tenplug::cpu::Layout> {
  PYBIND11_TYPE_CASTER(tenplug::cpu::Layout, const_name("Spec"));

  bool load(handle spec, bool) {
    static const handle kDType = PyUnicode_InternFromString("dtype"),
                        kShape = PyUnicode_InternFromString("shape"),
                        kStrides = PyUnicode_InternFromString("strides");
    value.dtype = getattr(spec, kDType).cast<tenplug::cpu::DType>();
    value.shape = extents(getattr(spec, kShape));
    value.strides = extents(getattr(spec, kStrides));
    return value.rank() <= tenplug::cpu::kMaxRank && value.shape.size() == value.strides.size();
  }

 private:
  static tenplug::cpu::Extents extents(const tuple& numbers) {
    tenplug::cpu::Extents all(numbers.size());
    for (size_t i = 0; i < all.size(); ++i) {
      all[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(numbers.ptr(), i));
      if (all[i] == -1 && PyErr_Occurred()) throw error_already_set();
    }
    return all;
  }
};

}  // namespace pybind11::detail
