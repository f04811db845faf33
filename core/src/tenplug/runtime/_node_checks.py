"""Whether a node from a file keeps every promise that the contract makes to kernels.

A shape rule counts on the checks of the public function that calls its op. A file goes through no
such function, so here each op has a pattern for its inputs, and where need be a further check.

A pattern has a word for each input: a letter for its dtype, a colon, and a letter for each axis.
Equal letters stand for equal sizes. `*` stands for any axes, the same wherever it appears, and `~`
for any at all.
"""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

from tenplug.plugin import DType, Node, Value
from tenplug.plugin._dtypes import float32, float64, int64
from tenplug.plugin._errors import DTypeError, ShapeError
from tenplug.plugin._spec import Shape
from tenplug.runtime._attribute_checks import VIEWS, check_attrs, region, require, viewed
from tenplug.runtime._nodes import OPS, PRODUCTS, is_elementwise
from tenplug.tensor.numbers import converter, number_dtype
from tenplug.tensor.op import Op
from tenplug.tensor.plan import _converter
from tenplug.tensor.rules import Type, check_castable, statistics_dtype, stretches

Types = Sequence[Any]  # A `Type` for each input, or None for an absent one.
Check = Callable[..., None]  # It takes the types, and then the attributes by name.

_DTYPES: dict[str, tuple[str, Callable[[DType, DType], bool]]] = {
    "a": ("any dtype", lambda dtype, first: True),
    "c": ("complex", lambda dtype, first: dtype.complex),
    "e": ("the dtype of the first input", lambda dtype, first: dtype is first),
    "f": ("the one floating dtype", lambda dtype, first: dtype.floating and dtype is first),
    "i": ("int64", lambda dtype, first: dtype is int64),
    "o": ("real", lambda dtype, first: not dtype.complex),
    "r": ("floating point", lambda dtype, first: dtype.floating),
    "s": ("the dtype of statistics", lambda dtype, first: dtype is statistics_dtype(first)),
    "w": ("float32 or float64", lambda dtype, first: dtype in (float32, float64)),
}


def _nothing_more(*types: Any, **attrs: Any) -> None:
    pass


def _iota(shape: Shape, dtype: DType) -> None:
    require(len(shape) == 1 and dtype is int64, "its output must be a vector of int64")


def _cast(x: Type, dtype: DType) -> None:
    require(dtype is not x.dtype, f"its input is {dtype} already")
    check_castable("the cast", x.dtype, dtype)


def _reduction(x: Type, axes: Shape, keepdims: bool) -> None:
    fits = axes and axes == tuple(sorted(axes)) and axes[-1] < len(x.shape)
    require(fits, f"{axes} are not ascending axes of shape {x.shape}")


def _along(*types: Type, axis: int, **attrs: Any) -> None:
    """The inputs have `axis`, and agree in all others."""
    first = types[0].shape
    require(axis < len(first), f"shape {first} has no axis {axis}")
    for shape, _, _ in types[1:]:
        others = [(*each[:axis], *each[axis + 1 :], len(each)) for each in (first, shape)]
        require(others[0] == others[1], f"{first} and {shape} differ outside axis {axis}")


def _top(x: Type, axis: int, k: int, descending: bool) -> None:
    _along(x, axis=axis)
    require(k <= x.shape[axis], f"axis {axis} of shape {x.shape} does not have {k} elements")


def _scatter(x: Type, index: Type, values: Type, axis: int, **attrs: Any) -> None:
    _along(x, index, axis=axis)


def _transform(x: Type, axes: Shape, sizes: Shape, norm: str) -> None:
    fits = axes and len(axes) == len(sizes) and max(axes) < len(x.shape)
    require(fits, f"the axes {axes} and sizes {sizes} do not fit shape {x.shape}")


def _needs(count: int) -> Check:
    def check(*types: Type, needs: tuple[bool, ...]) -> None:
        require(len(needs) == count, f"needs must have {count} items")

    return check


def _gradient_of(op: str, grad: Type, *choices: Sequence[Any]) -> None:
    """`grad` has the shape of what the forward op gives, for one of the choices of arguments."""
    problem = ""
    for args in choices:
        try:
            (out,) = OPS[op].rule(*args).outputs
        except ShapeError as error:
            problem = str(error)
            continue
        if out and out.shape == grad.shape:
            return
        problem = f"a gradient of shape {grad.shape} does not fit a result of {out and out.shape}"
    raise ShapeError(problem)


def _image(shape: Shape, like: Type) -> Type:
    require(len(shape) == 4, f"shape must have 4 axes, not {shape}")
    return Type(shape, like.dtype)


def _conv_by_input(grad: Type, weight: Type, shape: Shape, **geometry: Any) -> None:
    _gradient_of("conv2d", grad, (_image(shape, grad), weight, None, *geometry.values()))


def _conv_by_weight(grad: Type, x: Type, shape: Shape, **geometry: Any) -> None:
    _gradient_of("conv2d", grad, (x, _image(shape, grad), None, *geometry.values()))


