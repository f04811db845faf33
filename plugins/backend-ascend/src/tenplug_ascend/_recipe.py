"""Putting a launch together from aclnn calls.

A kernel is a function of a `Recipe`, which it fills with steps. That happens once for each
combination of shapes, and the native module then runs the steps at each launch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from tenplug.plugin import ARRAY_OPS, NN_OPS, Call, DType, Launch, Prepare, Spec, dense_strides
from tenplug_ascend import _libraries, _native
from tenplug_ascend._dtypes import BOOL, CODES, FLOAT64, INT64, TAKES, carrier
from tenplug_ascend._views import Shape, View

MOST_AXES = 8
_MOST_ARGUMENTS = 16


class Declined(Exception):
    """CANN does not promise to do this call right, so the core must find another way."""


def require(condition: object) -> None:
    if not condition:
        raise Declined


class Number(NamedTuple):
    """An `aclScalar` or a plain number: the launch's argument at `position`, or else `fixed`.

    Of a float narrower than float64, `fixed` is the bits.
    """

    dtype: DType
    position: int | None = None
    fixed: float = 0


class _Step(NamedTuple):
    operator: str | None  # None for the check of an index.
    arguments: list[Any]


class Recipe:
    """The steps of one launch.

    Attributes:
        operands: The op's inputs, scalars and outputs: each a `View`, a `Number` or None.
    """

    def __init__(self, call: Call) -> None:
        self.attrs, self.modes, self.device = call.attrs, call.modes, call.device
        schema = ARRAY_OPS.get(call.op) or NN_OPS[call.op]
        self.operands: list[Any] = []
        self._signature = ""
        for spec in call.inputs:
            self._add_operand(spec, "r")
        for _ in schema.scalars:
            self._add_number(call.specs[-1].dtype if call.op == "fill" else FLOAT64)
        for spec in call.outputs:
            self._add_operand(spec, "w")
        require(len(self.operands) <= _MOST_ARGUMENTS)
        self._steps: list[_Step] = []
        self._temporaries: list[int] = []
        self._constants: dict[tuple[str, DType], View] = {}

    def _add_operand(self, spec: Spec | None, slot: str) -> None:
        if spec and spec.number:
            return self._add_number(spec.dtype)
        position = len(self.operands)
        self.operands.append(spec and View(position, spec.dtype, spec.shape, spec.strides))
        self._signature += slot if spec else "-"
        return None

    def _add_number(self, dtype: DType) -> None:
        self.operands.append(Number(dtype, len(self.operands)))
        self._signature += "d" if dtype.floating else "i"

    def empty(self, shape: Shape, dtype: DType) -> View:
        """Return a contiguous temporary. It has memory from its first use to its last."""
        view = View(len(self.operands) + len(self._temporaries), dtype, shape, dense_strides(shape))
        self._temporaries.append(view.size * dtype.itemsize)
        return view

    def full(self, shape: Shape, value: float | Number, dtype: DType) -> View:
        out = self.empty(shape, dtype)
        self.call("InplaceFillScalar", out.typed(carrier(dtype)), value)
        return out

    def constant(self, value: float | Number, dtype: DType) -> View:
        """Return a tensor of one element."""
        key = repr(value), dtype
        if key not in self._constants:
            self._constants[key] = self.full((1,), value, dtype)
        return self._constants[key]

    def call(self, name: str, /, *arguments: Any, **named: Any) -> None:
        """Add a call of an operator. Names are those of aclnn.def, and what is left out is null."""
        require(name in _libraries.load())
        rest = list(_parameters(name))[len(arguments) :]
        ordered = [*arguments, *(named.pop(parameter, None) for parameter in rest)]
        assert not named, f"aclnn{name} has no {list(named)}"
        views = list(_views_among(ordered))
        require(views[name == "SWhere"].dtype in TAKES[name])
        require(all(view.rank <= MOST_AXES and not view.backwards for view in views))
        self._steps.append(_Step(name, ordered))

    def new(self, name: str, shape: Shape, dtype: DType, /, *arguments: Any) -> View:
        """Call an operator whose last parameter is its result, and return that."""
        out = self.empty(shape, dtype)
        self.call(name, *arguments, out)
        return out

    def map(self, name: str, /, *arguments: Any, dtype: DType | None = None) -> View:
        """Return the result of an elementwise operator. A number may stand for a tensor."""
        views = list(_views_among(arguments))
        shape: Shape = ()
        for view in views:
            rank = max(len(shape), view.rank)
            padded = ((1,) * (rank - len(each)) + each for each in (shape, view.shape))
            shape = tuple(map(max, *padded))
        own = views[-1].dtype
        tensors = [
            self.constant(x, own) if kind == "aclTensor*" and not isinstance(x, View) else x
            for x, kind in zip(arguments, _parameters(name).values(), strict=False)
        ]
        return self.new(name, shape, dtype or own, *tensors)

    def check_index(self, index: View, origin: str, least: int, size: int) -> None:
        """Have an IndexError raised unless the one element of a temporary is in this range."""
        self._steps.append(_Step(None, [origin, least, size, index]))

    def redirect(self, result: View, out: View) -> bool:
        """Have the last step write `result` straight to `out`. Return False if it cannot."""
        index = result.buffer - len(self.operands)
        whole = index >= 0 and self._temporaries[index] == out.size * out.dtype.itemsize
        if not (whole and result.contiguous and out.contiguous and result.shape == out.shape):
            return False
        *earlier, last = self._steps
        if any(v.buffer == result.buffer for step in earlier for v in _views_among(step.arguments)):
            return False
        for position, x in enumerate(last.arguments):
            if isinstance(x, View) and x.buffer == result.buffer:
                last.arguments[position] = x._replace(buffer=out.buffer, offset=out.offset)
        return True

    def finish(self) -> Launch:
        ends = {
            view.buffer: number
            for number, step in enumerate(self._steps)
            for view in _views_among(step.arguments)
            if view.buffer >= len(self.operands)
        }
        steps = [
            (*_encoded(step), [buffer for buffer, end in ends.items() if end == number])
            for number, step in enumerate(self._steps)
        ]
        return _native.launch(self._signature, steps, self._temporaries, self.modes.deterministic)


Kernel = Callable[..., None]
"""`kernel(recipe, *inputs, *scalars, *outputs)`: adds the steps of an op, or raises `Declined`."""


def preparing(kernel: Kernel) -> Prepare:
    def prepare(call: Call) -> Launch | None:
        try:
            recipe = Recipe(call)
            kernel(recipe, *recipe.operands)
        except Declined:
            return None
        return recipe.finish()

    return prepare


@cache
def _parameters(operator: str) -> dict[str, str]:
    """Return the C type of each parameter, by its name."""
    require(operator in _libraries.load())
    declared = (each.split() for each in _libraries.load()[operator].parameters.split(","))
    return {name: kind for kind, name in declared}


def _views_among(arguments: Any) -> Iterator[View]:
    for each in arguments:
        if isinstance(each, View):
            yield each
        elif isinstance(each, list):
            yield from _views_among(each)


def _encoded(step: _Step) -> tuple[_native.Operator | None, list[Any]]:
    """Return a step as csrc/python/launches.cpp reads it."""
    if step.operator is None:
        return None, [*step.arguments[:-1], step.arguments[-1].buffer]
    kinds = _parameters(step.operator).values()
    operands = [_operand(*pair) for pair in zip(kinds, step.arguments, strict=True)]
    return _libraries.load()[step.operator], operands


def _operand(kind: str, x: Any) -> Any:
    if x is None or kind in ("aclIntArray*", "aclBoolArray*", "char*"):
        return x
    if kind == "aclTensor*":
        return _tensor(x)
    if kind == "aclTensorList*":
        return [_tensor(member) for member in x]
    if isinstance(x, DType):
        x = CODES[x]
    if not isinstance(x, Number):
        real = kind == "double" or isinstance(x, float)
        x = Number(FLOAT64 if real else BOOL if isinstance(x, bool) else INT64, fixed=x)
    given_as_double = x.position is not None and x.dtype.floating
    return x.position, x.fixed, CODES[FLOAT64 if given_as_double else carrier(x.dtype)]


def _tensor(view: View) -> tuple[Any, ...]:
    shape, strides = view.shape or (1,), list(view.strides or (1,))
    # The stride of an axis of size 1 means nothing to us, but CANN looks at it.
    dense = 1
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1:
            strides[axis] = dense
        dense = shape[axis] * strides[axis] or dense
    layout = _native.ACL_FORMAT_NCHW if view.image else _native.ACL_FORMAT_ND
    return view.buffer, view.offset, shape, strides, CODES[view.dtype], view.dtype.itemsize, layout
