"""Collections of samples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from tenplug.ops import Tensor, arguments
from tenplug.plugin._errors import ShapeError

Sample = TypeVar("Sample", covariant=True)


class Dataset(Generic[Sample]):
    """Samples by number. A subclass defines `__len__` and `__getitem__`; so does a plain list."""

    def __getitem__(self, index: int) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__().")


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Tensors of one length. Sample i is the tuple of their rows i."""

    def __init__(self, *tensors: Tensor) -> None:
        shapes = [arguments.tensor("TensorDataset", x, "each argument").shape for x in tensors]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
            raise ShapeError(f"TensorDataset: the shapes {shapes} do not share a first size.")
        self.tensors = tensors

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(x[index] for x in self.tensors)


class Subset(Dataset[Sample]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[Sample], indices: Sequence[int] | Tensor) -> None:
        self.dataset = dataset
        self.indices: Sequence[int] = indices.tolist() if isinstance(indices, Tensor) else indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Sample:
        return self.dataset[self.indices[index]]
