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
int8 = DType("int8", "signed", 1)
int16 = DType("int16", "signed", 2)
int32 = DType("int32", "signed", 4)
int64 = DType("int64", "signed", 8)
uint8 = DType("uint8", "unsigned", 1)
uint16 = DType("uint16", "unsigned", 2)
uint32 = DType("uint32", "unsigned", 4)
uint64 = DType("uint64", "unsigned", 8)
float16 = DType("float16", "float", 2)
bfloat16 = DType("bfloat16", "float", 2)
float32 = DType("float32", "float", 4)
float64 = DType("float64", "float", 8)
complex64 = DType("complex64", "complex", 8)
complex128 = DType("complex128", "complex", 16)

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
