"""Element types."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import numpy as np

Kind = Literal["bool", "signed", "unsigned", "float", "complex"]


class DType:
    """An element type. There is one object per type, so compare with `is` or `==`.

    `floating` holds for real floats only, and `complex` for pairs of them.
    """

    __slots__ = ("complex", "floating", "integral", "itemsize", "kind", "name")

    def __init__(self, name: str, kind: Kind, itemsize: int) -> None:
        self.name = name
        self.kind = kind
        self.itemsize = itemsize
        self.floating = kind == "float"
        self.complex = kind == "complex"
        self.integral = kind in ("signed", "unsigned")

    @property
    def numpy(self) -> np.dtype[Any]:
        """The same type in NumPy."""
        import numpy as np

        if self.name == "bfloat16":
            # This teaches NumPy the name. It takes half a second, so only its users pay.
            import ml_dtypes  # noqa: F401
        return np.dtype(self.name)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


def _named(name: str) -> DType:
    return DTYPES[name]


bool_ = DType("bool", "bool", 1)
"""True or False, in one byte."""
int8 = DType("int8", "signed", 1)
"""Signed 8-bit integers."""
int16 = DType("int16", "signed", 2)
"""Signed 16-bit integers."""
int32 = DType("int32", "signed", 4)
"""Signed 32-bit integers."""
int64 = DType("int64", "signed", 8)
"""Signed 64-bit integers, the default for integers and indices."""
uint8 = DType("uint8", "unsigned", 1)
"""Unsigned 8-bit integers."""
uint16 = DType("uint16", "unsigned", 2)
"""Unsigned 16-bit integers."""
uint32 = DType("uint32", "unsigned", 4)
"""Unsigned 32-bit integers."""
uint64 = DType("uint64", "unsigned", 8)
"""Unsigned 64-bit integers."""
float16 = DType("float16", "float", 2)
"""IEEE half precision: about 3 decimal digits, up to 65,504."""
bfloat16 = DType("bfloat16", "float", 2)
"""The range of float32 in 16 bits, with 2 to 3 decimal digits."""
float32 = DType("float32", "float", 4)
"""IEEE single precision, the default for floats."""
float64 = DType("float64", "float", 8)
"""IEEE double precision."""
complex64 = DType("complex64", "complex", 8)
"""Pairs of float32, the default for complex numbers."""
complex128 = DType("complex128", "complex", 16)
"""Pairs of float64."""

DTYPES: dict[str, DType] = {
    dtype.name: dtype
    for family in (
        (bool_,),
        (int8, int16, int32, int64),
        (uint8, uint16, uint32, uint64),
        (float16, bfloat16, float32, float64),
        (complex64, complex128),
    )
    for dtype in family
}
"""Every dtype by name."""
