"""Element types, and which of them each operator is given."""

from __future__ import annotations

from tenplug.plugin import DTYPES, DType
from tenplug_ascend import _native

BOOL, UINT8, UINT32, UINT64 = (DTYPES[name] for name in ("bool", "uint8", "uint32", "uint64"))
INT8, INT16, INT32, INT64 = (DTYPES[f"int{bits}"] for bits in (8, 16, 32, 64))
FLOAT16, FLOAT32, FLOAT64 = (DTYPES[f"float{bits}"] for bits in (16, 32, 64))
BFLOAT16 = DTYPES["bfloat16"]

_SPELLINGS = {FLOAT32: "FLOAT", FLOAT64: "DOUBLE", BFLOAT16: "BF16"}

CODES: dict[DType, int] = {
    dtype: getattr(_native, f"ACL_{_SPELLINGS.get(dtype, dtype.name.upper())}")
    for dtype in DTYPES.values()
    if not dtype.complex
}
"""The `aclDataType` of each dtype."""


def signed(dtype: DType) -> DType:
    """Return the signed integer type of the same width."""
    return DTYPES[f"int{8 * dtype.itemsize}"]


def carrier(dtype: DType) -> DType:
    """Return the type to move elements in. Few operators take unsigned types wider than a byte."""
    return signed(dtype) if dtype.kind == "unsigned" and dtype.itemsize > 1 else dtype


def is_half(dtype: DType) -> bool:
    return dtype.floating and dtype.itemsize == 2


_IEEE = {FLOAT16, FLOAT32, FLOAT64}
_AI_CORE = {FLOAT16, BFLOAT16, FLOAT32}
_WIDE = {FLOAT32, FLOAT64}
_FLOATS = _IEEE | _AI_CORE
_INTEGERS = {INT8, INT16, INT32, INT64, UINT8}
_NUMBERS = _FLOATS | _INTEGERS

# What Huawei's page of each operator promises on both A2 and A3, less the types for which it warns
# of lost precision, or does not promise to accumulate in float32. The core widens a half that is
# declined, so leaving one out costs only time.
_GROUPS = [
    (set(CODES), "Cast"),
    (_NUMBERS | {BOOL}, "InplaceFillScalar InplaceCopy Flip Cat SWhere Gather Scatter Embedding"),
    (_NUMBERS | {BOOL}, "EqTensor NeTensor"),
    (_NUMBERS, "Add Sub Mul Abs Maximum Minimum LtTensor LeTensor Amax Amin ArgMax ArgMin"),
    (_FLOATS | {INT8, INT32, INT64}, "Neg"),
    (_FLOATS | {INT64}, "PowTensorTensor"),
    (_FLOATS, "Div Floor Ceil Round Sqrt Rsqrt Exp Log1p Atan Sinh Atan2 Softmax LogSoftmax"),
    (_IEEE, "Log Log2 Sin Cos Asin Acos Cosh Asinh Acosh Atanh Erf"),
    (_AI_CORE, "Trunc Expm1 Log10 Tanh Relu ThresholdBackward Sigmoid Silu SiluBackward"),
    (_AI_CORE, "GeluV2 GeluBackwardV2 SoftmaxBackward LogSoftmaxBackward RmsNorm RmsNormGrad"),
    (_AI_CORE, "Matmul Addmm Convolution ConvolutionBackward"),
    (_AI_CORE, "FlashAttentionScore FlashAttentionScoreGrad"),
    (_WIDE | {INT64}, "RemainderTensorTensor ReduceSum ProdDim Cumsum Cumprod"),
    (_WIDE | _INTEGERS | {BOOL}, "ScatterAdd"),
    (_INTEGERS | {FLOAT16, FLOAT32}, "Sort"),
    (_INTEGERS | {BOOL}, "BitwiseAndTensor BitwiseOrTensor BitwiseXorTensor"),
    ({INT64}, "Arange FloorDivide"),
    ({INT64, FLOAT32}, "Clamp"),
    ({FLOAT32}, "Adds Muls EmbeddingDenseBackward LayerNorm LayerNormBackward"),
    ({FLOAT32}, "BatchNorm BatchNormBackward AvgPool2d AvgPool2dBackward"),
    ({FLOAT32}, "MaxPool2dWithIndices MaxPool2dWithIndicesBackward"),
]

TAKES: dict[str, set[DType]] = {name: dtypes for dtypes, names in _GROUPS for name in names.split()}
"""For each operator, the dtypes of its first tensor other than a condition."""
