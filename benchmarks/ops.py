"""Single ops: tiny adds, matrix products, and passes over 4M elements."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks import onnx_graphs
from benchmarks.libraries import framework
from benchmarks.rows import Work
from benchmarks.run import Timed
from benchmarks.workloads import Workload, as_array, calling, normal

SIDE = 2048
NBYTES = 4 * SIDE * SIDE


def _add(library: str, tracked: bool = False) -> list[Workload]:
    a, b = (framework(library).asarray(x).requires_grad_(tracked) for x in normal((16,), (16,)))

    def run(count: int) -> Any:
        # The operator stands in the loop itself: a call round it would cost as much as the add.
        for _ in itertools.repeat(None, count):
            out = a + b
        return out

    return [Workload(run, as_array)]


def _small_shapes() -> Iterator[tuple[int, ...]]:
    """Yield each shape of four axes once, from 16 elements upwards."""
    for size in itertools.count(16):
        factors = [each for each in range(1, size + 1) if size % each == 0]
        for a, b, c in itertools.product(factors, repeat=3):
            if size % (a * b * c) == 0:
                yield a, b, c, size // (a * b * c)


def _add_new_shapes(library: str) -> list[Workload]:
    xp, shapes, pairs = framework(library), _small_shapes(), []

    def prepare(count: int) -> None:
        pairs[:] = [
            tuple(map(xp.asarray, normal(shape, shape)))
            for shape in itertools.islice(shapes, count)
        ]

    def run(count: int) -> Any:
        for a, b in pairs:
            out = a + b
        return out

    return [Workload(run, as_array, prepare)]


def _matmul(m: int, k: int, n: int, flips: tuple[bool, bool], library: str) -> list[Workload]:
    arrays = normal((k, m) if flips[0] else (m, k), (n, k) if flips[1] else (k, n))
    if library == "onnxruntime":
        general = onnx_graphs.one_op("Gemm", arrays, transA=int(flips[0]), transB=int(flips[1]))
        return [general] if any(flips) else [general, onnx_graphs.one_op("MatMul", arrays)]
    if library != "NumPy":
        arrays = [framework(library).asarray(x, copy=True) for x in arrays]
    a, b = (x.T if flip else x for x, flip in zip(arrays, flips, strict=True))
    return [calling(lambda: a @ b)]


def _product(m: int, k: int, n: int, flips: tuple[bool, bool] = (False, False)) -> Timed:
    flipped = " and ".join(itertools.compress(("first", "second"), flips))
    return Timed(
        f"matmul {m}x{k}x{n}" + f", {flipped} transposed" * any(flips),
        1.05,
        ("PyTorch", "NumPy", "onnxruntime"),
        partial(_matmul, m, k, n, flips),
        Work(2 * m * k * n) if m > 1 else Work(read=4 * k * n),
    )


class _Pass(NamedTuple):
    title: str
    function: Callable[..., Any]  # Of `nn.functional`, the matrix, and two rows.
    op: str  # ONNX's name. If it reduces, it has an axis.
    axis: int | None = None


_PASSES = {
    "exp": _Pass("exp", lambda f, x, *_: x.exp(), "Exp"),
    "gelu": _Pass("gelu", lambda f, x, *_: f.gelu(x), "Gelu"),
    "softmax": _Pass("softmax", lambda f, x, *_: x.softmax(-1), "Softmax"),
    "layer-norm": _Pass(
        "layer norm", lambda f, x, *rows: f.layer_norm(x, (SIDE,), *rows), "LayerNormalization"
    ),
    "sum-0": _Pass("sum along axis 0", lambda f, x, *_: x.sum(0), "ReduceSum", 0),
    "sum-1": _Pass("sum along axis 1", lambda f, x, *_: x.sum(1), "ReduceSum", 1),
    "transpose": _Pass("transposed copy", lambda f, x, *_: x.T.contiguous(), "Transpose"),
}


def _pass(name: str, library: str) -> list[Workload]:
    _, function, op, axis = _PASSES[name]
    x, *rows = normal((SIDE, SIDE), (SIDE,), (SIDE,))
    if library != "onnxruntime":
        xp = framework(library)
        tensors = [xp.asarray(each, copy=True) for each in (x, *rows)]
        return [calling(function, xp.nn.functional, *tensors)]
    if axis is not None:
        return [onnx_graphs.one_op(op, [x], [np.array([axis])], keepdims=0)]
    return [onnx_graphs.one_op(op, [x], rows if name == "layer-norm" else ())]


ADDS = {
    "add": Timed("add of 16 elements", 0.5, ("PyTorch",), _add),
    "add-grad": Timed(
        "add of 16 elements, with gradient", 0.5, ("PyTorch",), partial(_add, tracked=True)
    ),
    "add-new": Timed(
        "small add of a shape never seen before", 10, ("PyTorch",), _add_new_shapes, count=200
    ),
}

PRODUCTS = {
    **{f"matmul-{side}": _product(side, side, side) for side in (256, 512, 1024, 2048)},
    "matmul-wide": _product(128, 384, 1536),
    "matmul-vector": _product(1, 768, 3072),
    "matmul-ragged": _product(1001, 515, 769),
    "matmul-ragged-small": _product(97, 211, 333),
    "matmul-tn": _product(1024, 1024, 1024, (True, False)),
    "matmul-nt": _product(1024, 1024, 1024, (False, True)),
    "matmul-tt": _product(1024, 1024, 1024, (True, True)),
}

PASSES = {
    name: Timed(
        f"{each.title}, {SIDE}x{SIDE}",
        1.0,
        ("PyTorch", "onnxruntime"),
        partial(_pass, name),
        Work(read=NBYTES, written=NBYTES if each.axis is None else 0),
    )
    for name, each in _PASSES.items()
}
