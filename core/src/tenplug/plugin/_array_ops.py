"""The array ops of the contract, offered through `tenplug_ops`.

Unless a meaning says otherwise, inputs share one dtype, which is also the output's; integers
wrap on overflow; floats follow IEEE 754, as far as `Hal.subnormals` says; NaN propagates; half
precision accumulates in float32.
"""

from __future__ import annotations

from functools import partial

from tenplug.plugin._host_ops import HOST_OPS
from tenplug.plugin._schema import Schema, schema

_primitive = partial(schema, primitive=True)
_map = partial(schema, elementwise=True)
_primitive_map = partial(schema, primitive=True, elementwise=True)

_INDICES = (
    " `index` is int64. An index outside the axis, or a negative one unless `wrap` is set, raises"
    " an IndexError that starts with `origin`, by the next synchronisation at the latest."
)
_PHILOX = (
    " Words 4b to 4b+3 are Philox4x32-10 of the 128-bit counter `counter << 64 | b` under the"
    " 64-bit key `seed`; both inputs are 0-d int64."
)

_SOURCES = [
    _primitive_map("fill", "", "Every element is `value`.", scalars="value"),
    _primitive("iota", "", "0, 1, 2, ... as a 1-d int64 tensor."),
    _primitive("random_bits", "seed counter", "uint32 words in row-major order." + _PHILOX),
    schema(
        "random_uniform",
        "seed counter",
        "float32 in [0, 1): the top 24 bits of each word of `random_bits`, times 2**-24.",
    ),
]

_COPIES = [
    _primitive_map("copy", "x", "The same bits, in the output's layout."),
    _primitive_map(
        "cast",
        "x",
        "`x` in the output's dtype. Floats round to nearest even, and are truncated on the way to"
        " an integer (undefined if out of range). Anything but zero is True.",
    ),
    schema("concat", "*tensors", "The inputs joined along `axis`.", attrs="axis"),
]

_UNARY = [
    _map("negative", "x", "-x."),
    _map("abs", "x", "The absolute value."),
    _primitive_map("floor", "x", "The largest whole number not above `x`. Floats only."),
    _map("ceil", "x", "The smallest whole number not below `x`. Floats only."),
    _map("trunc", "x", "The nearest whole number towards zero. Floats only."),
    _map("sign", "x", "-1, 0 or 1, or NaN for NaN."),
    _primitive_map("round", "x", "The nearest whole number, ties to even. Floats only."),
    _primitive_map("sqrt", "x", "The square root. Floats only, like the functions below."),
    _map("rsqrt", "x", "1 / sqrt(x)."),
    _primitive_map("exp", "x", "e ** x."),
    _primitive_map("expm1", "x", "e ** x - 1, accurate near 0."),
    _primitive_map("log", "x", "The natural logarithm."),
    _primitive_map("log1p", "x", "log(1 + x), accurate near 0."),
    _map("log2", "x", "The logarithm to base 2."),
    _map("log10", "x", "The logarithm to base 10."),
    _primitive_map("sin", "x", "The sine."),
    _primitive_map("cos", "x", "The cosine."),
    _map("tan", "x", "The tangent."),
    _map("asin", "x", "The inverse sine."),
    _map("acos", "x", "The inverse cosine."),
    _map("atan", "x", "The inverse tangent."),
    _map("sinh", "x", "The hyperbolic sine."),
    _map("cosh", "x", "The hyperbolic cosine."),
    _primitive_map("tanh", "x", "The hyperbolic tangent."),
    _map("asinh", "x", "The inverse hyperbolic sine."),
    _map("acosh", "x", "The inverse hyperbolic cosine."),
    _map("atanh", "x", "The inverse hyperbolic tangent."),
    _primitive_map("erf", "x", "The error function."),
]

