"""A device that writes launches down instead of running them.

Eager dispatch on its tensors makes every choice that it would on the real device: kernels,
layouts, staging copies, decompositions. So a graph needs no dispatcher of its own.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, cast

from tenplug.hal._context import current
from tenplug.hal._device import Device
from tenplug.loader import Backend
from tenplug.ops import Tensor
from tenplug.plugin import Call, DeviceInfo, Hal, Launch, NativeStream, Prepare, Prepared, Spec
from tenplug.plugin._errors import CompileError
from tenplug.tensor.grad_mode import Scope
from tenplug.tensor.memory import Storage, empty, storage_of, tensor_over
from tenplug.tensor.op import Op
from tenplug.tensor.plan import Plan
from tenplug.tensor.routes import Outputs, Targets


class Block:
    """An allocation that has no memory yet. Blocks hash by identity."""

    __slots__ = ("nbytes",)

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes


class Spot(NamedTuple):
    """The shadow device's buffer handle."""

    block: Block
    offset: int = 0


Location = tuple[Tensor, int]
"""Where a spot is at run time: so many bytes on from the first element of a tensor."""


class Command(NamedTuple):
    """One launch, with a `Spot` for each buffer.

    Attributes:
        first_output: The position of the first argument that it writes to.
        key: Equal for commands that compute the same from the same arguments.
        route: "native" for a launch of the backend's. The core's own, "host", "upload" and
            "call", take a `Location` in place of each handle.
    """

    name: str
    launch: Launch
    arguments: tuple[Any, ...]
    first_output: int
    key: Hashable
    route: str = "native"

    @property
    def reads(self) -> list[Block]:
        return [each.block for each in self.arguments[: self.first_output] if type(each) is Spot]

    @property
    def writes(self) -> list[Block]:
        return [each.block for each in self.arguments[self.first_output :] if type(each) is Spot]


def handle_at(location: Location) -> Any:
    """Return the real handle of a location."""
    x, offset = location
    return x.device._hal.view(storage_of(x).handle, x._offset + offset) if offset else x._handle


def on(device: Any, spec: Spec) -> Spec:
    """Return `spec` with another device."""
    return Spec(spec.shape, spec.strides, spec.dtype, device, spec.aligned, spec.number)


def recorded(name: str, launch: Launch, first_output: int, key: Hashable = None) -> Launch:
    """Return a launch for the shadow device that writes the real one down."""

    def record(stream: NativeStream, *arguments: Any) -> None:
        _write_down(Command(name, launch, arguments, first_output, key or launch))

    return record


def _write_down(command: Command) -> None:
    current().observer.commands.append(command)


class _ShadowHal(Hal):
    def __init__(self, real: Device) -> None:
        self.real = real
        self.complex_numbers = real._hal.complex_numbers
        self.wide_weights = real._hal.wide_weights

    def devices(self) -> Sequence[DeviceInfo]:
        return self.real._backend.devices

    def allocate(self, stream: NativeStream, nbytes: int) -> Spot:
        return Spot(Block(nbytes))

    def view(self, buffer: Spot, offset: int) -> Spot:
        return Spot(buffer.block, buffer.offset + offset)

    def upload(self, stream: NativeStream, source: memoryview, buffer: Spot) -> None:
        data, hal = bytes(source), self.real._hal

        def launch(stream: NativeStream, location: Location) -> None:
            hal.upload(stream, memoryview(data), handle_at(location))

        _write_down(Command("upload", launch, (buffer,), 0, data, "upload"))

    def download(self, stream: NativeStream, buffer: Spot, destination: memoryview) -> None:
        raise CompileError("compile: an op reads values on the host, which a graph cannot do.")


def _recording(prepare: Prepare, real: Device) -> Prepare:
    def prepare_recorded(call: Call) -> Prepared | None:
        inputs = tuple([spec and on(real, spec) for spec in call.inputs])
        outputs = tuple([spec and on(real, spec) for spec in call.outputs])
        prepared = prepare(call._replace(device=real, inputs=inputs, outputs=outputs))
        if prepared is None:
            return None
        prepared = prepared if isinstance(prepared, Prepared) else Prepared(prepared)
        return prepared._replace(launch=recorded(call.op, prepared.launch, len(inputs)))

    return prepare_recorded


@functools.cache
def shadow_of(real: Device) -> Device:
    """Return the shadow of a device."""
    backend = real._backend
    kernels = {op: _recording(prepare, real) for op, prepare in backend.kernels.items()}
    twin = Backend(backend.info, _ShadowHal(real), kernels, backend.devices, backend.graphs)
    return Device(twin, real.index)


def stand_in(spec: Spec) -> Tensor:
    """Return a shadow tensor for a real one, whose first element is at the start of a new block."""
    spot = Spot(Block(spec.nbytes))
    # Where a misaligned tensor starts is not known, so no view of it may count as aligned.
    storage = Storage(spot, spec.nbytes, skew=0 if spec.aligned else 0.5)
    return tensor_over(spot, on(shadow_of(cast(Device, spec.device)), spec), storage, 0)


class _Recorder:
    """Observes the ops on a shadow device, to write down those that go to the host too."""

    def __init__(self) -> None:
        self.commands: list[Command] = []

    def _observe(self, plan: Plan, targets: Targets, run: functools.partial[Outputs]) -> Outputs:
        if plan.kind != "host":
            return run()
        args, _, stream = run.args
        fresh = (None if spec is None else empty(spec, stream) for spec in plan.outputs)
        outputs = list(targets or fresh)
        real = cast(_ShadowHal, plan.device._backend.hal).real
        given = [real if each is plan.device else each for each in args]
        outline = [_outline(real, x) for x in (*given, *outputs)]
        key = plan.op, *[each if type(each) is Spec else repr(each) for each in outline]
        reads, writes = ([x._handle for x in xs if isinstance(x, Tensor)] for xs in (args, outputs))
        launch = _on_host(plan.op, outline, len(args))
        _write_down(Command(plan.op.name, launch, (*reads, *writes), len(reads), key, "host"))
        return outputs


def _outline(real: Device, x: Any) -> Any:
    return on(real, x._spec) if isinstance(x, Tensor) else x


def _tensor_at(spec: Spec, location: Location) -> Tensor:
    x, offset = location
    return tensor_over(handle_at(location), spec, storage_of(x), x._offset + offset)


def _on_host(op: Op, outline: Sequence[Any], count: int) -> Callable[..., None]:
    def launch(stream: NativeStream, *locations: Location) -> None:
        places = iter(locations)
        args = [_tensor_at(each, next(places)) if type(each) is Spec else each for each in outline]
        op.run(args[:count], tuple(args[count:]))

    return launch


def called(name: str, function: Callable[..., None], tensors: list[Tensor], real: Device) -> None:
    """Write down a `CALL` node, which reads and writes these shadow tensors."""
    specs, spots = [on(real, x._spec) for x in tensors], [x._handle for x in tensors]

    def launch(stream: NativeStream, *locations: Location) -> None:
        function(*map(_tensor_at, specs[1:], locations[1:]))

    _write_down(Command(name, launch, (*spots, *spots), len(spots), launch, "call"))


@contextlib.contextmanager
def recording() -> Iterator[list[Command]]:
    """Return a scope for ops on shadow tensors. It gives the list that their launches go to."""
    recorder = _Recorder()
    with (
        Scope("tracer", None),
        Scope("autocast", None),
        Scope("grad", False),
        Scope("observer", recorder),
    ):
        yield recorder.commands
