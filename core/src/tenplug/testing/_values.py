"""Running one trial: values against float64 NumPy, gradients against finite differences."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

import tenplug as tp
from tenplug.tensor.grad_mode import Scope
from tenplug.tensor.rules import component, promote, statistics_dtype
from tenplug.testing._case import Accuracy, Array, OpCase
from tenplug.testing._guards import Snapshot
from tenplug.testing._inputs import laid_out, sample
from tenplug.testing._tolerance import ROUNDING, Wrong, compare, doubled
from tenplug.testing._trials import Trial

_STEPS = (1e-6, 1e-8)  # The second is for when the first straddles a kink, such as a near tie.
_DIFFERENCE_TOLERANCE = 1e-6
_NUDGE = 2.0**-30


class Experiment:
    """A trial's inputs and exact results. They are worked out once, however often it is run."""

    def __init__(self, case: OpCase, trial: Trial) -> None:
        self.case, self.trial = case, trial
        self.rng = rng = np.random.default_rng(zlib.crc32(f"{case} {trial}".encode()))
        # Every other input stays contiguous half of the time, so that layouts also get mixed.
        self.layouts = [
            trial.layout if i % 2 == 0 or rng.random() < 0.5 else "contiguous"
            for i in range(len(trial.args))
        ]
        self.samples = [sample(rng, arg, trial.dtype, trial.special) for arg in trial.args]
        self.arrays: list[Array] = []
        self.weights: Array | None = None

    def run(self, device: tp.Device) -> None:
        """Raise `Wrong` unless the case holds on `device`."""
        pairs = [laid_out(*each, device) for each in zip(self.samples, self.layouts, strict=True)]
        tensors = [x for x, _ in pairs]
        self.arrays = [doubled(values, x.dtype) for x, values in pairs]
        snapshots = [Snapshot(x) for x in tensors]
        results = _as_tuple(self.case.function(*tensors))
        for position, (result, exact) in enumerate(zip(results, self.expected, strict=True)):
            what = f"Result {position}" if len(results) > 1 else "The result"
            self._check_dtype(what, result, exact, statistic=position > 0)
            sensitivity = functools.partial(self._sensitivity, position)
            compare(what, result, exact, self.case.accuracy, sensitivity)
        if self.trial.gradient:
            self._check_gradients(tensors, results[0])
        for position, snapshot in enumerate(snapshots):
            snapshot.check(f"input {position}", [snapshot.tensor] * snapshot.updated)

    @functools.cached_property
    def expected(self) -> list[Array]:
        return self._evaluate(self.arrays)

    def _evaluate(self, arrays: Sequence[Array]) -> list[Array]:
        with np.errstate(all="ignore"):
            results = self.case.expected(*[array.copy() for array in arrays])
        return [np.asarray(result) for result in _as_tuple(results)]

    def _sensitivity(self, position: int) -> float:
        rng = np.random.default_rng(0)
        nudged = [
            x * (1 + _NUDGE * rng.choice([-1, 1], x.shape)) if x.dtype.kind in "fc" else x
            for x in self.arrays
        ]
        change = np.asarray(abs(self._evaluate(nudged)[position] - self.expected[position]))
        return float(change[np.isfinite(change)].max(initial=0)) / _NUDGE

    def _check_dtype(self, what: str, result: tp.Tensor, exact: Array, statistic: bool) -> None:
        dtype = self.trial.dtype
        if dtype in ROUNDING and exact.dtype.kind in "fc":
            wanted = promote(dtype, tp.complex64) if exact.dtype.kind == "c" else component(dtype)
            if result.dtype not in (wanted, *[statistics_dtype(wanted)] * statistic):
                raise Wrong(f"{what} is {result.dtype}, not {wanted}.")

    def _check_gradients(self, tensors: Sequence[tp.Tensor], result: tp.Tensor) -> None:
        """Hold the device's gradients to float64 ones, and those to finite differences."""
        if not result.dtype.floating:
            return
        if self.weights is None:
            drawn = np.asarray(self.rng.uniform(-1, 1, result.shape))
            self.weights = drawn.astype(result.dtype.numpy).astype(float)
        for position, grad in self._gradients(tensors).items():
            exact = self.exact_gradients[position]
            compare(f"The gradient by input {position}", grad, exact, Accuracy.COMPOSED)

    @functools.cached_property
    def exact_gradients(self) -> dict[int, Array]:
        with tp.device("reference"), Scope("observer", None):
            found = self._gradients([tp.asarray(array) for array in self.arrays])
            gradients = {position: grad.numpy() for position, grad in found.items()}
        if self.trial.dtype is tp.float64:
            for position, gradient in gradients.items():
                self._check_slope(position, gradient)
        return gradients

    def _gradients(self, tensors: Sequence[tp.Tensor]) -> dict[int, tp.Tensor]:
        """Return the gradient of the weighted sum of the result, by each floating input."""
        leaves = [x.detach().requires_grad_(x.dtype.floating) for x in tensors]
        result = _as_tuple(self.case.function(*leaves))[0]
        result.backward(tp.asarray(self.weights, dtype=result.dtype, device=result.device))
        return {
            i: tp.zeros_like(x) if x.grad is None else x.grad
            for i, x in enumerate(leaves)
            if x.requires_grad
        }

    def _check_slope(self, position: int, gradient: Array) -> None:
        direction = np.asarray(self.rng.normal(size=gradient.shape))
        terms = gradient * direction
        allowed = _DIFFERENCE_TOLERANCE * max(float(np.linalg.norm(terms)), 1)

        def moved(step: float) -> Array:
            arrays = list(self.arrays)
            arrays[position] = np.asarray(arrays[position] + step * direction)
            return self._evaluate(arrays)[0]

        for step in _STEPS:
            slope = np.sum((moved(step) - moved(-step)) * self.weights) / (2 * step)
            if abs(terms.sum() - slope) <= allowed:
                return
        raise Wrong(
            f"The gradient by input {position} gives a slope of {terms.sum()} in a random"
            f" direction, where finite differences give {slope}."
        )


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)
