"""What a cache miss does: check a call once, and find the best route to run it.

The routes, in order: the backend's kernel on the tensors as they are; the same on contiguous
copies; half precision widened to float32; the op's decomposition; the host.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from tenplug.hal._device import Device
from tenplug.plugin import Call, DType, Launch, Modes, NativeStream, Prepared, Spec
from tenplug.plugin._dtypes import float32
from tenplug.plugin._errors import DeviceError, DTypeError, ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor import routes
from tenplug.tensor.memory import dense_spec
from tenplug.tensor.modes import numeric_modes
from tenplug.tensor.numbers import Number, converter, number_dtype, round_to_half
from tenplug.tensor.routes import Route, Targets
from tenplug.tensor.rules import Type, Typing, broadcast
from tenplug.tensor.tensor import Tensor

if TYPE_CHECKING:
    from tenplug.tensor.op import Op

_KIND_RANK = {"bool": 0, "signed": 1, "unsigned": 1, "float": 2, "complex": 3}

_new, _new_tuple = object.__new__, tuple.__new__  # They skip a constructor written in Python.


class Plan:
    """How one op runs for one combination of specs and attributes.

    Attributes:
        inputs: The spec of each input as it was passed; None for numbers and absent ones.
        dtypes: The dtype in which the kernel takes each input.
        numbers: For each input that is a Python number, its position and its converter.
        complex: Whether an output is complex.
        kind: The route: "native", "copied", "cast", "widened", "decomposed", "host" or "empty".
        launch: Set if one launch on a fresh `spec` is all there is to do, for the fastest path.
        direct: Set if one launch on the targets is all there is to do, for a `Batch`.
    """

    __slots__ = (
        "allocate",
        "complex",
        "device",
        "differentiable",
        "direct",
        "dtypes",
        "hits",
        "inputs",
        "kind",
        "launch",
        "numbers",
        "op",
        "outputs",
        "route",
        "spec",
        "stream",
    )

    def __init__(self, op: Op, args: Sequence[Any], targets: Targets) -> None:
        operands = args[: len(args) - op.trailing]
        attrs = args[len(operands) + len(op.schema.scalars) :]
        self.op = op
        self.hits = 0
        self.inputs = tuple([x._spec if isinstance(x, Tensor) else None for x in operands])
        types = [_type_of(op, position, x) for position, x in enumerate(operands)]
        self.device = _common_device((*operands, *attrs, *targets))
        self.stream: NativeStream = self.device._open()
        self.allocate = self.device._backend.hal.allocate

        typing = op.rule(*types, *attrs)
        _check_targets(typing.outputs, targets)
        self.dtypes = [each and each.dtype for each in typing.inputs]
        first = typing.outputs[0]
        order = first and self._order(first.shape)
        self.outputs = [
            out and dense_spec(out.shape, out.dtype, self.device, order) for out in typing.outputs
        ]
        self.complex = any(out and out.dtype.complex for out in typing.outputs)
        self.differentiable = self.complex or any(t and t.dtype.floating for t in typing.outputs)
        self.numbers = [
            (position, _converter(op, wanted, self.differentiable))
            for position, (given, wanted) in enumerate(zip(types, typing.inputs, strict=True))
            if given and wanted and given.weak
        ]
        self.launch: Launch | None = None
        self.direct: Launch | None = None
        self.kind, self.route = self._choose(typing, attrs, targets)

    @classmethod
    def checked(cls, op: Op, args: Sequence[Any], targets: Targets) -> Self:
        """Return a new plan, or raise an error that starts with the op's name."""
        try:
            return cls(op, args, targets)
        except (ShapeError, DTypeError, DeviceError) as error:
            raise type(error)(f"{op.name}: {error}") from None

    def resized(self, key: Sequence[Any], modes: Modes) -> Plan | None:
        """Return this native plan of an elementwise op for inputs of other shapes and strides.

        Promotion and most checks depend on dtypes alone, and they are most of the cost of a miss.
        None leaves whatever is out of the ordinary, errors included, to a plan made from nothing.
        """
        op, device, model = self.op, self.device, self.outputs[0]
        given: list[Spec | None] = []
        first = shape = None
        for part in key:
            given.append(spec := part if type(part) is Spec else None)
            if spec is None or spec.shape == shape:
                continue
            if shape is None:
                first, shape = spec, spec.shape
                continue
            try:
                shape = broadcast(shape, spec.shape)
            except ShapeError:
                return None
        if model is None or first is None or shape is None or 0 in shape:
            return None
        plan = _new(Plan)
        plan.op, plan.device, plan.stream, plan.allocate = op, device, self.stream, self.allocate
        plan.dtypes, plan.numbers, plan.inputs = self.dtypes, self.numbers, tuple(given)
        plan.complex, plan.differentiable = self.complex, self.differentiable
        plan.hits, plan.launch, plan.direct = 0, None, None
        if first._fresh and first.shape is shape and first.dtype is model.dtype:
            out = first
        else:
            try:
                out = dense_spec(shape, model.dtype, device, plan._order(shape))
            except ShapeError:
                return None
        plan.outputs = [out]
        for position, spec in enumerate(given):
            if spec is None or spec.shape != shape:
                given[position] = self._stretched(spec, shape, self.dtypes[position])
        call = _new_tuple(Call, (op.name, device, tuple(given), (out,), {}, modes))
        prepared = device._backend.kernels[op.name](call)
        if prepared is None:
            return None
        if not isinstance(prepared, Prepared):
            plan.launch, plan.spec = prepared, out
            plan.kind, plan.route = "native", partial(routes.one_launch, prepared, out)
        elif found := plan._launching(call, call, prepared, ()):
            plan.kind, plan.route = found
        else:
            return None
        return plan

    def _order(self, shape: Shape) -> Shape | None:
        """Return the axis order of the outputs: an elementwise op keeps that of its input."""
        if self.op.keeps_order:
            for spec in self.inputs:
                if spec and spec.shape == shape and not spec.repeats:
                    return None if spec.contiguous else spec.order
        return None

    def _stretched(self, spec: Spec | None, shape: Shape, dtype: DType | None) -> Spec | None:
        """Return what a kernel sees of a tensor, a number, or an input that is absent."""
        if spec is not None:
            return spec if spec.shape == shape else stretch(spec, shape)
        if dtype is None:
            return None
        return Spec(shape, (0,) * len(shape), dtype, self.device, number=True)

    def _choose(self, typing: Typing, attrs: Sequence[Any], targets: Targets) -> tuple[str, Route]:
        op, outputs = self.op, self.outputs
        tensors = [(s, t) for s, t in zip(self.inputs, typing.inputs, strict=True) if s and t]
        if not any(out and out.size for out in outputs) or any(0 in t.shape for _, t in tensors):
            return "empty", routes.constant(op.identity, outputs)
        wide = [t and (float32 if _half(t.dtype) else t.dtype) for t in typing.inputs]
        if any(spec.dtype.integral and _half(t.dtype) for spec, t in tensors):
            return "widened", routes.cast_first(op, wide, outputs)  # A count may not fit a half.
        if any(spec.dtype is not wanted.dtype for spec, wanted in tensors):
            return "cast", routes.cast_first(op, self.dtypes, outputs)
        half = not op.only_moves and any(_half(spec.dtype) for spec, _ in tensors)
        return self._on_device(typing, attrs, targets, wide if half else None)

    def _on_device(
        self,
        typing: Typing,
        attrs: Sequence[Any],
        targets: Targets,
        wide: Sequence[DType | None] | None,
    ) -> tuple[str, Route]:
        """Return the route for inputs of the right dtypes. `wide` has those to try after half."""
        op, outputs = self.op, self.outputs
        is_complex = self.complex or any(each and each.dtype.complex for each in typing.inputs)
        if is_complex and not self.device._backend.hal.complex_numbers:
            return "host", routes.on_host(op, self.device, outputs)

        wide_weights = any(t and t.dtype is float32 for t in typing.inputs[op.weights])
        if wide and wide_weights and not self.device._backend.hal.wide_weights:
            return "widened", routes.cast_first(op, wide, outputs)

        prepare = self.device._backend.kernels.get(op.schema.name)
        if prepare is not None:
            natural = self._call(typing, attrs, targets)
            call, prepared = natural, prepare(natural)
            if prepared is None and op.schema.name != "copy" and not natural.contiguous:
                call = _contiguous(natural)
                prepared = prepare(call)
            if prepared is not None and (
                found := self._launching(natural, call, prepared, targets)
            ):
                return found

        if wide and op.schema.name not in ("copy", "cast") and (prepare or op.decomposition):
            return "widened", routes.cast_first(op, wide, outputs)
        # The decompositions of elementwise functions hold only for real numbers.
        if op.decomposition is not None and not (is_complex and op.schema.elementwise):
            return "decomposed", routes.decomposed(op.decomposition, outputs)
        return "host", routes.on_host(op, self.device, outputs)

    def _call(self, typing: Typing, attrs: Sequence[Any], targets: Targets) -> Call:
        """Describe the call to the backend, with nothing copied."""
        inputs = [
            wanted and self._stretched(spec, wanted.shape, wanted.dtype)
            for spec, wanted in zip(self.inputs, typing.inputs, strict=True)
        ]
        outputs = list(self.outputs)
        for position, (target, out) in enumerate(zip(targets, outputs, strict=False)):
            if target is not None and out and target.dtype is out.dtype:
                outputs[position] = target._spec
        named = dict(zip(self.op.schema.attrs, attrs, strict=False))
        name = self.op.schema.name
        return Call(name, self.device, tuple(inputs), tuple(outputs), named, numeric_modes())

    def _launching(
        self, natural: Call, call: Call, prepared: Prepared | Launch, targets: Targets
    ) -> tuple[str, Route] | None:
        """Return the route to a launch that was prepared for `call`, with the copies it needs."""
        inputs, outputs = call.inputs, call.outputs
        if isinstance(prepared, Prepared):
            inputs = tuple(restrided(inputs, prepared.input_strides))
            outputs = tuple(restrided(outputs, prepared.output_strides))
        else:
            prepared = Prepared(prepared)
        staged = []
        if inputs != natural.inputs:
            pairs = enumerate(zip(inputs, natural.inputs, strict=True))
            staged = [(position, new) for position, (new, old) in pairs if new and new is not old]
        if self.op.name == "copy" and (staged or outputs != natural.outputs):
            return None  # Copies are what staging is made of.
        if not staged and not prepared.scratch:
            if len(outputs) == 1 and outputs[0]:
                self.launch, self.spec = prepared.launch, outputs[0]
            if targets and outputs == tuple([None if x is None else x._spec for x in targets]):
                self.direct = prepared.launch
        count = len(inputs) + len(self.op.schema.scalars)
        route = routes.launching(self.device, prepared, count, staged, outputs)
        return "copied" if staged else "native", route


