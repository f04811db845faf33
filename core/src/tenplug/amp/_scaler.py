"""Loss scaling (Micikevicius et al., 2018), with every decision taken on the device."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tenplug import ops
from tenplug.hal._device import DeviceLike
from tenplug.ops import Tensor, arguments
from tenplug.plugin._dtypes import bool_, float16, float32, int64
from tenplug.plugin._errors import DTypeError, StateDictError
from tenplug.tensor.grad_mode import no_grad
from tenplug.tensor.rules import integer

if TYPE_CHECKING:
    from tenplug.optim import Optimizer

_KEYS = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")


def _check(op: str, scale: float, growth: float, backoff: float, interval: int) -> None:
    for name, value, low, high in (
        ("the scale", scale, 0, math.inf),
        ("growth_factor", growth, 1, math.inf),
        ("backoff_factor", backoff, 0, 1),
        ("growth_interval", integer(op, "growth_interval", interval), 0, math.inf),
    ):
        if not low < arguments.number(op, name, value) < high:
            raise ValueError(f"{op}: {name} must be above {low} and below {high}, not {value!r}.")


class GradScaler:
    """Multiplies the loss by a large number, so that float16 gradients do not round to zero.

    A training step is `scaler.scale(loss).backward()`, `scaler.step(optimizer)` and
    `scaler.update()`. If a gradient overflows, the step changes neither a parameter nor any state
    of the optimizer, and the scale shrinks. None of the three waits for the device.

    Args:
        device: Where the scale is kept; by default the current device.
        growth_factor: What the scale grows by after `growth_interval` good steps in a row.
        backoff_factor: What it shrinks by after an overflow.
        enabled: With False, `step` is the optimizer's own and the other methods do nothing.
    """

    def __init__(
        self,
        device: DeviceLike = None,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        _check("GradScaler", init_scale, growth_factor, backoff_factor, growth_interval)
        self._growth, self._backoff, self._interval = growth_factor, backoff_factor, growth_interval
        self._enabled = enabled
        if enabled:
            self._scale = ops.creation.full((), init_scale, dtype=float32, device=device)
            self._good_steps = ops.creation.zeros((), dtype=int64, device=device)
        # Since the last update: whether each unscaled optimizer overflowed, and which have stepped.
        self._overflows: dict[Optimizer, Tensor] = {}
        self._stepped: set[Optimizer] = set()

    def scale(self, outputs: Any) -> Any:
        """Return a loss, or each in a list or tuple, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, list | tuple):
            return (list if isinstance(outputs, list) else tuple)(map(self.scale, outputs))
        loss = arguments.tensor("scale", outputs, "the loss")
        return loss * self._scale.to(loss.device)

    @no_grad
    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients by the scale now, so as to clip or read them before `step`."""
        if not self._enabled:
            return
        if optimizer in self._overflows:
            raise RuntimeError(
                "unscale_: this optimizer has been unscaled since the last update()."
            )
        params = [param for group in optimizer.param_groups for param in group["params"]]
        grads = [param.grad for param in params if param.grad is not None and param.size]
        if any(grad.dtype is float16 for grad in grads):
            raise DTypeError(
                "unscale_: float16 gradients would round to zero again. Keep the weights in"
                " float32, and compute in float16 with tp.autocast."
            )
        device, inverse = self._scale.device, 1 / self._scale
        finite = ops.creation.ones((), dtype=bool_, device=device)
        for grad in grads:
            grad *= inverse.to(grad.device)
            finite = finite & (ops.reductions.max(abs(grad)) < math.inf).to(device)
        self._overflows[optimizer] = ~finite

    def step(self, optimizer: Optimizer) -> None:
        """Unscale the gradients if that is still to do, and take a step if all are finite.

        For an optimizer with a `step` method of your own, this has to wait for the device.
        """
        if not self._enabled:
            optimizer.step()
            return
        if optimizer in self._stepped:
            raise RuntimeError("step: this optimizer has been stepped since the last update().")
        if optimizer not in self._overflows:
            self.unscale_(optimizer)
        optimizer._step_unless(self._overflows[optimizer])
        self._stepped.add(optimizer)

    @no_grad
    def update(self, new_scale: float | Tensor | None = None) -> None:
        """End a training step: adapt the scale to what it found, or set it to `new_scale`."""
        if not self._enabled:
            return
        if isinstance(new_scale, Tensor):
            self._scale.copy_(new_scale)
        elif new_scale is not None:
            _check("update", new_scale, self._growth, self._backoff, self._interval)
            self._scale.fill_(new_scale)
        elif not self._overflows:
            raise RuntimeError("update: there has been no step() since the last update().")
        else:
            self._adapt(ops.reductions.any(ops.joining.stack(list(self._overflows.values()))))
        self._overflows.clear()
        self._stepped.clear()

    def _adapt(self, overflow: Tensor) -> None:
        where, scale, good = ops.comparisons.where, self._scale, self._good_steps + 1
        due = good >= self._interval
        changed = where(overflow, scale * self._backoff, where(due, scale * self._growth, scale))
        # From zero or infinity there would be no way back.
        scale.copy_(where((changed < math.inf) & (1 / changed < math.inf), changed, scale))
        self._good_steps.copy_(where(overflow | due, 0, good))

    def get_scale(self) -> float:
        """Return the scale, or 1 if scaling is off. This waits for the device."""
        return float(self._scale) if self._enabled else 1.0

    def is_enabled(self) -> bool:
        """Return whether scaling is on."""
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        """Return the scale, the options and the count of good steps; nothing if scaling is off."""
        if not self._enabled:
            return {}
        options = self._growth, self._backoff, self._interval
        return dict(zip(_KEYS, (self.get_scale(), *options, int(self._good_steps)), strict=True))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned, unless scaling is off."""
        if not self._enabled:
            return
        if missing := [key for key in _KEYS if key not in state_dict]:
            raise StateDictError(
                f"load_state_dict: GradScaler is unchanged, because {missing} are missing."
            )
        scale, growth, backoff, interval, good_steps = (state_dict[key] for key in _KEYS)
        _check("load_state_dict", scale, growth, backoff, interval)
        self._good_steps.fill_(integer("load_state_dict", "_growth_tracker", good_steps))
        self._scale.fill_(scale)
        self._growth, self._backoff, self._interval = growth, backoff, interval
