"""Methods that draw random numbers."""

# mypy: disable-error-code="misc"

from __future__ import annotations

from typing import TYPE_CHECKING

from tenplug import ops
from tenplug.plugin import _dtypes

if TYPE_CHECKING:
    from tenplug.ops.random import Generator
    from tenplug.tensor.tensor import Tensor


class Sampling:
    """Draws from the default generator of the tensor's device, unless another is given."""

    __slots__ = ()

    def multinomial(
        self: Tensor,
        num_samples: int,
        replacement: bool = False,
        *,
        generator: Generator | None = None,
    ) -> Tensor:
        """Return `tp.multinomial(self, ...)`."""
        return ops.sampling.multinomial(self, num_samples, replacement, generator=generator)

    def bernoulli(self: Tensor, *, generator: Generator | None = None) -> Tensor:
        """Return ones with the probabilities that this tensor holds, and zeros otherwise."""
        return ops.sampling.bernoulli(self, generator).to(self.dtype)

    def bernoulli_(
        self: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None
    ) -> Tensor:
        """Fill with ones with probability `p`, and zeros otherwise."""
        if isinstance(p, int | float):
            p = self.new_full(
                (), ops.arguments.number("bernoulli_", "p", p, 0, 1), dtype=_dtypes.float32
            )
        drawn = ops.sampling.bernoulli(p.expand(self.shape), generator)
        return ops.autograd.assign("bernoulli_", self, drawn)

    def uniform_(
        self: Tensor, low: float = 0.0, high: float = 1.0, *, generator: Generator | None = None
    ) -> Tensor:
        """Fill with values drawn evenly from [low, high)."""
        drawn = ops.random.uniform(
            self.shape, low, high, dtype=self.dtype, device=self.device, generator=generator
        )
        return ops.autograd.assign("uniform_", self, drawn)

    def normal_(
        self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
    ) -> Tensor:
        """Fill with values drawn from a normal distribution."""
        drawn = ops.random.normal(
            self.shape, mean, std, dtype=self.dtype, device=self.device, generator=generator
        )
        return ops.autograd.assign("normal_", self, drawn)

    def exponential_(
        self: Tensor, lambd: float = 1.0, *, generator: Generator | None = None
    ) -> Tensor:
        """Fill with values drawn from an exponential distribution with the rate `lambd`."""
        return ops.autograd.assign(
            "exponential_", self, ops.sampling.exponential(self, lambd, generator)
        )

    def random_(
        self: Tensor, low: int, high: int | None = None, *, generator: Generator | None = None
    ) -> Tensor:
        """Fill with integers drawn evenly from [low, high); from 0 if only one is given."""
        bounds = (0, low) if high is None else (low, high)
        drawn = ops.random.randint(
            *bounds, self.shape, dtype=self.dtype, device=self.device, generator=generator
        )
        return ops.autograd.assign("random_", self, drawn)
