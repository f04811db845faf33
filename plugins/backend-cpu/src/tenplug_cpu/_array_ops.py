"""Preparing the array ops. Their kernels take any strides as they are."""

from __future__ import annotations

from tenplug.plugin import Call, Launch, Prepare, Prepared, Spec, dense_strides
from tenplug_cpu import _native
from tenplug_cpu._launch import Layout, dense, launch, number_dtype, number_slot, without_half
from tenplug_cpu._widening import Widening


def _number(like: Spec) -> Layout:
    """Return the layout of a Python number that stands for a tensor like this one."""
    return Layout(number_dtype(like.dtype), like.shape, (0,) * len(like.shape))


def with_unit_axes(x: Spec, out: Spec, axes: tuple[int, ...]) -> Layout:
    """Return the contiguous `out` with the reduced `axes` of `x` put back."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return Layout(out.dtype, shape, dense_strides(shape))


def _fill(call: Call) -> Launch:
    (out,) = call.specs
    return _native.convert(_number(out), out).launch(number_slot(out.dtype) + "w")


def _source(call: Call) -> Launch:
    return launch(call, getattr(_native, call.op)(call.specs[-1].size))


def _convert(call: Call) -> Launch:
    x, out = call.specs
    return launch(call, _native.convert(_number(x) if x.number else x, out))


def _concat(call: Call) -> Launch | None:
    *inputs, out = call.specs
    if len(inputs) >= _native.MOST_ARGUMENTS:
        return None
    return launch(call, _native.concat(inputs, out, call.attrs["axis"]))


def elementwise(call: Call) -> Launch:
    # New shapes are commonest here, so this finds the operands and the signature in one pass.
    operands: list[Spec | Layout] = []
    slots = ""
    for x in call.inputs + call.outputs:
        assert x is not None
        operands.append(_number(x) if x.number else x)
        slots += number_slot(x.dtype) if x.number else "r"
    return _native.elementwise(call.op, operands).launch(slots[:-1] + "w")


@without_half
def _reduce(call: Call) -> Launch:
    x, out = call.specs
    return launch(call, _native.reduce(call.op, x, with_unit_axes(x, out, call.attrs["axes"])))


@without_half
def _arg_extreme(call: Call) -> Launch:
    x, out = call.specs
    axis = call.attrs["axis"]
    kernel = _native.arg_extreme(x, with_unit_axes(x, out, (axis,)), axis, call.op == "argmax")
    return launch(call, kernel)


@without_half
def _cumulative(call: Call) -> Launch:
    x, out = call.specs
    product = call.op == "cumulative_prod"
    return launch(call, _native.cumulative(x, out, call.attrs["axis"], product))


@without_half
def _argsort(call: Call) -> Launch:
    x, out = call.specs
    return launch(call, _native.argsort(x, out, call.attrs["axis"], call.attrs["descending"]))


@without_half
def _searchsorted(call: Call) -> Launch:
    table, values, out = call.specs
    return launch(call, _native.searchsorted(table, values, out, call.attrs["right"]))


def index_rule(call: Call) -> _native.IndexRule:
    return _native.IndexRule(call.attrs["axis"], call.attrs["wrap"], call.attrs["origin"])


def _gather(call: Call) -> Launch:
    x, index, out = call.specs
    return launch(call, _native.gather(x, index, out, index_rule(call)))


def _scatter(call: Call) -> Launch:
    x, index, values, out = call.specs
    add = call.op == "scatter_add"
    return launch(call, _native.scatter(x, index, values, out, index_rule(call), add))


def _matmul(call: Call) -> Launch | Prepared:
    a, b, out = call.specs
    if not out.dtype.floating:
        return launch(call, _native.integer_matmul(a, b, out))
    wide = Widening(call)
    left, right = (a, wide.input(1, b)) if out.shape[-1] == 1 else (wide.input(0, a), b)
    multiplication = _native.matmul(left, right, wide.output(dense(out)))
    kernel = wide.around(multiplication.kernel(_native.Positions(0, 1, -1, 2), None))
    return Prepared(launch(call, kernel), kernel.scratch)


# Listed by name, so that an op which a later core adds is decomposed rather than claimed.
ELEMENTWISE = (
    *("negative", "abs", "sign", "copysign", "floor", "ceil", "trunc", "round"),
    *("where", "clip", "maximum", "minimum", "sqrt", "rsqrt", "hypot", "erf"),
    *("exp", "expm1", "log", "log1p", "log2", "log10", "logaddexp"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow"),
    *("equal", "not_equal", "less", "less_equal"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"),
)

PREPARE: dict[str, Prepare] = {
    "fill": _fill,
    **dict.fromkeys(("iota", "random_bits", "random_uniform"), _source),
    **dict.fromkeys(("copy", "cast"), _convert),
    "concat": _concat,
    **dict.fromkeys(ELEMENTWISE, elementwise),
    "nextafter": without_half(elementwise),
    **dict.fromkeys(("sum", "prod", "max", "min"), _reduce),
    **dict.fromkeys(("argmax", "argmin"), _arg_extreme),
    **dict.fromkeys(("cumulative_sum", "cumulative_prod"), _cumulative),
    **dict.fromkeys(("argsort", "argtopk"), _argsort),
    "searchsorted": _searchsorted,
    "gather": _gather,
    "scatter": _scatter,
    "scatter_add": without_half(_scatter),
    "matmul": _matmul,
}