def _half(dtype: DType) -> bool:
    return dtype.floating and dtype.itemsize == 2


def stretch(spec: Spec, shape: Shape) -> Spec:
    """Return `spec` broadcast to `shape`."""
    strides = [0] * (len(shape) - len(spec.shape))
    strides += [0 if size == 1 else s for size, s in zip(spec.shape, spec.strides, strict=True)]
    return Spec(shape, tuple(strides), spec.dtype, spec.device, spec.aligned)


def _contiguous(call: Call) -> Call:
    def packed(spec: Spec | None) -> Spec | None:
        if spec is None or spec.contiguous:
            return spec
        return dense_spec(spec.shape, spec.dtype, spec.device)  # type: ignore[arg-type]

    inputs, outputs = tuple(map(packed, call.inputs)), tuple(map(packed, call.outputs))
    return call._replace(inputs=inputs, outputs=outputs)


def restrided(specs: Sequence[Spec | None], wanted: Sequence[Shape | None]) -> list[Spec | None]:
    """Return `specs` with the strides that a backend has asked for."""
    result = list(specs)
    for position, (spec, strides) in enumerate(zip(specs, wanted, strict=False)):
        if spec and strides is not None and (spec.number or not spec.has_strides(tuple(strides))):
            result[position] = changed = Spec(spec.shape, tuple(strides), spec.dtype, spec.device)
            if not changed.dense:
                raise ValueError(f"the backend asked for {changed}, which is not dense.")
    return result


