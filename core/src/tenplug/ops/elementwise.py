"""The shape rules that elementwise ops share. They differ in the dtypes that they take.

| rule         | bool       | integers   | floats | complex |
|--------------|------------|------------|--------|---------|
| `any_dtype`  | yes        | yes        | yes    | yes     |
| `ordered`    | yes        | yes        | yes    |         |
| `algebraic`  |            | yes        | yes    | yes     |
| `numeric`    |            | yes        | yes    |         |
| `analytic`   | as float32 | as float32 | yes    | yes     |
| `real`       | as float32 | as float32 | yes    |         |
| `bits`       | yes        | yes        |        |         |
| `integral`   |            | yes        |        |         |
"""

from __future__ import annotations

from collections.abc import Callable

from tenplug.plugin import DType
from tenplug.plugin._dtypes import bool_
from tenplug.plugin._errors import DTypeError
from tenplug.tensor.rules import Type, Typing, broadcast, common_dtype, component, floating

Rule = Callable[..., Typing]


def _mapped(types: tuple[Type, ...], dtype: DType) -> Typing:
    each = Type(broadcast(*[t.shape for t in types]), dtype)
    return Typing([each] * len(types), [each])


def _not_bool(dtype: DType) -> DType:
    if dtype is bool_:
        raise DTypeError("bool is not a number; cast it, or use a logical op.")
    return dtype


def _not_complex(dtype: DType) -> DType:
    if dtype.complex:
        raise DTypeError(f"expected real numbers, not {dtype}; take tp.real or tp.abs first.")
    return dtype


def any_dtype(*types: Type) -> Typing:
    return _mapped(types, common_dtype(*types))


def ordered(*types: Type) -> Typing:
    return _mapped(types, _not_complex(common_dtype(*types)))


def algebraic(*types: Type) -> Typing:
    return _mapped(types, _not_bool(common_dtype(*types)))


def numeric(*types: Type) -> Typing:
    return _mapped(types, _not_complex(_not_bool(common_dtype(*types))))


def analytic(*types: Type) -> Typing:
    return _mapped(types, floating(common_dtype(*types)))


def real(*types: Type) -> Typing:
    return _mapped(types, floating(_not_complex(common_dtype(*types))))


def bits(*types: Type) -> Typing:
    dtype = common_dtype(*types)
    if not (dtype.integral or dtype is bool_):
        raise DTypeError(f"expected integers or bool, not {dtype}.")
    return _mapped(types, dtype)


def integral(*types: Type) -> Typing:
    dtype = common_dtype(*types)
    if not dtype.integral:
        raise DTypeError(f"expected integers, not {dtype}.")
    return _mapped(types, dtype)


def giving(result: Callable[[DType], DType], rule: Rule) -> Rule:
    """Return `rule` with an output whose dtype is a function of that of the inputs."""

    def changed(*types: Type) -> Typing:
        inputs, (out,) = rule(*types)
        return Typing(inputs, [out and Type(out.shape, result(out.dtype))])

    return changed


equality = giving(lambda _: bool_, any_dtype)
ordering = giving(lambda _: bool_, ordered)
measure = giving(component, algebraic)
