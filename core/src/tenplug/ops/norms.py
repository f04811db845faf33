"""Layer and batch normalisation, which differ only in their axes, and RMS normalisation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tenplug.plugin._dtypes import float32
from tenplug.plugin._errors import ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.op import Op
from tenplug.tensor.rules import Type, Typing, cast_to, common_floating, statistics_dtype
from tenplug.tensor.tensor import Tensor

Needs = tuple[bool, bool, bool]


class _Norm(NamedTuple):
    """A normalisation: the axis that the weight lies along, and those that statistics span."""

    feature_axis: int
    spanned: Callable[[int], Shape]
    spread: Callable[[Tensor, Tensor], Tensor]  # The third output, from the variance and rstd.
    wide_weights: bool = False  # Whether float32 ones leave an input of half precision as it is.

    def _stay_wide(self, x: Type, *vectors: Type | None) -> bool:
        dtypes = {vector.dtype for vector in vectors if vector}
        return self.wide_weights and dtypes == {float32} and x.dtype.itemsize == 2

    def _others(self, rank: int) -> Shape:
        return tuple(axis for axis in range(rank) if axis != self.feature_axis % rank)

    def _aligned(self, vector: Tensor, rank: int) -> Tensor:
        return vector.reshape(-1, *[1] * (rank - 1 - self.feature_axis % rank))

    def _normalised(self, x: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        axes = self.spanned(x.ndim)
        mean = x.mean(axes, True)
        centred = x - mean
        # Take out the mean's rounding error too, which rstd would magnify where x hardly varies.
        centred = centred - centred.mean(axes, True)
        variance = (centred * centred).mean(axes, True)
        rstd = (variance + eps).rsqrt()
        return centred * rstd, mean, variance, rstd

    def rule(self, x: Type, weight: Type | None, bias: Type | None) -> Typing:
        for name, vector in (("weight", weight), ("bias", bias)):
            if vector and vector.shape != (x.shape[self.feature_axis],):
                raise ShapeError(
                    f"a {name} of shape {vector.shape} does not fit an input of shape {x.shape}."
                )
        dtype, axes = common_floating(input=x, weight=weight, bias=bias), self.spanned(len(x.shape))
        statistic = Type(
            tuple(n for axis, n in enumerate(x.shape) if axis not in axes), statistics_dtype(dtype)
        )
        out = Type(x.shape, x.dtype if self._stay_wide(x, weight, bias) else dtype)
        return Typing([out, *cast_to(dtype, weight, bias)], [out, statistic, statistic])

    def forward(
        self, x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
    ) -> tuple[Tensor, ...]:
        out, mean, variance, rstd = self._normalised(x, eps)
        if weight is not None:
            out = out * self._aligned(weight, x.ndim)
        if bias is not None:
            out = out + self._aligned(bias, x.ndim)
        axes = self.spanned(x.ndim)
        return out, mean.squeeze(axes), self.spread(variance, rstd).squeeze(axes)

    def backward_rule(
        self, grad: Type, x: Type, weight: Type | None, mean: Type, spread: Type, needs: Needs
    ) -> Typing:
        dtype = float32 if self._stay_wide(grad, weight) else grad.dtype
        vector = Type((x.shape[self.feature_axis],), dtype)
        outputs = [
            out if needed else None
            for out, needed in zip((grad, vector, vector), needs, strict=True)
        ]
        return Typing(
            [*cast_to(grad.dtype, grad, x), *cast_to(dtype, weight), mean, spread], outputs
        )

    def backward(
        self,
        grad: Tensor,
        x: Tensor,
        weight: Tensor | None,
        mean: Tensor,
        spread: Tensor,
        eps: float,
        needs: Needs,
    ) -> tuple[Any, ...]:
        # The saved statistics are constants, so a second derivative needs them computed afresh.
        unit, _, _, rstd = self._normalised(x, eps)
        axes, others = self.spanned(x.ndim), self._others(x.ndim)
        scaled = grad if weight is None else grad * self._aligned(weight, x.ndim)
        return (
            rstd * (scaled - scaled.mean(axes, True) - unit * (scaled * unit).mean(axes, True))
            if needs[0]
            else None,
            (grad * unit).sum(others) if needs[1] else None,
            grad.sum(others) if needs[2] else None,
        )


_LAYER = _Norm(-1, lambda rank: (rank - 1,), lambda variance, rstd: rstd)
_LAYER_NORM_BACKWARD = Op("layer_norm_backward", _LAYER.backward_rule, None, _LAYER.backward)
LAYER_NORM = Op(
    "layer_norm",
    _LAYER.rule,
    lambda grad, x, weight, mean, rstd, eps, needs: _LAYER_NORM_BACKWARD.apply(
        grad, x, weight, mean, rstd, eps, needs
    ),
    _LAYER.forward,
)

_BATCH = _Norm(1, lambda rank: (0, *range(2, rank)), lambda variance, rstd: variance, True)
_BATCH_NORM_BACKWARD = Op(
    "batch_norm_backward", _BATCH.backward_rule, None, _BATCH.backward, weights=slice(2, 3)
)
BATCH_NORM = Op(
    "batch_norm",
    _BATCH.rule,
    lambda grad, x, weight, mean, variance, eps, needs: _BATCH_NORM_BACKWARD.apply(
        grad, x, weight, mean, variance, eps, needs
    ),
    _BATCH.forward,
    weights=slice(1, 3),
)


def _rms_rule(x: Type, weight: Type | None) -> Typing:
    typing = _LAYER.rule(x, weight, None)
    return Typing(typing.inputs[:2], typing.outputs[:2])


def _rms_rstd(x: Tensor, eps: float) -> Tensor:
    return ((x * x).mean(-1, True) + eps).rsqrt()


def _rms_norm(x: Tensor, weight: Tensor | None, eps: float) -> tuple[Tensor, Tensor]:
    rstd = _rms_rstd(x, eps)
    return x * rstd if weight is None else x * rstd * weight, rstd[..., 0]


def _rms_backward_rule(
    grad: Type, x: Type, weight: Type | None, rstd: Type, needs: tuple[bool, bool]
) -> Typing:
    outputs = [grad if needs[0] else None, Type(x.shape[-1:], grad.dtype) if needs[1] else None]
    return Typing([*cast_to(grad.dtype, grad, x, weight), rstd], outputs)


def _rms_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    rstd: Tensor,
    eps: float,
    needs: tuple[bool, bool],
) -> tuple[Tensor | None, Tensor | None]:
    rstd = _rms_rstd(x, eps)  # Afresh, as in `_Norm.backward`.
    unit, scaled = x * rstd, grad if weight is None else grad * weight
    return (
        rstd * (scaled - unit * (scaled * unit).mean(-1, True)) if needs[0] else None,
        (grad * unit).sum(tuple(range(x.ndim - 1))) if needs[1] else None,
    )


_RMS_NORM_BACKWARD = Op("rms_norm_backward", _rms_backward_rule, None, _rms_backward)
RMS_NORM = Op(
    "rms_norm",
    _rms_rule,
    lambda grad, x, weight, rstd, eps, needs: _RMS_NORM_BACKWARD.apply(
        grad, x, weight, rstd, eps, needs
    ),
    _rms_norm,
)