def _type_of(op: Op, position: int, operand: object) -> Type | None:
    if isinstance(operand, Tensor):
        return Type(operand._spec.shape, operand._spec.dtype)
    name = op.schema.inputs[min(position, len(op.schema.inputs) - 1)]
    if operand is None and name.endswith("?"):
        return None
    if op.schema.elementwise and (dtype := number_dtype(operand)):
        return Type((), dtype, weak=True)
    raise DTypeError(
        f"{name.strip('*?')} must be a Tensor, not {type(operand).__name__}; tp.asarray makes one."
    )


def _common_device(values: Sequence[object]) -> Device:
    devices = [x.device if isinstance(x, Tensor) else x for x in values]
    found = [x for x in devices if isinstance(x, Device)]
    if not found:
        raise DTypeError("at least one argument must be a Tensor; tp.asarray makes one.")
    first, *others = found
    for other in others:
        if other is not first:
            raise DeviceError(
                f"the tensors are on different devices, {first} and {other}. Move one with"
                f" .to({str(first)!r})."
            )
    return first


def _check_targets(outputs: Sequence[Type | None], targets: Targets) -> None:
    for out, target in zip(outputs, targets, strict=False):
        if out and target is not None:
            check_fits(out, target)


def check_fits(result: Type, target: Tensor) -> None:
    """Raise unless the result of an in-place op can be written to `target`."""
    spec = target._spec
    if spec.repeats:
        raise ShapeError(
            f"cannot write to a broadcast view of shape {spec.shape}, whose elements share memory."
            " Clone it first."
        )
    if result.shape != spec.shape:
        raise ShapeError(f"a result of shape {result.shape} cannot be written to {spec.shape}.")
    if _KIND_RANK[result.dtype.kind] > _KIND_RANK[spec.dtype.kind]:
        raise DTypeError(f"a {result.dtype} result cannot be written to a {spec.dtype} tensor.")


def _converter(op: Op, wanted: Type, floating_result: bool) -> Callable[[Any], Number]:
    dtype = wanted.dtype
    if _half(dtype) and not floating_result:
        # Kernels take a number as float32, but `half(0.1) == 0.1` must hold.
        return partial(round_to_half, dtype)
    # Promotion has left no complex number for a float, and this is on the path of small ops.
    return float if dtype.floating else converter(op.name, dtype)
