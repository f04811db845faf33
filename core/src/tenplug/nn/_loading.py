"""Loading a state dict into a module: all of it, or nothing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from tenplug.ops import Tensor
from tenplug.plugin._errors import StateDictError
from tenplug.tensor.memory import Storage, may_overlap, storage_of

if TYPE_CHECKING:
    from tenplug.nn._module import Module


class IncompatibleKeys(NamedTuple):
    """The names that only the module has, and those that only the state dict has."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def load(
    module: Module, state: Mapping[str, Tensor], strict: bool, assign: bool
) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict: expected a dict, not {type(state).__name__}.")
    own = module._state()
    given = [name for name in own if name in state]
    # Writers of safetensors files keep one name of a tied weight, which then serves for all.
    values = {own[name]: state[name] for name in given}
    optional = {getattr(each, name) for each in module.modules() for name in each._optional}
    keys = IncompatibleKeys(
        [name for name, tensor in own.items() if tensor not in values and tensor not in optional],
        [name for name in state if name not in own],
    )
    problems = [f"{name} is missing" for name in keys.missing_keys if strict]
    problems += [f"{name} is unexpected" for name in keys.unexpected_keys if strict]
    problems += [
        f"{name} {problem}"
        for name in given
        if (problem := _misfit(own[name], state[name], assign))
    ]
    if problems:
        listed = "".join(f"\n  {problem}" for problem in problems)
        raise StateDictError(
            f"load_state_dict: {type(module).__name__} is unchanged, because{listed}"
        )
    if assign:
        module._rebind(_separate(values).get)
    else:
        _copy(values)
    return keys


def _misfit(target: Tensor, value: object, assign: bool) -> str | None:
    if not isinstance(value, Tensor):
        return f"is a {type(value).__name__}, not a Tensor"
    if value.shape != target.shape:
        return f"has shape {value.shape}, not {target.shape}"
    if assign and target.requires_grad and not value.dtype.floating:
        return f"is {value.dtype}, which cannot have a gradient"
    if not assign and value.dtype.complex and not target.dtype.complex:
        return f"is {value.dtype}, which {target.dtype} cannot hold"
    if not assign and target._spec.repeats:
        return "is a broadcast view in the module, and cannot be written"
    return None


def _copy(values: dict[Tensor, Tensor]) -> None:
    # A value may be another of the module's own tensors, which is about to be overwritten.
    written = {storage_of(target) for target in values}
    safe = [value.clone() if value._storage in written else value for value in values.values()]
    for target, value in zip(values, safe, strict=True):
        target.copy_(value)


def _separate(values: dict[Tensor, Tensor]) -> dict[Tensor, Tensor]:
    """Return the values, with copies where sharing them would tie weights that are not tied."""
    taken: dict[Storage, list[Tensor]] = {}
    result = {}
    for target, value in values.items():
        neighbours = taken.setdefault(storage_of(value), [])
        shared = value._spec.repeats or any(may_overlap(value, other) for other in neighbours)
        result[target] = value.clone() if shared else value.detach()
        neighbours.append(value)
    return result
