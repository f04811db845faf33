"""Elementwise ops, as formulas. Most are one operator; the rest make up for what theirs lacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenplug_ascend._copies import MOST_BROADCAST_AXES, cast, store
from tenplug_ascend._dtypes import BOOL, FLOAT32, UINT8, carrier, is_half, signed
from tenplug_ascend._recipe import Kernel, Number, Recipe, require
from tenplug_ascend._views import View, merged

Formula = Callable[..., View]
"""`formula(recipe, *inputs)`, whose inputs and result broadcast to the op's shape."""


def _aligned(operands: tuple[Any, ...]) -> list[Any]:
    """Return the inputs and the output with few axes, and with broadcasting left to CANN."""
    views = merged([x for x in operands if isinstance(x, View)])
    require(views[0].rank <= MOST_BROADCAST_AXES)
    return [views.pop(0).unexpanded() if isinstance(x, View) else x for x in operands]


def mapping(formula: Formula, *, rounds_numbers: bool = False, broadcasts: bool = True) -> Kernel:
    """Return the kernel of a formula.

    With `rounds_numbers`, it does no harm to round a Python number to half precision first.
    Without `broadcasts`, the inputs all get the shape of the output.
    """

    def kernel(r: Recipe, *operands: Any) -> None:
        *inputs, out = _aligned(operands)
        for position, x in enumerate(inputs):
            if isinstance(x, Number):
                require(rounds_numbers or not is_half(x.dtype))
                inputs[position] = r.constant(x, x.dtype).reshaped(*[1] * out.rank)
        if not broadcasts:
            inputs = [x.expanded(out.shape) for x in inputs]
        store(r, formula(r, *inputs), out)

    return kernel


def direct(name: str, *attributes: Any) -> Formula:
    """Return the formula that is one operator. Unsigned integers go through it as signed."""
    return lambda r, *xs: r.map(name, *(x.typed(carrier(x.dtype)) for x in xs), *attributes)


def commutative(name: str, with_number: str, for_bool: str, *attributes: Any) -> Kernel:
    """Return the kernel of `add` or `multiply`, which take a number in one launch."""

    def formula(r: Recipe, a: View, b: View) -> View:
        return (direct(for_bool) if a.dtype is BOOL else direct(name, *attributes))(r, a, b)

    def kernel(r: Recipe, *operands: Any) -> None:
        if operands[-1].dtype is not FLOAT32 or sum(isinstance(x, Number) for x in operands) != 1:
            return mapping(formula)(r, *operands)
        a, b, out = _aligned(operands)
        x, number = (b, a) if isinstance(a, Number) else (a, b)
        return store(r, r.map(with_number, x, number, *attributes), out)

    return kernel


def cast_kernel(r: Recipe, x: View | Number, out: View) -> None:
    mapping(lambda r, x: cast(r, x, out.dtype))(r, x, out)


def _sign_bit(x: View) -> int:
    return -(1 << (8 * x.dtype.itemsize - 1))


def ordered(r: Recipe, x: View) -> View:
    """Return `x` in a type that CANN can order. Flipping the top bit keeps an unsigned order."""
    if carrier(x.dtype) is x.dtype:
        return x.typed(UINT8) if x.dtype is BOOL else x
    return r.map("BitwiseXorTensor", x.typed(signed(x.dtype)), _sign_bit(x))


def unordered(r: Recipe, result: View, like: View) -> View:
    """Undo what `ordered` did to `like`."""
    return ordered(r, result.typed(like.dtype))


def extreme(name: str) -> Formula:
    return lambda r, a, b: unordered(r, r.map(name, ordered(r, a), ordered(r, b)), a)


def equality(name: str) -> Formula:
    return lambda r, *xs: r.map(name, *(x.typed(carrier(x.dtype)) for x in xs), dtype=BOOL)


def comparison(name: str) -> Formula:
    return lambda r, a, b: r.map(name, ordered(r, a), ordered(r, b), dtype=BOOL)


def equals(r: Recipe, a: View, b: View | float) -> View:
    return r.map("EqTensor", a, b, dtype=BOOL)


def below(r: Recipe, a: View | float, b: View | float) -> View:
    return r.map("LtTensor", a, b, dtype=BOOL)


def absolute(r: Recipe, x: View) -> View:
    return x if x.dtype.kind in ("unsigned", "bool") else r.map("Abs", x)


def negative(r: Recipe, x: View) -> View:
    if x.dtype.floating or x.dtype.itemsize >= 4:
        return direct("Neg")(r, x)
    return r.map("Sub", 0, x.typed(carrier(x.dtype)), 1)


def relu_backward(r: Recipe, grad: View, out: View) -> View:
    return r.map("ThresholdBackward", grad, out, Number(grad.dtype, fixed=0))


def copysign(r: Recipe, a: View, b: View) -> View:
    bits, sign = signed(a.dtype), _sign_bit(a)
    size = r.map("BitwiseAndTensor", a.typed(bits), ~sign)
    return r.map("BitwiseOrTensor", size, r.map("BitwiseAndTensor", b.typed(bits), sign))


def rounded(r: Recipe, x: View) -> View:
    """aclnnRound gives +0 from -0.5 to -0."""
    return copysign(r, r.map("Round", x), x)


def nextafter(r: Recipe, a: View, b: View) -> View:
    """Floats of one sign are in the order of their bits, so this steps by adding to those."""
    integer = signed(a.dtype)
    bits, goal = a.typed(integer), b.typed(integer)
    turning = below(r, r.map("BitwiseXorTensor", bits, goal), 0)
    inwards = r.map("BitwiseOrTensor", turning, below(r, goal, bits))
    moved = r.map("Add", bits, r.map("SWhere", inwards, -1, r.constant(1, integer)), 1)
    size, goal_size = (r.map("BitwiseAndTensor", x, ~_sign_bit(a)) for x in (bits, goal))
    least = r.map(
        "BitwiseOrTensor",
        r.map("BitwiseXorTensor", goal, goal_size),
        r.map("Minimum", goal_size, 1),
    )
    moved = r.map("SWhere", equals(r, size, 0), least, moved)
    result = r.map("SWhere", equals(r, bits, goal), goal, moved).typed(a.dtype)
    for x in (a, b):
        result = r.map("SWhere", equals(r, x, x), result, x)
    return result