def _pool_by_input(op: str, grad: Type, x: Type, **geometry: Shape) -> None:
    _gradient_of(op, grad, *[(x, *geometry.values(), ceil_mode) for ceil_mode in (True, False)])


def _sum_pool_by_input(grad: Type, shape: Shape, **geometry: Shape) -> None:
    _pool_by_input("sum_pool2d", grad, _image(shape, grad), **geometry)


def _sgd(*types: Type | None, nesterov: bool) -> None:
    require(types[2] is None or types[4] is not None, "a velocity needs a step")


_CHECKS: dict[str, tuple[str, Check]] = {
    # Elementwise ops need an entry only where their rule does not say all.
    "cast": ("a:~", _cast),
    "nextafter": ("w:~ w:~", _nothing_more),
    "real imag conj": ("c:~", _nothing_more),
    "iota": ("", _iota),
    "random_bits random_uniform": ("i: i:", _nothing_more),
    "concat": ("e:~", _along),
    "sum prod": ("a:~", _reduction),
    "max min": ("o:~", _reduction),
    "argmax argmin argsort": ("o:~", _along),
    "cumulative_sum cumulative_prod": ("a:~", _along),
    "argtopk": ("o:~", _top),
    "searchsorted": ("o:N e:~", _nothing_more),
    "gather": ("a:~ i:~", _along),
    "scatter scatter_add": ("a:~ i:~ e:~", _scatter),
    "matmul": ("a:~MK e:~KN", _nothing_more),
    "inv det slogdet cholesky eigh eigvalsh eig eigvals": ("a:~NN", _nothing_more),
    "cofactors": ("f:~NN", _nothing_more),
    "solve": ("a:~NN e:~NK", _nothing_more),
    "pinv": ("a:~MN r:~", _nothing_more),
    "qr svd svdvals": ("a:~MN", _nothing_more),
    "fft ifft rfft irfft": ("a:~", _transform),
    "softmax log_softmax": ("f:*C", _nothing_more),
    "softmax_backward log_softmax_backward": ("f:*C f:*C", _nothing_more),
    "cross_entropy": ("f:NC i:N", _nothing_more),
    "cross_entropy_backward": ("f:N f:NC i:N", _nothing_more),
    "layer_norm": ("f:*C f:C f:C", _nothing_more),
    "layer_norm_backward": ("f:*C f:*C f:C s:* s:*", _needs(3)),
    "rms_norm": ("f:*C f:C", _nothing_more),
    "rms_norm_backward": ("f:*C f:*C f:C s:*", _needs(2)),
    "batch_norm": ("f:NC* r:C r:C", _nothing_more),
    "batch_norm_backward": ("f:NC* f:NC* r:C s:C s:C", _needs(3)),
    "linear": ("f:MK f:NK f:N", _nothing_more),
    "embedding": ("a:RC i:~", _nothing_more),
    "embedding_backward": ("f:*C i:*", _nothing_more),
    "attention": ("f:BHLE f:BHSE f:BHSV f:~", _nothing_more),
    "attention_backward": ("f:BHLV f:BHLE f:BHSE f:BHSV f:~ f:BHLV s:BHL", _nothing_more),
    "conv2d": ("f:NCHW f:OIKL f:O", _nothing_more),
    "conv2d_backward_input": ("f:NOPQ f:OIKL", _conv_by_input),
    "conv2d_backward_weight": ("f:NOPQ f:NCHW", _conv_by_weight),
    "max_pool2d sum_pool2d": ("f:NCHW", _nothing_more),
    "max_pool2d_backward": ("f:NCPQ f:NCHW", functools.partial(_pool_by_input, "max_pool2d")),
    "sum_pool2d_backward": ("f:NCPQ", _sum_pool_by_input),
    "sgd_step": ("f:* f:* f:* s: s:", _sgd),
    "adam_step": ("f:* f:* f:* f:* s: s:", _nothing_more),
}
CHECKS = {op: entry for names, entry in _CHECKS.items() for op in names.split()}
"""The pattern and the further check of each op."""


def checked(node: Node) -> Node:
    """Return a node, with its numbers of the kinds that launches take, or raise what is wrong.

    The node has no formulas, and is not fused.
    """
    found: Sequence[Type | None]
    if node.op in OPS and (node.op in CHECKS or OPS[node.op].schema.elementwise):
        node, found = _op(OPS[node.op], node)
    elif node.op in (*VIEWS, "write", "empty"):
        found = [_structural(node)]
    else:
        raise ShapeError("this op is unknown; the file may need a newer tenplug")
    inferred = [each and Value(each.shape, each.dtype) for each in found]
    if list(map(_type, inferred)) != list(map(_type, node.outputs)):
        raise ShapeError(f"it gives {inferred}, but the file says {reprlib.repr([*node.outputs])}")
    return node


def check_fused(node: Node) -> None:
    """Raise unless the body of a fused node is one that `Graphs.prepare` can be offered."""
    body = node.body
    chain = body[1:] if body[0].op in PRODUCTS else body
    require(all(map(is_elementwise, chain)), "only a product and elementwise ops can be fused")
    require(len({part.out.shape for part in body}) == 1, "the fused ops differ in shape")
    read = {value for part in body for value in part.reads}
    require(all(part.out in read for part in body[:-1]), "a fused op has no use")


