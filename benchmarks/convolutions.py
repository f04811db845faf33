"""Convolutions, each in both memory layouts."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.libraries import framework
from benchmarks.rows import Work
from benchmarks.run import Timed
from benchmarks.workloads import Workload, as_array, calling, normal


class _Convolution(NamedTuple):
    x: tuple[int, int, int, int] = (8, 64, 56, 56)
    weight: tuple[int, int, int, int] = (64, 64, 3, 3)
    stride: int = 1
    backward: bool = False
    winograd: bool = True

    @property
    def out(self) -> tuple[int, ...]:
        return self.x[0], self.weight[0], *(size // self.stride for size in self.x[2:])

    @property
    def groups(self) -> int:
        return self.x[1] // self.weight[1]

    @property
    def work(self) -> Work:
        if self.groups > 1:
            return Work(read=4 * math.prod(self.x), written=4 * math.prod(self.out))
        products = 3 if self.backward else 1
        return Work(products * 2 * math.prod(self.out) * math.prod(self.weight[1:]))


def _workload(case: _Convolution, xp: Any, order: tuple[int, ...]) -> Workload:
    def laid_out(array: Any) -> Any:
        stored = xp.asarray(np.ascontiguousarray(array.transpose(order)), copy=True)
        return stored.permute(*np.argsort(order).tolist()).detach()

    x, weight, grad = map(laid_out, normal(case.x, case.weight, case.out))
    options = {"stride": case.stride, "padding": case.weight[2] // 2, "groups": case.groups}
    forward = partial(xp.nn.functional.conv2d, x, weight, **options)
    if not case.backward:
        return calling(forward)
    x.requires_grad_(), weight.requires_grad_()

    def both() -> tuple[Any, ...]:
        x.grad = weight.grad = None
        (out := forward()).backward(grad)
        return out, x.grad, weight.grad

    def fetch(results: tuple[Any, ...]) -> Any:
        arrays = [as_array(each).ravel() for each in results]
        return np.concatenate([each / 2 ** np.round(np.log2(each.std())) for each in arrays])

    return calling(both)._replace(fetch=fetch)


def _set_up(case: _Convolution, library: str) -> list[Workload]:
    xp = framework(library)
    if library == "tenplug":
        xp.use_winograd_convolution(case.winograd)
    return [_workload(case, xp, order) for order in ((0, 1, 2, 3), (0, 2, 3, 1))]


def _case(title: str, target: float, **fields: Any) -> Timed:
    case = _Convolution(**fields)
    return Timed(title, target, ("PyTorch",), partial(_set_up, case), case.work)


CASES = {
    "conv-3x3": _case("conv 3x3", 0.5),
    "conv-3x3-backward": _case("conv 3x3, forward and backward", 0.7, backward=True),
    "conv-3x3-direct": _case("conv 3x3, Winograd off", 1.05, winograd=False),
    "conv-1x1": _case("conv 1x1", 1.0, x=(8, 256, 56, 56), weight=(64, 256, 1, 1)),
    "conv-7x7": _case(
        "conv 7x7, stride 2", 1.0, x=(8, 3, 224, 224), weight=(64, 3, 7, 7), stride=2
    ),
    "conv-depthwise": _case("depthwise conv 3x3", 1.0, x=(8, 128, 56, 56), weight=(128, 1, 3, 3)),
}
