"""Recurrent layers, and their single steps.

A state is a tuple here: the hidden state, then an LSTM's cell state. A step takes the input's
share of the gates ready made, so that a layer can compute it for all of time in one product.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from tenplug import ops
from tenplug.hal._device import DeviceLike
from tenplug.nn import init
from tenplug.nn._dropout import dropout
from tenplug.nn._linear import blank
from tenplug.nn._module import Module, shown
from tenplug.nn._packing import PackedSequence, pieces
from tenplug.ops import Tensor, arguments
from tenplug.ops.matmul import linear
from tenplug.plugin import DType
from tenplug.plugin._errors import ShapeError
from tenplug.plugin._spec import Shape

State = tuple[Tensor, ...]


class _Weights(NamedTuple):
    """The parameters of one layer in one direction, in the order of the state dict."""

    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None
    weight_hr: Tensor | None


class _Recurrence(Module):
    """What cells and layers share. A kind gives its number of gates and its step."""

    _gates: int
    proj_size = 0

    def _step(self, from_input: Tensor, from_state: Tensor, state: State) -> State:
        raise NotImplementedError

    def _widths(self) -> Shape:
        """Return the number of features of each part of the state."""
        return (self.hidden_size,)

    def _configure(self, input_size: int, hidden_size: int, bias: bool) -> None:
        name = type(self).__name__
        self.input_size = arguments.count(name, "input_size", input_size, 1)
        self.hidden_size = arguments.count(name, "hidden_size", hidden_size, 1)
        self.bias = bias

    def _add_weights(
        self, suffix: str, inputs: int, device: DeviceLike, dtype: DType | None
    ) -> None:
        rows = self._gates * self.hidden_size
        bias = (rows,) if self.bias else None
        projection = (self.proj_size, self.hidden_size) if self.proj_size else None
        shapes = (rows, inputs), (rows, self._widths()[0]), bias, bias, projection
        for name, shape in zip(_Weights._fields, shapes, strict=True):
            setattr(self, name + suffix, None if shape is None else blank(shape, device, dtype))

    def _weights(self, suffix: str) -> _Weights:
        return _Weights(*[getattr(self, name + suffix) for name in _Weights._fields])

    def reset_parameters(self) -> None:
        """Draw the parameters evenly within 1 / sqrt(hidden_size) of zero."""
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters(recurse=False):
            init.uniform_(parameter, -bound, bound)

    def _check_input(self, input: Tensor, ranks: Shape, expected: str) -> None:
        name = type(self).__name__
        shape = arguments.floating(name, input).shape
        if len(shape) not in ranks or shape[-1] != self.input_size:
            raise ShapeError(
                f"{name}: expected an input of {expected} with E = {self.input_size}, not {shape}."
            )

    def _initial(self, hx: Any, leading: Shape, like: Tensor) -> State:
        """Return the given state, or zeros. Each part is `leading`, then its features."""
        name, shapes = type(self).__name__, [(*leading, width) for width in self._widths()]
        if hx is None:
            return tuple(like.new_zeros(shape) for shape in shapes)
        if len(shapes) == 2 and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise TypeError(f"{name}: hx must be a pair of the hidden state and the cell state.")
        state = tuple(hx) if len(shapes) == 2 else (hx,)
        for part, shape in zip(state, shapes, strict=True):
            if arguments.floating(name, part, "hx").shape != shape:
                raise ShapeError(f"{name}: expected a state of shape {shape}, not {part.shape}.")
        return state

    def _advance(self, from_input: Tensor, state: State, weights: _Weights) -> State:
        from_state = linear(state[0], weights.weight_hh, weights.bias_hh)
        state = self._step(from_input, from_state, state)
        if weights.weight_hr is None:
            return state
        return (linear(state[0], weights.weight_hr), *state[1:])

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}, {shown(self, 'bias')}"


class _Elman(_Recurrence):
    _gates = 1

    def _choose(self, nonlinearity: str) -> None:
        name = type(self).__name__
        self.nonlinearity = arguments.choice(name, "nonlinearity", nonlinearity, ("tanh", "relu"))

    def _step(self, from_input: Tensor, from_state: Tensor, state: State) -> State:
        total = from_input + from_state
        return (total.tanh() if self.nonlinearity == "tanh" else total.relu(),)


class _Gated(_Recurrence):
    _gates = 3

    def _step(self, from_input: Tensor, from_state: Tensor, state: State) -> State:
        sizes = [2 * self.hidden_size, self.hidden_size]
        (gates, new), (more, recalled) = from_input.split(sizes, -1), from_state.split(sizes, -1)
        reset, keep = (gates + more).sigmoid().chunk(2, -1)
        candidate = (new + reset * recalled).tanh()
        return (candidate + keep * (state[0] - candidate),)


class _LongShortTerm(_Recurrence):
    _gates = 4

    def _widths(self) -> Shape:
        return self.proj_size or self.hidden_size, self.hidden_size

    def _step(self, from_input: Tensor, from_state: Tensor, state: State) -> State:
        write, keep, candidate, read = (from_input + from_state).chunk(4, -1)
        cell = keep.sigmoid() * state[1] + write.sigmoid() * candidate.tanh()
        return read.sigmoid() * cell.tanh(), cell


def _public(state: Sequence[Tensor]) -> Any:
    return state[0] if len(state) == 1 else tuple(state)


class _Cell(_Recurrence):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self._configure(input_size, hidden_size, bias)
        self._add_weights("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """Return the state after an input of (N, E) or (E,). The state `hx` defaults to zeros."""
        self._check_input(input, (1, 2), "(N, E) or (E,)")
        weights, state = self._weights(""), self._initial(hx, input.shape[:-1], input)
        from_input = linear(input, weights.weight_ih, weights.bias_ih)
        return _public(self._advance(from_input, state, weights))


class RNNCell(_Elman, _Cell):
    """One step of `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self._choose(nonlinearity)
        super().__init__(input_size, hidden_size, bias, device, dtype)


class GRUCell(_Gated, _Cell):
    """One step of `GRU`."""


class LSTMCell(_LongShortTerm, _Cell):
    """One step of `LSTM`. Its state is the pair of the hidden state and the cell state."""


class _Layers(_Recurrence):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        name = type(self).__name__
        self._configure(input_size, hidden_size, bias)
        self.num_layers = arguments.count(name, "num_layers", num_layers, 1)
        self.dropout = arguments.number(name, "dropout", dropout, 0, 1)
        if dropout and num_layers == 1:
            message = f"{name}: dropout acts between layers, so with one layer it does nothing."
            warnings.warn(message, stacklevel=2)
        self.batch_first, self.bidirectional = batch_first, bidirectional
        for layer in range(num_layers):
            inputs = len(self._directions()) * self._widths()[0] if layer else input_size
            for direction in self._directions():
                self._add_weights(f"_l{layer}{direction}", inputs, device, dtype)
        self.reset_parameters()

    def _directions(self) -> tuple[str, ...]:
        return ("", "_reverse") if self.bidirectional else ("",)

    def flatten_parameters(self) -> None:
        """Do nothing. PyTorch code calls this to lay the weights out for cuDNN."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        """Return the last layer's hidden state at every step, and the final state of every layer.

        The input is (L, N, E), or (N, L, E) with `batch_first`, or (L, E), or packed. The
        directions lie side by side in the output. A state is (layers * directions, N, features),
        without N if the input has none, and `hx` defaults to zeros.
        """
        count = self.num_layers * len(self._directions())
        if isinstance(input, PackedSequence):
            self._check_input(input.data, (2,), "packed (E,)")
            sizes = input.batch_sizes.tolist()
            state = _reordered(
                self._initial(hx, (count, sizes[0]), input.data), input.sorted_indices
            )
            out, state = self._run(input.data, sizes, state)
            return input._replace(data=out), _public(_reordered(state, input.unsorted_indices))
        self._check_input(input, (2, 3), f"({'N, L' if self.batch_first else 'L, N'}, E) or (L, E)")
        swapped = self.batch_first and input.ndim == 3
        x = input.transpose(0, 1) if swapped else input
        if not x.shape[0]:
            raise ShapeError(
                f"{type(self).__name__}: an input of shape {input.shape} has no steps."
            )
        state = self._initial(hx, (count, *x.shape[1:-1]), x)
        if x.ndim == 2:
            out, state = self._run(x, [1] * x.shape[0], tuple(part[:, None] for part in state))
            return out, _public([part[:, 0] for part in state])
        out, state = self._run(x.flatten(0, 1), [x.shape[1]] * x.shape[0], state)
        out = out.reshape(*x.shape[:2], out.shape[1])
        return out.transpose(0, 1) if swapped else out, _public(state)

    def _run(self, rows: Tensor, sizes: list[int], initial: State) -> tuple[Tensor, State]:
        """Run all layers over packed rows, of which each step has as many as `sizes` says."""
        finals: list[State] = []
        for layer in range(self.num_layers):
            rows = dropout(rows, self.dropout, self.training) if layer else rows
            sides = []
            for direction in self._directions():
                weights, order = self._weights(f"_l{layer}{direction}"), -1 if direction else 1
                steps = pieces(linear(rows, weights.weight_ih, weights.bias_ih), sizes)
                start = tuple(part[len(finals)] for part in initial)
                outputs, final = self._scan(steps[::order], start, weights)
                sides.append(ops.joining.concat(outputs[::order]))
                finals.append(final)
            rows = ops.joining.concat(sides, 1) if self.bidirectional else sides[0]
        return rows, tuple(ops.joining.stack(parts) for parts in zip(*finals, strict=True))

    def _scan(
        self, steps: list[Tensor], state: State, weights: _Weights
    ) -> tuple[list[Tensor], State]:
        outputs = []
        for step in steps:
            active = step.shape[0]
            if active == state[0].shape[0]:
                state = new = self._advance(step, state, weights)
            else:  # The shorter sequences have ended or, going backwards, not yet begun.
                new = self._advance(step, tuple(part[:active] for part in state), weights)
                pairs = zip(new, state, strict=True)
                state = tuple(ops.joining.concat([head, old[active:]]) for head, old in pairs)
            outputs.append(new[0])
        return outputs, state

    def extra_repr(self) -> str:
        names = ["num_layers", "batch_first", "dropout", "bidirectional"]
        names += ["proj_size"] if self.proj_size else []
        return f"{super().extra_repr()}, {shown(self, *names)}"


def _reordered(state: State, order: Tensor | None) -> State:
    if order is None:
        return state
    return tuple(ops.gathering.take(part, order, axis=1) for part in state)


class RNN(_Elman, _Layers):
    """Stacked layers of `h = nonlinearity(linear(x) + linear(h))`, with "tanh" or "relu"."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self._choose(nonlinearity)
        options = bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, num_layers, *options, device, dtype)


class GRU(_Gated, _Layers):
    """Stacked gated recurrent units. The weights hold the reset, update and new gates in turn."""


class LSTM(_LongShortTerm, _Layers):
    """Stacked long short-term memories, whose state is the pair (hidden state, cell state).

    The weights hold the input, forget, cell and output gates in turn. With `proj_size`, each
    hidden state is projected to that many features.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self.proj_size = arguments.count("LSTM", "proj_size", proj_size)
        if proj_size and proj_size >= hidden_size:
            raise ValueError(
                f"LSTM: proj_size {proj_size} must be below hidden_size {hidden_size}."
            )
        options = bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, num_layers, *options, device, dtype)
