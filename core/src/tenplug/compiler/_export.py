"""`tp.export`: tracing a model on symbolic sizes, and gathering what its file must hold."""

from __future__ import annotations

import dataclasses
import inspect
import os
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tenplug import ops
from tenplug.autograd._nests import is_record, mapped
from tenplug.compiler._effects import undo
from tenplug.compiler._recording import Cell
from tenplug.compiler._symbols import Quantity, Symbols, formula_of
from tenplug.compiler._tracer import Tracer
from tenplug.compiler._watch import Watch
from tenplug.compiler._weights import with_weights_evaluated
from tenplug.compiler.passes import optimize
from tenplug.loader._wording import Line, did_you_mean, is_users, sentences
from tenplug.nn import Module
from tenplug.ops import Tensor
from tenplug.plugin import Graph, Node, Span, Spec, Value
from tenplug.plugin._errors import CompileError, ShapeError
from tenplug.runtime._contents import Contents
from tenplug.runtime._writer import write
from tenplug.tensor.grad_mode import no_grad
from tenplug.tensor.memory import dense_spec, storage_of
from tenplug.tensor.plan import Plan
from tenplug.tensor.rules import axis_of
from tenplug.tensor.tracing import refusal

Dynamic = Mapping[str | int, Mapping[int, str | None]]


class _ExportTracer(Tracer):
    def layouts(self, plan: Plan, args: Sequence[Any]) -> list[Spec | None]:
        return plan.outputs  # The file is for every backend, so none is asked.

    def call(self, name: str, function: Callable[..., None], tensors: Sequence[Tensor]) -> None:
        raise refusal(f"export: a file cannot hold {name}", "Call it outside the model.")


def export(
    model: Callable[..., Any],
    example_inputs: Any,
    path: str | os.PathLike[str],
    dynamic: Dynamic,
    input_names: Sequence[str] | None,
    output_names: Sequence[str] | None,
) -> None:
    write(contents_of(model, example_inputs, dynamic, input_names, output_names), path)


