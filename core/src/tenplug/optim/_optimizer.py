"""What all optimizers share: parameter groups, state, and saving it.

What changes between steps, the learning rate and the step count, lives in 0-d tensors on the
parameter's device, so that a step is the same sequence of launches every time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from tenplug import ops
from tenplug.ops import Tensor, arguments
from tenplug.optim._group import Group
from tenplug.plugin._errors import StateDictError
from tenplug.tensor.batch import Batch
from tenplug.tensor.grad_mode import enable_grad, no_grad
from tenplug.tensor.rules import statistics_dtype

Params = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Mapping[str, Any]]
State = dict[str, Any]

_SWITCHES = ("amsgrad", "centered", "differentiable", "maximize", "nesterov")
"""Options that change the result if they are on. Other unknown keys are the user's own notes."""


class Hints(TypedDict, total=False):
    """PyTorch's choices among implementations, which give the same result. Here there is one."""

    foreach: bool | None
    fused: bool | None
    capturable: bool


class Optimizer:
    """The base of the optimizers. A subclass of your own overrides `step`, as in PyTorch.

    `params` are tensors, pairs (name, tensor), or dicts with a list of either under "params" and
    options that replace the `defaults` for those. PyTorch's `foreach`, `fused` and `capturable`
    are accepted and change nothing: a step is always fused where the backend can, and recordable.
    """

    def __init__(self, params: Params, defaults: Mapping[str, Any], **hints: Unpack[Hints]) -> None:
        if unknown := sorted(hints.keys() - Hints.__optional_keys__):
            raise TypeError(f"{self._name}: there is no option {unknown[0]!r}.")
        self.defaults = dict(defaults)
        self.param_groups: list[Group] = []
        self.state: defaultdict[Tensor, State] = defaultdict(dict)
        if isinstance(params, Tensor):
            raise TypeError(f"{self._name}: expected several tensors, such as [tensor], not one.")
        if not isinstance(params, Iterable):
            raise TypeError(
                f"{self._name}: expected tensors, such as model.parameters(), not a"
                f" {type(params).__name__}."
            )
        given = self._ordered(params)
        if not given:
            raise ValueError(f"{self._name}: there are no parameters to optimize.")
        for group in given if isinstance(given[0], Mapping) else [{"params": given}]:
            self.add_param_group(group)

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _check(self, options: Mapping[str, Any]) -> None:
        """Raise if the options of a group are wrong."""

    def _check_numbers(self, options: Mapping[str, Any], *names: str) -> None:
        for name in names:
            arguments.number(self._name, name, options[name], 0)

    def _moments(self, group: Group) -> tuple[str, ...]:
        """Return the names of the state tensors that have a parameter's shape."""
        return ()

    def _new_moment(self, param: Tensor, group: Group) -> Tensor:
        return ops.creation.zeros_like(param)

    def _advance(self, param: Tensor, grad: Tensor, state: State, group: Group) -> Sequence[Tensor]:
        """Return the next value of the parameter, and of each of its moments."""
        raise NotImplementedError(f"{self._name} does not define step().")

    def _update(
        self, param: Tensor, grad: Tensor, state: State, group: Group, batch: Batch
    ) -> None:
        """Write what `_advance` returns. An optimizer with a fused op adds that to `batch`."""
        batch.flush()
        wide = statistics_dtype(param.dtype)  # In float16, eps and small squares would be zero.
        moments = {name: state[name] for name in self._moments(group)}
        widened = state | {name: moment.to(wide) for name, moment in moments.items()}
        values = self._advance(param.to(wide), grad.to(wide), widened, group)
        for target, value in zip((param, *moments.values()), values, strict=True):
            target.copy_(value)

    def _ordered(self, given: Iterable[Any]) -> list[Any]:
        if isinstance(given, set | frozenset):
            raise TypeError(f"{self._name}: a set has no order, so its state could not be saved.")
        return list(given)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Start optimizing more parameters, with options of their own."""
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise TypeError(f"{self._name}: a group must be a dict with the key 'params'.")
        given = param_group["params"]
        names: dict[Tensor, str | None] = {}  # A tied weight that is listed twice counts once.
        for entry in [given] if isinstance(given, Tensor) else self._ordered(given):
            name, value = entry if isinstance(entry, tuple) and len(entry) == 2 else (None, entry)
            if not (param := arguments.tensor(self._name, value, "a parameter")).is_leaf:
                raise ValueError(
                    f"{self._name}: a tensor of shape {param.shape} is not a leaf, so it gets"
                    " no gradient."
                )
            names.setdefault(param, name)
        if not set(self._params()).isdisjoint(names):
            raise ValueError(f"{self._name}: a parameter cannot be in two groups.")
        group = self._group({**param_group, "params": list(names)})
        if any(names.values()):
            group["param_names"] = list(names.values())
        if "lr" in group:
            group.vary("lr")
        self._prepare(group)
        self.param_groups.append(group)

    def _prepare(self, group: Group) -> None:
        """Make the state that the group's first step will need."""
        for param in group["params"]:
            if param.requires_grad:
                self._state_of(param, group)

    def _group(self, options: Mapping[str, Any]) -> Group:
        for name in _SWITCHES:
            if options.get(name) and name not in self.defaults:
                raise ValueError(f"{self._name}: the option {name} is not supported.")
        options = {**self.defaults, **options}
        self._check(options)
        return Group(options)

    def _params(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def _state_of(self, param: Tensor, group: Group) -> State:
        """Return a parameter's state: made if need be, and moved if the parameter has been."""
        names = self._moments(group)
        if not names:
            return {}
        state, spec = self.state[param], param._spec
        first, counting = state.get(names[0]), statistics_dtype(spec.dtype)
        if (
            first is None
            or first._spec.device is not spec.device
            or first._spec.dtype is not spec.dtype
            or getattr(state.get("step"), "dtype", None) is not counting
            or not all(map(state.__contains__, names))
        ):
            # PyTorch's SGD counts no steps; if it has a momentum, it has taken at least one.
            step = state.get("step", int(first is not None))
            state["step"] = ops.creation.asarray(step, dtype=counting, device=param.device)
            for name in names:
                state[name] = (
                    state[name].to(param) if name in state else self._new_moment(param, group)
                )
        return state

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients of all parameters, or set them to zero."""
        ops.autograd.clear_grads(self._params(), set_to_none)

    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor | None:
        """Update each parameter that has a gradient, after calling `closure` for the loss."""
        loss = None if closure is None else enable_grad(closure)()
        self._step(None)
        return loss

    def _step_unless(self, skip: Tensor) -> None:
        """Take a step unless the 0-d `skip` is true. Only a user's own `step` has to read it."""
        if getattr(self.step, "__func__", None) is Optimizer.step:
            self._step(skip)
        elif not skip:
            self.step()

    @no_grad
    def _step(self, skip: Tensor | None) -> None:
        with Batch() as batch:
            for position, group in enumerate(self.param_groups):
                if not isinstance(group, Group):  # The user has put a plain dict there.
                    group = self.param_groups[position] = self._group(group)
                self._step_group(group, skip, batch)

    def _step_group(self, group: Group, skip: Tensor | None, batch: Batch) -> None:
        maximize = group.get("maximize")
        for param in group["params"]:
            if (grad := param.grad) is None:
                continue
            state = self._state_of(param, group)
            before = [] if skip is None else _copies(param, *state.values())
            if state:
                batch.into(ops.arithmetic.ADD, (state["step"],), state["step"], 1.0)
            if maximize:
                batch.settle(grad)
            self._update(param, -grad if maximize else grad, state, group, batch)
            if skip is not None:
                batch.flush()
                for x, old in before:
                    x.copy_(ops.comparisons.where(skip.to(x.device), old, x))

    def state_dict(self) -> dict[str, Any]:
        """Return the state and the options, with parameters as numbers. Tensors are not copied."""
        number = {param: position for position, param in enumerate(self._params())}
        return {
            "state": {number[p]: _detached(self.state[p]) for p in number if self.state.get(p)},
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
            # A switch that is missing was added after the state was saved.
            needed = [key for key, value in self.defaults.items() if not isinstance(value, bool)]
            problems += [f"the option {key} is missing" for key in needed if key not in saved]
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
            self._replace_state(param, group, state)

    def _replace_state(self, param: Tensor, group: Group, saved: State) -> None:
        old = self.state[param]
        state = self.state[param] = {
            name: value.to(param.device).clone() if isinstance(value, Tensor) else value
            for name, value in saved.items()
        }
        if state or param.requires_grad:
            self._state_of(param, group)
        # A compiled step holds the old tensors, and an earlier state dict their old elements.
        for name, value in state.items():
            if isinstance(value, Tensor) and isinstance(kept := old.get(name), Tensor):
                ops.autograd.rebind(kept, value)
                state[name] = kept

    def __repr__(self) -> str:
        groups = [{**group, "params": len(group["params"])} for group in self.param_groups]
        return f"{self._name}({', '.join(map(str, groups))})"


def _copies(*values: object) -> list[tuple[Tensor, Tensor]]:
    return [(x, x.clone()) for x in values if isinstance(x, Tensor)]


def _detached(state: State) -> State:
    return {name: x.detach() if isinstance(x, Tensor) else x for name, x in state.items()}


def decayed(param: Tensor, grad: Tensor, group: Group) -> Tensor:
    """Return the gradient with that of the weight decay added."""
    return grad + group["weight_decay"] * param if group["weight_decay"] else grad
