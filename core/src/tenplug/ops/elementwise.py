"""The shape rules that elementwise ops share. They differ in the dtypes that they take."""

from __future__ import annotations

from tenplug.plugin import DType
from tenplug.plugin._dtypes import bool_
from tenplug.plugin._errors import DTypeError
from tenplug.tensor.rules import Type, Typing, broadcast, common_dtype, floating


def _mapped(types: tuple[Type, ...], dtype: DType, result: DType | None = None) -> Typing:
    each = Type(broadcast(*[t.shape for t in types]), dtype)
    return Typing([each] * len(types), [each if result is None else Type(each.shape, result)])


def any_dtype(*types: Type) -> Typing:
    return _mapped(types, common_dtype(*types))


def numeric(*types: Type) -> Typing:
    dtype = common_dtype(*types)
    if dtype is bool_:
        raise DTypeError("bool is not a number; cast it, or use a logical op.")
    return _mapped(types, dtype)


def real(*types: Type) -> Typing:
    """Integers and bool become float32."""
    return _mapped(types, floating(common_dtype(*types)))


def bits(*types: Type) -> Typing:
    dtype = common_dtype(*types)
    if dtype.floating:
        raise DTypeError(f"expected integers or bool, not {dtype}.")
    return _mapped(types, dtype)


def integral(*types: Type) -> Typing:
    dtype = common_dtype(*types)
    if not dtype.integral:
        raise DTypeError(f"expected integers, not {dtype}.")
    return _mapped(types, dtype)


def comparison(*types: Type) -> Typing:
    return _mapped(types, common_dtype(*types), bool_)