def contents_of(
    model: Callable[..., Any],
    example_inputs: Any,
    dynamic: Dynamic,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> Contents:
    call = _bound(model, example_inputs)
    examples = _renamed("input", list(_named(call.arguments)), input_names)
    symbols = Symbols()
    shapes = _shapes(examples, dynamic, symbols)
    try:
        tracer, cells, result = _trace(model, call, shapes)
    except (ShapeError, IndexError) as error:
        _trace(model, call, [x.shape for x in examples.values()])  # It may fail at any size.
        raise CompileError(
            f"export: the model fixes one of the sizes {', '.join(symbols.examples)}, at"
            f" {_origin(error)}\n{error}\nTake it from the input, or do not mark it as dynamic."
        ) from error

    found = list(_named(result, "" if _has_names(result) else "output"))
    outputs = _renamed("output", found, output_names)
    if not outputs:
        raise CompileError(f"export: the model returns no tensor, but {result!r}.")
    recording = tracer.recording
    graph = recording.graph(
        [tracer.read(x) for x in outputs.values()], recording.first.keys() - cells
    )
    inputs = {name: recording.first[cell] for name, cell in zip(examples, cells, strict=True)}
    random, weights = _state(model, tracer)
    graph = graph._replace(constants=frozenset(weights))
    graph, weights = with_weights_evaluated(optimize(graph), weights)
    graph, values = _with_formulas(graph)
    return Contents(
        graph,
        {name: values[value] for name, value in inputs.items()},
        list(outputs),
        "tensor" if isinstance(result, Tensor) else "dict" if _has_names(result) else "tuple",
        {values[value]: weight for value, weight in weights.items()},
        random and (values[random[0]], values[random[1]]),
        [(formula, _portable(line)) for formula, line in symbols.conditions.items()],
        symbols.examples,
    )


def _bound(model: Callable[..., Any], examples: Any) -> inspect.BoundArguments:
    signature = inspect.signature(model.forward if isinstance(model, Module) else model)
    if not isinstance(examples, Tensor | tuple | list | Mapping):
        raise TypeError(
            "export: example_inputs must be a tuple of arguments, a dict of them or one tensor, not"
            f" {type(examples).__name__}."
        )
    try:
        if isinstance(examples, Mapping):
            return signature.bind(**examples)
        return signature.bind(*([examples] if isinstance(examples, Tensor) else examples))
    except TypeError as error:
        raise TypeError(f"export: example_inputs do not fit the model: {error}.") from None


def _has_names(nest: Any) -> bool:
    return isinstance(nest, Mapping) or is_record(nest) or hasattr(nest, "_fields")


def _named(nest: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yield the tensors of a nest in order, each with the path to it."""
    items: Any = ()
    if isinstance(nest, Tensor):
        yield name, nest
    elif isinstance(nest, Mapping):
        items = nest.items()
    elif is_record(nest):
        items = [(field.name, getattr(nest, field.name)) for field in dataclasses.fields(nest)]
    elif isinstance(nest, list | tuple):
        items = zip(getattr(nest, "_fields", range(len(nest))), nest, strict=True)
    elif isinstance(nest, Quantity):
        raise TypeError(f"export: {name} must be a Tensor, not the size {nest}.")
    elif hasattr(nest, "__array__"):
        raise TypeError(f"export: {name} must be a Tensor, not {type(nest).__name__}.")
    for key, value in items:
        yield from _named(value, f"{name}_{key}" if name else str(key))


def _renamed(
    role: str, found: Sequence[tuple[str, Tensor]], names: Sequence[str] | None
) -> dict[str, Tensor]:
    own = [name for name, _ in found]
    names = own if names is None else [names] if isinstance(names, str) else list(names)
    if (
        len(set(names)) != len(found)
        or len(names) != len(found)
        or not all(isinstance(n, str) and n for n in names)
    ):
        raise ValueError(
            f"export: {role}_names must have a name of its own for each of {own}, not {names}."
        )
    return {name: x for name, (_, x) in zip(names, found, strict=True)}


def _shapes(examples: Mapping[str, Tensor], dynamic: Dynamic, symbols: Symbols) -> list[Any]:
    """Return the shape of each input, with a symbol for each size that may differ."""
    batch = next((x.shape[0] for x in examples.values() if x.shape), None)
    marks: dict[str, dict[int, str | None]] = {
        name: {0: "batch"} if x.shape[:1] == (batch,) else {} for name, x in examples.items()
    }
    for key, axes in dynamic.items():
        name = dict(enumerate(examples)).get(key, key)  # type: ignore[arg-type]
        if name not in examples:
            problem = f"export: dynamic names {key!r}, but the inputs are {list(examples)}"
            raise ValueError(sentences(problem, did_you_mean(str(key), examples)))
        if not isinstance(axes, Mapping):
            raise TypeError(f"export: dynamic[{key!r}] must be {{axis: name}}, not {axes!r}.")
        for axis, symbol in axes.items():
            if symbol is not None and not (isinstance(symbol, str) and symbol.isidentifier()):
                raise ValueError(f"export: {symbol!r} cannot name a size; use a word.")
            marks[name][axis_of("export", axis, examples[name].ndim)] = symbol
    shapes = []
    for name, x in examples.items():
        shape: list[Any] = list(x.shape)
        for axis, symbol in marks[name].items():
            if symbol is None:
                continue
            if symbols.examples.get(symbol, shape[axis]) != shape[axis]:
                raise ShapeError(
                    f"export: the size {symbol} is {shape[axis]} in {name}, but"
                    f" {symbols.examples[symbol]} before it."
                )
            shape[axis] = symbols.named(symbol, shape[axis])
        shapes.append(tuple(shape))
    return shapes


def _trace(
    model: Callable[..., Any], call: inspect.BoundArguments, shapes: Sequence[Any]
) -> tuple[Tracer, list[Cell], Any]:
    watch = Watch([("the model", model)])
    tracer, remaining, cells = _ExportTracer(watch.following), iter(shapes), []

    def traced(x: Any) -> Any:
        if isinstance(x, Tensor):
            x = tracer.fresh(dense_spec(next(remaining), x.dtype, x.device))
            cells.append(x._handle.cell)
            tracer.read(x)
        return x

    given = inspect.BoundArguments(call.signature, mapped(traced, call.arguments))
    try:
        with no_grad(), tracer.active():
            return tracer, cells, model(*given.args, **given.kwargs)
    finally:
        undo(watch)
        watch.close()


def _state(
    model: Callable[..., Any], tracer: Tracer
) -> tuple[tuple[Value, Value] | None, dict[Value, tuple[str, Tensor]]]:
    """Return the inputs that are the default generator's, and the weights."""
    recording, random = tracer.recording, None
    if tracer.scopes:
        generator = ops.random.default_generator(tracer.device)
        seed, counter = tracer.handle(generator._seed).cell, tracer.handle(generator._counter).cell
        if counter in recording.first:
            recording.value_of(seed)
            random = recording.first[seed], recording.first[counter]
    members = (
        [*model.named_buffers(), *model.named_parameters()] if isinstance(model, Module) else []
    )
    names = {(storage_of(x), x._offset): name for name, x in members}
    weights = {}
    for cell, value in recording.first.items():
        if cell.tensor is not None and value not in (random or ()):
            name = names.get((storage_of(cell.tensor), cell.tensor._offset), "a tensor")
            if recording.written(cell):
                raise CompileError(
                    f"export: the model changes {name} of shape {value.shape}, and an exported one"
                    " keeps no state. Call model.eval(), or make that tensor an input."
                )
            weights[value] = name, cell.tensor
    if tracer.gradients.slots:
        raise CompileError("export: the model uses the grad of a tensor, which a file cannot hold.")
    return random, weights


def _with_formulas(graph: Graph) -> tuple[Graph, dict[Value, Value]]:
    """Return the graph without symbols, and the new value for each old one."""
    values: dict[Value, Value] = {}

    def plain(each: Any) -> Any:
        if type(each) is Value:
            if each not in values:
                values[each] = Value(plain(each.shape), each.dtype)
            return values[each]
        if isinstance(each, Quantity):
            return formula_of(each)
        if isinstance(each, Mapping):
            return {plain(key): plain(value) for key, value in each.items()}
        if isinstance(each, Node | Span | Graph):
            return type(each)(*map(plain, each))
        return type(each)(map(plain, each)) if isinstance(each, tuple | frozenset) else each

    return plain(graph), values


def _origin(error: BaseException) -> Line:
    frames = list(traceback.walk_tb(error.__traceback__))
    frame, number = next((each for each in frames[::-1] if is_users(each[0])), frames[-1])
    return Line(frame.f_code.co_filename, number)


def _portable(line: Line) -> str:
    """A file that is handed on should not tell where the model's source was kept."""
    return os.path.basename(line.file) + str(line).removeprefix(line.file)  # noqa: PTH119
