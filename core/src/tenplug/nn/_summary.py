"""A table of a model's modules, with their parameter counts and the shapes of their outputs."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tenplug.hal._memory import format_bytes
from tenplug.nn._module import Module
from tenplug.ops import Tensor
from tenplug.tensor.grad_mode import no_grad
from tenplug.tensor.rules import integer


@dataclass(frozen=True, repr=False)
class Summary:
    """What `summary` returns. It prints as a table. A shared tensor counts once in each figure.

    Attributes:
        parameters: How many elements the parameters have.
        trainable: How many of those require a gradient.
        nbytes: The size of the parameters and buffers.
    """

    parameters: int
    trainable: int
    nbytes: int
    _table: str

    def __repr__(self) -> str:
        return (
            f"{self._table}\n{self.parameters:,} parameters, {self.trainable:,} trainable;"
            f" {format_bytes(self.nbytes)} with buffers"
        )


def summary(module: Module, /, *inputs: Any, depth: int | None = None) -> Summary:
    """Return a printable table of the modules down to `depth` levels, with their parameter counts.

    With `inputs`, the model is called once, in evaluation mode and without gradients, and the
    table shows the shapes that each module returned. The modes are restored afterwards.
    """
    if not isinstance(module, Module):
        raise TypeError(f"summary: expected a Module, not {type(module).__name__}.")
    if depth is not None and integer("summary", "depth", depth) < 0:
        raise ValueError(f"summary: the depth cannot be negative, but is {depth}.")
    shapes = _output_shapes(module, inputs) if inputs else {}
    rows = [["module", "type", "output", "parameters", "trainable"]]
    for path, each in module.named_modules():
        level = path.count(".") + 1 if path else 0
        if depth is None or level <= depth:
            name = "  " * level + (path.rpartition(".")[2] or "(model)")
            counts = [f"{count:,}" for count in _counts(each)]
            rows.append([name, type(each).__name__, shapes.get(id(each), ""), *counts])
    nbytes = sum(x._spec.nbytes for x in {*module.parameters(), *module.buffers()})
    return Summary(*_counts(module), nbytes, _table(rows))


def _counts(module: Module) -> tuple[int, int]:
    parameters = list(module.parameters())
    return sum(x.size for x in parameters), sum(x.size for x in parameters if x.requires_grad)


def _output_shapes(model: Module, inputs: tuple[Any, ...]) -> dict[int, str]:
    shapes: dict[int, str] = {}

    def note(module: Module, args: Any, output: Any) -> None:
        shapes.setdefault(id(module), ", ".join(_shapes_in(output)))

    with contextlib.ExitStack() as stack, no_grad():
        for module in model.modules():
            stack.enter_context(module.register_forward_hook(note))
            stack.callback(setattr, module, "training", module.training)
        model.eval()
        model(*inputs)
    return shapes


def _shapes_in(value: Any) -> list[str]:
    if isinstance(value, Tensor):
        return [str(value.shape)]
    items = list(value.values()) if isinstance(value, Mapping) else value
    return (
        [s for item in items for s in _shapes_in(item)] if isinstance(items, list | tuple) else []
    )


def _table(rows: list[list[str]]) -> str:
    """Return the rows as lines, without the columns that have only a heading."""
    columns = [
        [f"{cell:{align}{max(map(len, column))}}" for cell in column]
        for column, align in zip(zip(*rows, strict=True), "<<<>>", strict=True)
        if any(column[1:])
    ]
    heading, *lines = map("  ".join, zip(*columns, strict=True))
    rule = "-" * len(heading)
    return "\n".join([heading, rule, *lines, rule])
