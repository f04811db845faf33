"""What all optimizers share: parameter groups, state, and saving it.

What changes between steps, the learning rate and the step count, lives in 0-d tensors on the
parameter's device, so that a step is the same sequence of launches every time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from tenplug import ops
from tenplug.hal._device import Device
from tenplug.ops import Tensor, arguments
from tenplug.plugin import DType
from tenplug.plugin._errors import StateDictError
from tenplug.tensor.grad_mode import enable_grad, no_grad
from tenplug.tensor.rules import statistics_dtype

Params = Iterable[Tensor] | Iterable[Mapping[str, Any]]
State = dict[str, Any]

_UNSUPPORTED = ("amsgrad", "maximize")
"""PyTorch's options that change the result. Other unknown keys are the user's own notes."""


class Group(dict[str, Any]):
    """Parameters with their options. Setting `group["lr"]` updates the tensors that hold it."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__()
        self._rates: dict[tuple[Device, DType], Tensor] = {}
        self.update(options)

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "lr":
            value = arguments.number("optimizer", "lr", value, 0)
            for rate in self._rates.values():
                rate.fill_(value)
        super().__setitem__(key, value)

    def update(self, *args: Any, **options: Any) -> None:
        for key, value in dict(*args, **options).items():
            self[key] = value

    def __ior__(self, options: Any) -> Self:  # type: ignore[override,misc]
        self.update(options)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Group, (dict(self),)

    def rate_for(self, param: Tensor) -> Tensor:
        """Return the learning rate as a tensor that can be used with `param`."""
        device, dtype = key = param.device, statistics_dtype(param.dtype)
        if key not in self._rates:
            self._rates[key] = ops.creation.full((), self["lr"], dtype=dtype, device=device)
        return self._rates[key]


class Optimizer:
    """The base of the optimizers. A subclass of your own overrides `step`, as in PyTorch.

    `params` are tensors, or dicts with a list of them under "params" and options that replace the
    `defaults` for those.
    """

    def __init__(self, params: Params, defaults: Mapping[str, Any]) -> None:
        self.defaults = dict(defaults)
        self.param_groups: list[Group] = []
        self.state: defaultdict[Tensor, State] = defaultdict(dict)
        if isinstance(params, Tensor):
            raise TypeError(f"{self._name}: expected several tensors, such as [tensor], not one.")
        given: list[Any] = list(params)
        if not given:
            raise ValueError(f"{self._name}: there are no parameters to optimize.")
        for group in given if isinstance(given[0], Mapping) else [{"params": given}]:
            self.add_param_group(group)

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _check(self, options: Mapping[str, Any]) -> None:
        """Raise if the options of a group are wrong."""

    def _moments(self, group: Group) -> tuple[str, ...]:
        """Return the names of the state tensors that have a parameter's shape."""
        return ()

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        raise NotImplementedError(f"{self._name} does not define step().")

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Start optimizing more parameters, with options of their own."""
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError(f"{self._name}: a set has no order, so its state could not be saved.")
        params = [given] if isinstance(given, Tensor) else list(given)
        for param in params:
            if not arguments.tensor(self._name, param, "a parameter").is_leaf:
                raise ValueError(
                    f"{self._name}: a tensor of shape {param.shape} is not a leaf, so it gets"
                    " no gradient."
                )
        if not set(self._params()).isdisjoint(params):
            raise ValueError(f"{self._name}: a parameter cannot be in two groups.")
        # A tied weight that is listed twice must still be updated once.
        group = self._group({**self.defaults, **param_group, "params": list(dict.fromkeys(params))})
        for param in group["params"]:
            if param.requires_grad:
                self._state_of(param, group)
        self.param_groups.append(group)

    def _group(self, options: Mapping[str, Any]) -> Group:
        for name in _UNSUPPORTED:
            if options.get(name) and name not in self.defaults:
                raise ValueError(f"{self._name}: the option {name} is not supported.")
        self._check(options)
        return Group(options)

    def _params(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def _state_of(self, param: Tensor, group: Group) -> State:
        """Return a parameter's state: made if need be, and moved if the parameter has been."""
        names = self._moments(group)
        if not names:
            return {}
        state, (device, dtype) = self.state[param], (param.device, param.dtype)
        first = state.get(names[0])
        if first is None or "step" not in state or (first.device, first.dtype) != (device, dtype):
            # PyTorch's SGD counts no steps; if it has a momentum, it has taken at least one.
            step = state.get("step", int(first is not None))
            state["step"] = ops.creation.asarray(step, dtype=statistics_dtype(dtype), device=device)
            for name in names:
                state[name] = (
                    state[name].to(param) if name in state else ops.creation.zeros_like(param)
                )
        return state

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients of all parameters, or set them to zero."""
        ops.autograd.clear_grads(self._params(), set_to_none)

    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor | None:
        """Update each parameter that has a gradient, after calling `closure` for the loss."""
        loss = None if closure is None else enable_grad(closure)()
        with no_grad():
            for position, group in enumerate(self.param_groups):
                if not isinstance(group, Group):  # The user has put a plain dict there.
                    group = self.param_groups[position] = self._group({**self.defaults, **group})
                for param in group["params"]:
                    if (grad := param.grad) is not None:
                        state = self._state_of(param, group)
                        if state:
                            ops.arithmetic.ADD.into((state["step"],), state["step"], 1.0)
                        self._update(param, grad, state, group)
        return loss

    def state_dict(self) -> dict[str, Any]:
        """Return the state and the options, with parameters as numbers. Tensors are not copied."""
        number = {param: position for position, param in enumerate(self._params())}
        return {
            "state": {number[p]: dict(self.state[p]) for p in number if self.state.get(p)},
            "param_groups": [
                {**group, "params": [number[p] for p in group["params"]]}
                for group in self.param_groups
            ],
        }

    @no_grad()
    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned. All is checked before anything changes."""
        if not isinstance(state_dict, Mapping) or {"state", "param_groups"} - state_dict.keys():
            raise StateDictError("load_state_dict: expected a dict of 'state' and 'param_groups'.")
        groups = state_dict["param_groups"]
        theirs, ours = (
            [len(group["params"]) for group in each] for each in (groups, self.param_groups)
        )
        if theirs != ours:
            raise StateDictError(
                f"load_state_dict: the groups have {theirs} parameters, not {ours}."
            )
        problems, loaded = [], []
        for group, saved in zip(self.param_groups, groups, strict=True):
            problems += [
                f"the option {key} is missing" for key in self.defaults if key not in saved
            ]
            merged = self._group({**group, **saved})
            for param, number in zip(group["params"], saved["params"], strict=True):
                state = state_dict["state"].get(number, {})
                for name in self._moments(merged) if state else ():
                    if not isinstance(moment := state.get(name), Tensor):
                        problems.append(f"{name} of parameter {number} is missing")
                    elif moment.shape != param.shape:
                        problems.append(
                            f"{name} of parameter {number} has shape {moment.shape},"
                            f" not {param.shape}"
                        )
                loaded.append((param, group, state))
        if problems:
            raise StateDictError(
                f"load_state_dict: {self._name} is unchanged, because {'; '.join(problems)}."
            )
        for group, saved in zip(self.param_groups, groups, strict=True):
            group.update(saved, params=group["params"])
        for param, group, state in loaded:
            self.state[param] = {
                name: value.to(param.device).clone() if isinstance(value, Tensor) else value
                for name, value in state.items()
            }
            if state or param.requires_grad:
                self._state_of(param, group)

    def __repr__(self) -> str:
        groups = [{**group, "params": len(group["params"])} for group in self.param_groups]
        return f"{self._name}({', '.join(map(str, groups))})"
