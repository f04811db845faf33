"""cuDNN's plans: what each depends on, and how few of them are built."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

from tenplug.plugin import BackendUnavailable, Call
from tenplug_cuda import _native
from tenplug_cuda._library_calls import OptionalLibrary
from tenplug_cuda._nvrtc import nvrtc
from tenplug_cuda._recipe import Operand, Recipe, Shape, View

# With an older one, the frontend uploads from a temporary at each backward pass of attention, which
# a CUDA graph cannot replay.
CUDNN = OptionalLibrary(
    "libcudnn.so.9",
    "nvidia-cudnn-cu13>=9.15.1,<10",
    "convolutions and attention",
    _native.load_cudnn,
    ("cudnnGetVersion", (9, 15, 1)),
)

_MOST_SETTLED = 4
"""How many sizes one layer may have kernels compiled for, at about a second each."""


class Problem(NamedTuple):
    """All that a plan depends on: `Problem` in libraries/cudnn_plans.h.

    Attributes:
        tensors: The shape and strides of each.
    """

    op: str
    dtype: str
    tf32: bool
    deterministic: bool
    tensors: tuple[tuple[Shape, Shape], ...]
    may_compile: bool = True
    stride: Shape = ()
    padding: Shape = ()
    dilation: Shape = ()
    causal: bool = False
    masked: bool = False
    padded: bool = False


def problem_of(call: Call, views: Sequence[View]) -> Problem:
    tensors = tuple((view.shape, view.strides) for view in views)
    dtype = views[0].dtype.name
    tf32 = call.modes.tf32 and dtype == "float32"
    return Problem(call.op, dtype, tf32, call.modes.deterministic, tensors)


def add_step(
    recipe: Recipe, problem: Problem, views: Sequence[View], scale: Operand | None = None
) -> bool:
    """Add the call into cuDNN, or return False if it has no engine for the problem."""
    plan = _plan(recipe.call.device.index, problem)
    if plan is not None:
        scratch = recipe.scratch(plan.scratch) if plan.scratch else None
        recipe.steps.append(plan.step([view.at for view in views], scale, scratch))
    return plan is not None


def is_settled(call: Call, layer: Hashable, sizes: Hashable) -> bool:
    """Return whether `sizes` are among the first few that this kind of layer is called with.

    Other sizes probably change at every call, so they must not cost a compilation each. When
    results must repeat, they must not depend on earlier calls either, so no size counts as settled.
    """
    if call.modes.deterministic:
        return False
    seen = _sizes_seen((call.op, call.device.index, call.specs[0].dtype, layer))
    if len(seen) < _MOST_SETTLED:
        seen.add(sizes)
    return sizes in seen


@lru_cache(maxsize=4096)
def _sizes_seen(layer: Hashable) -> set[Hashable]:
    return set()


@lru_cache(maxsize=4096)  # A launch holds on to its own plan.
def _plan(device: int, problem: Problem) -> _native.CudnnPlan | None:
    if problem.may_compile:
        # cuDNN finds NVRTC by itself, but not the library of built-ins that NVRTC needs.
        with contextlib.suppress(BackendUnavailable):
            nvrtc()
    try:
        return _native.plan_graph(device, problem)
    except _native.CudnnBuildError as error:
        message = f"cuda: {problem.op} will be slow: cuDNN could not build its kernel. {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return None
