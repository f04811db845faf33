"""Weights that a hook derives from other members before each call of their module."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypeVar

from tenplug import ops
from tenplug.nn import init
from tenplug.nn._convolution import ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from tenplug.nn._distances import normalize
from tenplug.nn._module import Module
from tenplug.nn._parameter import Parameter
from tenplug.ops import Tensor, arguments
from tenplug.tensor.grad_mode import no_grad
from tenplug.tensor.rules import axis_of

Layer = TypeVar("Layer", bound=Module)


@dataclass
class _Derivation(ABC):
    """A forward pre-hook that sets the attribute `name`."""

    name: str

    @abstractmethod
    def weight(self, module: Module, *, training: bool) -> Tensor: ...

    def member(self, module: Module, suffix: str) -> Tensor:
        found: Tensor = getattr(module, f"{self.name}_{suffix}")
        return found

    def __call__(self, module: Module, args: Any) -> None:
        setattr(module, self.name, self.weight(module, training=module.training))

    def install(self, module: Layer, **parameters: Parameter) -> Layer:
        delattr(module, self.name)
        for suffix, parameter in parameters.items():
            module.register_parameter(f"{self.name}_{suffix}", parameter)
        setattr(module, self.name, self.weight(module, training=False))
        module.register_forward_pre_hook(self)
        return module

    @classmethod
    def remove(cls, op: str, module: Layer, name: str, *suffixes: str) -> Layer:
        for hook in module._hooks:
            if isinstance(found := hook.function, cls) and found.name == name:
                break
        else:
            raise ValueError(f"{op}: {type(module).__name__}.{name} has no such norm.")
        weight = found.weight(module, training=False)
        trained = found.member(module, suffixes[0]).requires_grad
        module._hooks = tuple(each for each in module._hooks if each is not hook)
        for suffix in suffixes:
            delattr(module, f"{name}_{suffix}")
        module.register_parameter(name, Parameter(weight, trained))
        return module


@dataclass
class _WeightNorm(_Derivation):
    axis: int | None

    def length(self, v: Tensor) -> Tensor:
        if self.axis is None:
            return v.norm()
        return v.norm(dim=[axis for axis in range(v.ndim) if axis != self.axis], keepdim=True)

    def weight(self, module: Module, *, training: bool) -> Tensor:
        v = self.member(module, "v")
        return v * (self.member(module, "g") / self.length(v))


def weight_norm(module: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    """Split a parameter into its lengths `weight_g` and its directions `weight_v`.

    Each position along `dim` has a length of its own. With None or, as in PyTorch, with -1, the
    whole has one.
    """
    weight = module.get_parameter(name)
    axis = None if dim is None or dim == -1 else axis_of("weight_norm", dim, weight.ndim)
    hook, trained = _WeightNorm(name, axis), weight.requires_grad
    lengths = Parameter(hook.length(weight.detach()), trained)
    return hook.install(module, g=lengths, v=Parameter(weight, trained))


def remove_weight_norm(module: Layer, name: str = "weight") -> Layer:
    """Undo `weight_norm`, keeping the weight that it now gives."""
    return _WeightNorm.remove("remove_weight_norm", module, name, "v", "g")


@dataclass
class _SpectralNorm(_Derivation):
    axis: int
    iterations: int
    eps: float

    def unit(self, x: Tensor) -> Tensor:
        return normalize(x, dim=0, eps=self.eps)

    def weight(self, module: Module, *, training: bool) -> Tensor:
        weight, u, v = (self.member(module, suffix) for suffix in ("orig", "u", "v"))
        matrix = weight.movedim(self.axis, 0).reshape(u.size, v.size)
        with no_grad():
            for _ in range(self.iterations if training else 0):
                v.copy_(self.unit(u @ matrix))
                u.copy_(self.unit(matrix @ v))
        # Copies, since the module may be called again before the backward pass.
        return weight / (u.clone() @ (matrix @ v.clone()))


def spectral_norm(
    module: Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Layer:
    """Divide a parameter, renamed `weight_orig`, by its largest singular value.

    Each call in training refines the estimate, which lives in the buffers `weight_u` and
    `weight_v`. `dim` is the axis of the outputs: by default 0, or 1 for a transposed convolution.
    """
    op, weight = "spectral_norm", module.get_parameter(name)
    if dim is None:
        dim = int(isinstance(module, ConvTranspose1d | ConvTranspose2d | ConvTranspose3d))
    hook = _SpectralNorm(
        name,
        axis_of(op, dim, weight.ndim),
        arguments.count(op, "n_power_iterations", n_power_iterations, 1),
        arguments.number(op, "eps", eps, 0),
    )
    rows = weight.shape[hook.axis]
    for suffix, size in (("u", rows), ("v", weight.size // max(rows, 1))):
        start = ops.creation.ones(size, dtype=weight.dtype, device=weight.device)
        module.register_buffer(f"{name}_{suffix}", hook.unit(init.normal_(start)))
    return hook.install(module, orig=weight)


def remove_spectral_norm(module: Layer, name: str = "weight") -> Layer:
    """Undo `spectral_norm`, keeping the weight that it now gives."""
    return _SpectralNorm.remove("remove_spectral_norm", module, name, "orig", "u", "v")