_BINARY = [
    _primitive_map("add", "a b", "a + b; `or` for bool."),
    _primitive_map("subtract", "a b", "a - b."),
    _primitive_map("multiply", "a b", "a * b; `and` for bool."),
    _primitive_map("divide", "a b", "a / b. Floats only."),
    _primitive_map("floor_divide", "a b", "Python's a // b. An integer over zero gives 0."),
    _primitive_map("remainder", "a b", "Python's a % b. An integer modulo zero gives 0."),
    _primitive_map("pow", "a b", "a ** b. A negative power of an integer is truncated; of 0, 0."),
    _primitive_map("atan2", "a b", "The angle of the point (b, a), in [-pi, pi]. Floats only."),
    _primitive_map("copysign", "a b", "`a` with the sign bit of `b`. Floats only."),
    _primitive_map("nextafter", "a b", "The neighbour of `a` towards `b`. float32 and float64."),
    _map("hypot", "a b", "sqrt(a**2 + b**2), without overflow on the way. Floats only."),
    _map("logaddexp", "a b", "log(exp(a) + exp(b)), without overflow on the way. Floats only."),
    _primitive_map("maximum", "a b", "The larger of the two."),
    _primitive_map("minimum", "a b", "The smaller of the two."),
    _primitive_map("equal", "a b", "a == b, as bool."),
    _map("not_equal", "a b", "a != b, as bool."),
    _primitive_map("less", "a b", "a < b, as bool."),
    _map("less_equal", "a b", "a <= b, as bool."),
    _primitive_map("bitwise_and", "a b", "a & b, for integers and bool."),
    _primitive_map("bitwise_or", "a b", "a | b, for integers and bool."),
    _primitive_map("bitwise_xor", "a b", "a ^ b, for integers and bool."),
    _primitive_map("bitwise_left_shift", "a b", "a << b; 0 if `b` is negative or too wide."),
    _primitive_map("bitwise_right_shift", "a b", "a >> b; 0 or -1 if `b` is negative or too wide."),
    _primitive_map("where", "condition a b", "`a` where the bool `condition` holds, else `b`."),
    _map("clip", "x low high", "minimum(maximum(x, low), high)."),
]

# `axes` is sorted and not empty. With `keepdims` they stay in the output's shape, with size 1.
_REDUCTIONS = [
    _primitive(
        "sum",
        "x",
        "The sum over `axes`; in int64 for bool and signed integers, in uint64 for unsigned ones.",
        attrs="axes keepdims",
    ),
    _primitive("prod", "x", "The product over `axes`, typed like `sum`.", attrs="axes keepdims"),
    _primitive("max", "x", "The largest element over `axes`.", attrs="axes keepdims"),
    _primitive("min", "x", "The smallest element over `axes`.", attrs="axes keepdims"),
    _primitive(
        "argmax",
        "x",
        "The int64 position along `axis` of the first NaN, or else the first largest element.",
        attrs="axis keepdims",
    ),
    schema("argmin", "x", "As `argmax`, for the smallest element.", attrs="axis keepdims"),
    _primitive("cumulative_sum", "x", "The running sum along `axis`.", attrs="axis"),
    _primitive("cumulative_prod", "x", "The running product along `axis`.", attrs="axis"),
    schema(
        "argtopk",
        "x",
        "The first `k` positions of `argsort` along `axis`.",
        attrs="axis k descending",
    ),
    schema(
        "searchsorted",
        "table values",
        "For each of `values`, as int64, how many elements of the ascending 1-d `table` are below"
        " it or, with `right`, not above it. NaN is the largest value.",
        attrs="right",
    ),
    _primitive(
        "argsort",
        "x",
        "The int64 positions that sort `x` stably along `axis`, with NaN as the largest value.",
        attrs="axis descending",
    ),
]

_INDEXING = [
    _primitive(
        "gather",
        "x index",
        "out[..., j, ...] = x[..., index[..., j, ...], ...] along `axis`. The two inputs agree in"
        " the other axes." + _INDICES,
        attrs="axis wrap origin",
    ),
    _primitive(
        "scatter",
        "x index values",
        "`x` with out[..., index[..., j, ...], ...] = values[..., j, ...] along `axis`; where an"
        " index repeats, the last wins. `values` has the shape of `index`." + _INDICES,
        attrs="axis wrap origin",
        in_place=True,
    ),
    _primitive(
        "scatter_add",
        "x index values",
        "As `scatter`, but every value is added.",
        attrs="axis wrap origin",
        in_place=True,
    ),
    _primitive("matmul", "a b", "(..., M, K) times (..., K, N), with equal leading axes."),
]

ARRAY_OPS: dict[str, Schema] = {
    op.name: op
    for op in (*_SOURCES, *_COPIES, *_UNARY, *_BINARY, *_REDUCTIONS, *_INDEXING, *HOST_OPS)
}
"""The schema of each array op, by name."""

PRIMITIVES: frozenset[str] = frozenset(name for name, op in ARRAY_OPS.items() if op.primitive)
"""The ops that all others decompose into."""