def _type(value: Value | None) -> Type | None:
    return None if value is None else Type(value.shape, value.dtype)


def _structural(node: Node) -> Type:
    count = {"empty": 0, "write": 2}.get(node.op, 1)
    fits = len(node.reads) == len(node.inputs) == count and not node.scalars
    require(fits, f"it takes {count} tensors and no numbers")
    if node.op == "empty":
        check_attrs(node.attrs, ("shape", "dtype"))
        return Type(**node.attrs)
    x = node.inputs[0]
    if node.op != "write":
        return Type(viewed(node.op, node.attrs, x.shape), x.dtype)
    check_attrs(node.attrs, ("path",))
    target, value = Value(region(node.attrs["path"], x.shape), x.dtype), node.inputs[1]
    require(_type(target) == _type(value), f"cannot write {value} to a region of {target}")
    return Type(x.shape, x.dtype)


def _op(op: Op, node: Node) -> tuple[Node, Sequence[Type | None]]:
    check_attrs(node.attrs, [name for name in op.attrs if name != "device"])
    attrs = {name: node.attrs.get(name) for name in op.attrs}
    names = _input_names(op, len(node.inputs))
    types = [_input_type(op, name, x) for name, x in zip(names, node.inputs, strict=True)]
    require(node.reads or not names, "all of its inputs are numbers")
    if op.name in CHECKS:
        pattern, check = CHECKS[op.name]
        _match(pattern, names, types)
        check(*types, **{name: value for name, value in attrs.items() if name != "device"})

    wanted, outputs = op.rule(*types, *attrs.values())
    inexact = any(out and (out.dtype.floating or out.dtype.complex) for out in outputs)
    inputs = list(node.inputs)
    for position, (name, given, needed) in enumerate(zip(names, types, wanted, strict=True)):
        if given is None or needed is None:
            continue
        if given.weak:
            inputs[position] = _converter(op, needed, inexact)(inputs[position])
        elif given.dtype is not needed.dtype:
            raise DTypeError(f"{name} must be {needed.dtype}, not {given.dtype}")
        elif not stretches(given.shape, needed.shape):
            raise ShapeError(f"{name} of shape {given.shape} does not broadcast to {needed.shape}")
    return node._replace(inputs=tuple(inputs), scalars=_scalars(op, node)), outputs


def _input_names(op: Op, count: int) -> Sequence[str]:
    names = op.schema.inputs
    if names and names[0].startswith("*"):
        names = ("an input",) * max(count, 1)
    require(count == len(names), f"it takes {len(names)} inputs, not {count}")
    return names


def _input_type(op: Op, name: str, x: Any) -> Type | None:
    if type(x) is Value or (x is None and name.endswith("?")):
        return _type(x)
    if op.schema.elementwise and (dtype := number_dtype(x)):
        return Type((), dtype, weak=True)
    raise DTypeError(f"{name.rstrip('?')} must be a tensor, not {reprlib.repr(x)}")


def _match(pattern: str, names: Sequence[str], types: Types) -> None:
    words, sizes = pattern.split(), dict[str, Any]()
    for position, (name, given) in enumerate(zip(names, types, strict=True)):
        if given is None or given.weak:
            continue
        letter, _, axes = words[min(position, len(words) - 1)].partition(":")
        kind, fits = _DTYPES[letter]
        if not fits(given.dtype, types[0].dtype):
            raise DTypeError(f"{name.rstrip('?')} must be {kind}, not {given.dtype}")
        if not _bind(axes, given.shape, sizes):
            shapes = " and ".join(str(each.shape) for each in types if each)
            forms = " and ".join(_spelled(word[2:]) for word in words)
            raise ShapeError(f"its inputs must have shapes such as {forms}, not {shapes}")


def _bind(axes: str, shape: Shape, sizes: dict[str, Any]) -> bool:
    """Return whether `shape` fits `axes`, given the letters that are bound so far."""
    parts: list[Any] = list(shape)
    for position, letter in enumerate(axes):
        if letter in "*~" and len(shape) >= len(axes) - 1:
            end = position + len(shape) - len(axes) + 1
            parts[position:end] = [shape[position:end]]
    return len(parts) == len(axes) and all(
        letter == "~" or sizes.setdefault(letter, part) == part
        for letter, part in zip(axes, parts, strict=True)
    )


def _spelled(axes: str) -> str:
    return f"({', '.join('...' if letter in '*~' else letter for letter in axes)})"


def _scalars(op: Op, node: Node) -> tuple[Any, ...]:
    names = op.schema.scalars
    fits = len(node.scalars) == len(names) and all(map(number_dtype, node.scalars))
    require(fits, f"its scalars must be {len(names)} numbers")
    convert = converter(op.name, node.attrs["dtype"] if op.name == "fill" else float64)
    scalars: tuple[Any, ...] = tuple(map(convert, node.scalars))
    for name, value in zip(names, scalars, strict=True):
        require(not name.startswith("beta") or 0 <= value < 1, f"{name} must be in [0, 1)")
    return scalars
