// Turns the steps of a `_recipe.Recipe` into a launch.
#include "python/bindings.h"
#include "runtime/program.h"
#include "tenplug/launch.h"

namespace tenplug::ascend {
namespace {

struct Submit {
  Program program;

  void operator()(PyObject* stream, Arguments<Block> arguments) const {
    program.enqueue(stream_from(stream), arguments);
  }
};

using Integers = std::vector<int64_t>;

View view_from(py::handle object) {
  const auto [buffer, offset, shape, strides, dtype, itemsize, format] =
      object.cast<std::tuple<size_t, int64_t, Integers, Integers, int, int64_t, int>>();
  return {buffer, offset, shape, strides, aclDataType(dtype), itemsize, aclFormat(format)};
}

Number number_from(py::handle object) {
  const auto [argument, fixed, dtype] =
      object.cast<std::tuple<std::optional<size_t>, py::object, int>>();
  Number number = {argument, {}, aclDataType(dtype)};
  if (number.dtype == ACL_DOUBLE) {
    number.fixed.real = fixed.cast<double>();
  } else {
    number.fixed.integer = PyLong_AsUnsignedLongLongMask(fixed.ptr());
    if (PyErr_Occurred()) throw PythonError();
  }
  return number;
}

Operand operand_from(Kind kind, py::handle object) {
  if (object.is_none()) return {};
  switch (kind) {
    case Kind::kTensor:
      return view_from(object);
    case Kind::kTensors: {
      std::vector<View> views;
      for (py::handle member : object) views.push_back(view_from(member));
      return views;
    }
    case Kind::kIntegers:
    case Kind::kFlags:
      return object.cast<Integers>();
    case Kind::kText:
      return object.cast<std::string>();
    default:
      return number_from(object);
  }
}

Step step_from(py::handle object) {
  const Items fields(object.ptr(), 3);
  const py::handle what = fields[0], details = fields[1];
  const auto last_uses = py::handle(fields[2]).cast<std::vector<size_t>>();
  if (what.is_none()) {
    const auto [origin, least, size, buffer] =
        details.cast<std::tuple<std::string, int64_t, int64_t, size_t>>();
    return {IndexCheck{{origin, least, size}, buffer}, last_uses};
  }
  OperatorCall call = {what.cast<const Operator*>(), {}};
  const Items operands(details.ptr(), call.op->kinds.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    call.operands.push_back(operand_from(call.op->kinds[i], operands[i]));
  }
  return {std::move(call), last_uses};
}

py::object new_launch(std::string signature, py::list steps, std::vector<size_t> temporaries,
                      bool deterministic) {
  Program program = {{}, std::move(temporaries), deterministic};
  for (py::handle step : steps) program.steps.push_back(step_from(step));
  return steal(Launch<Block, Submit>::create({std::move(program)}, std::move(signature)));
}

}  // namespace

void bind_launches(py::module_& module) {
  module.attr("Launch") = steal(Launch<Block, Submit>::define("tenplug_ascend.Launch"));
  py::class_<Operator>(module, "Operator", py::module_local())
      .def_readonly("name", &Operator::name)
      .def_readonly("parameters", &Operator::parameters);
  module.def("launch", new_launch);
}

}  // namespace tenplug::ascend
