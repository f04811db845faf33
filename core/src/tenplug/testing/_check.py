"""Running a case: values against float64 NumPy, gradients against finite differences."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Sequence

import numpy as np

import tenplug as tp
from tenplug.plugin import DType
from tenplug.tensor.rules import component, promote
from tenplug.testing._case import LAYOUTS, Arg, Array, Case, Shape, laid_out, sample

# The error allowed of one rounded result: about eight units in the last place of float32, and
# two of the half types. Results of sums, and gradients, get the multiple beside it.
_TOLERANCE = {
    tp.float64: (1e-13, 100),
    tp.float32: (1e-6, 10),
    tp.complex128: (1e-13, 100),
    tp.complex64: (1e-6, 10),
    tp.float16: (2e-3, 4),
    tp.bfloat16: (1.6e-2, 4),
}

_STEPS = (1e-6, 1e-8)  # The second is for when the first straddles a kink, such as a near tie.
_DIFFERENCE_TOLERANCE = 1e-6
_LARGE = 20_000
"""Above this many elements an input is there for its size, and gets fewer dtypes and layouts."""


def check(case: Case, device: tp.Device | str | None = None) -> None:
    """Raise AssertionError unless `case` holds on `device`, in each of its dtypes and layouts."""
    where = tp.device(device)
    rng = np.random.default_rng(zlib.crc32(case.name.encode()))
    for args in case.inputs:
        shapes = [arg.shape if isinstance(arg, Arg) else arg for arg in args]
        large = any(np.prod(shape) > _LARGE for shape in shapes)
        for dtype in case.dtypes:
            thorough = dtype in (tp.float32, tp.int64) or len(case.dtypes) == 1
            if large and not thorough:
                continue
            layouts = LAYOUTS if thorough and not large else LAYOUTS[:2]
            for layout, special in itertools.product(layouts, {False, case.special}):
                try:
                    _check_once(case, args, dtype, layout, special, where, rng)
                except Exception as error:
                    values = "special values" if special else "ordinary values"
                    error.add_note(
                        f"In case {case} on {where}: {dtype} {shapes}, {layout}, {values}."
                    )
                    raise


def _check_once(
    case: Case,
    args: Sequence[Arg | Shape],
    dtype: DType,
    layout: str,
    special: bool,
    device: tp.Device,
    rng: np.random.Generator,
) -> None:
    # Every other input stays contiguous half of the time, so that layouts also get mixed.
    layouts = [
        layout if i % 2 == 0 or rng.random() < 0.5 else "contiguous" for i in range(len(args))
    ]
    pairs = [
        laid_out(sample(rng, arg, dtype, special), each, device)
        for arg, each in zip(args, layouts, strict=True)
    ]
    tensors = [tensor for tensor, _ in pairs]
    arrays = [_doubled(values, x.dtype) for x, values in pairs]
    with np.errstate(all="ignore"), device:
        expected = np.asarray(case.expected(*[array.copy() for array in arrays]))
        _dirty(expected.size * dtype.itemsize)
        result = case.function(*tensors)
        if dtype in _TOLERANCE and expected.dtype.kind in "fc":
            wanted = (
                promote(dtype, tp.complex64) if expected.dtype.kind == "c" else component(dtype)
            )
            if result.dtype is not wanted:
                raise AssertionError(f"The result is {result.dtype}, not {wanted}.")
        _compare("The result", result, expected, case.pointwise)
        # A broadcast input is full of ties, where some gradients are not defined.
        smooth = not special and layout != "broadcast"
        if case.gradient and dtype.floating and smooth and result.dtype.floating:
            _check_gradients(case, tensors, arrays, result, rng)


def _doubled(values: Array, dtype: DType) -> Array:
    """Return a copy, in double precision if `dtype` is inexact."""
    wide = np.complex128 if dtype.complex else np.float64 if dtype.floating else values.dtype
    return values.astype(wide)


def _dirty(nbytes: int) -> None:
    """Leave NaN in the memory that the result is likely to get, to expose unwritten elements."""
    tp.asarray(np.full(nbytes, 0xFF, np.uint8))


def _compare(what: str, tensor: tp.Tensor, expected: Array, pointwise: bool) -> None:
    if tensor.shape != expected.shape:
        raise AssertionError(f"{what} has shape {tensor.shape}, not {expected.shape}.")
    got = tensor.numpy()
    if tensor.dtype in _TOLERANCE:
        tolerance, for_sums = _TOLERANCE[tensor.dtype]
        expected = _doubled(expected, tensor.dtype)
        rounded = _doubled(expected.astype(got.dtype), tensor.dtype)
        got, finite = _doubled(got, tensor.dtype), np.isfinite(rounded)
        scale = abs(expected) if pointwise else abs(expected[finite]).max(initial=0)
        allowed = tolerance * (1 if pointwise else for_sums) * np.maximum(scale, 1)
        right = np.where(finite, abs(got - expected) <= allowed, got == rounded)
        right |= np.isnan(got) & np.isnan(expected)
    elif got.dtype != expected.dtype:
        raise AssertionError(f"{what} is {tensor.dtype}, not {expected.dtype}.")
    else:
        right = got == expected
    if not right.all():
        at = tuple(np.argwhere(~right)[0].tolist())
        raise AssertionError(
            f"{what} is wrong in {np.sum(~right)} of {right.size} elements; at {at} it is"
            f" {got[at]}, not {expected[at]}."
        )


def _gradients(case: Case, tensors: Sequence[tp.Tensor], weights: Array) -> dict[int, tp.Tensor]:
    """Return the gradient of the weighted sum of the result, by each floating input."""
    leaves = [x.detach().requires_grad_(x.dtype.floating) for x in tensors]
    result = case.function(*leaves)
    result.backward(tp.asarray(weights, dtype=result.dtype, device=result.device))
    return {
        i: tp.zeros_like(x) if x.grad is None else x.grad
        for i, x in enumerate(leaves)
        if x.requires_grad
    }


def _check_gradients(
    case: Case,
    tensors: Sequence[tp.Tensor],
    arrays: Sequence[Array],
    result: tp.Tensor,
    rng: np.random.Generator,
) -> None:
    """Hold the device's gradients to float64 ones, and those to finite differences."""
    weights = np.asarray(rng.uniform(-1, 1, result.shape)).astype(result.dtype.numpy).astype(float)
    with tp.device("reference"):
        exact = _gradients(case, [tp.asarray(array) for array in arrays], weights)
    for position, grad in _gradients(case, tensors, weights).items():
        wanted = exact[position].numpy()
        _compare(f"The gradient by input {position}", grad, wanted, pointwise=False)
        if grad.dtype is not tp.float64:
            continue
        direction = np.asarray(rng.normal(size=wanted.shape))
        terms = wanted * direction
        allowed = _DIFFERENCE_TOLERANCE * max(float(np.linalg.norm(terms)), 1)
        for step in _STEPS:
            ahead, behind = (
                case.expected(
                    *[
                        x + move * direction if i == position else x.copy()
                        for i, x in enumerate(arrays)
                    ]
                )
                for move in (step, -step)
            )
            slope = np.sum((ahead - behind) * weights) / (2 * step)
            if abs(terms.sum() - slope) <= allowed:
                break
        else:
            raise AssertionError(
                f"The gradient by input {position} gives a slope of {terms.sum()} in a random"
                f" direction, where finite differences give {slope}."
            )
