"""The ways to run a planned op. Each is a closure over what `Plan` worked out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from tenplug import ops
from tenplug.hal import _context
from tenplug.hal._device import Device
from tenplug.plugin import DType, Launch, NativeStream, Prepared, Spec
from tenplug.tensor import host
from tenplug.tensor.fallback import run_on_host
from tenplug.tensor.memory import allocate, empty, may_overlap, storage_of
from tenplug.tensor.tensor import Tensor

if TYPE_CHECKING:
    from tenplug.tensor.op import Op

Targets = tuple[Tensor | None, ...]
"""Existing tensors to write the outputs to; empty for fresh ones."""

Outputs = list[Any]
"""A Tensor for each output, or None for one that is absent."""

Route = Callable[[Sequence[Any], Targets, NativeStream], Outputs]
Specs = Sequence[Spec | None]


def _deliver(results: Outputs, targets: Targets) -> Outputs:
    for result, target in zip(results, targets, strict=False):
        if target is not None and target is not result:
            ops.copies.overwrite(target, result)
    return list(targets) or results


def launching(
    device: Device, prepared: Prepared, count: int, staged: list[tuple[int, Spec]], outputs: Specs
) -> Route:
    """Launch a kernel on the first `count` arguments, copying those in `staged` first."""
    launch, scratch = prepared.launch, prepared.scratch

    def route(args: Sequence[Any], targets: Targets, stream: NativeStream) -> Outputs:
        handles = []
        for x in args[:count]:
            handles.append(x._handle if isinstance(x, Tensor) else x)
        for position, spec in staged:
            copy = empty(spec, stream)
            ops.copies.overwrite(copy, args[position])
            handles[position] = copy._handle
        results: Outputs = []
        delivered = True
        for out_spec in outputs:
            out = targets[len(results)] if targets else None
            if out_spec is not None and (out is None or out._spec is not out_spec):
                out, delivered = empty(out_spec, stream), not targets
            results.append(out)
            handles.append(None if out is None else out._handle)
        if scratch:
            handles.append(allocate(device, stream, scratch))
        launch(stream, *handles)
        return results if delivered else _deliver(results, targets)

    return route


def one_launch(
    launch: Launch, spec: Spec, args: Sequence[Any], targets: Targets, stream: NativeStream
) -> Outputs:
    """Do what `launching` does where every argument goes to the kernel, and there is no target.

    A `partial` of it is cheaper to make and to drop than a closure.
    """
    out = empty(spec, stream)
    launch(stream, *[x._handle if isinstance(x, Tensor) else x for x in args], out._handle)
    return [out]


def constant(value: int, outputs: Specs) -> Route:
    """Fill the outputs with the op's value on nothing, so that no kernel sees an empty tensor."""

    def route(args: Sequence[Any], targets: Targets, stream: NativeStream) -> Outputs:
        results = [None if spec is None else empty(spec, stream) for spec in outputs]
        for result in results:
            if result is not None and result.size:
                ops.copies.overwrite(result, value)
        return _deliver(results, targets) if any(s and s.size for s in outputs) else results

    return route


def cast_first(op: Op, dtypes: Sequence[DType | None], outputs: Specs) -> Route:
    """Cast the inputs to `dtypes`, dispatch again, and cast the results to what was promised."""

    def cast(x: Any, dtype: DType | None) -> Any:
        if isinstance(x, Tensor) and x._spec.dtype is not dtype:
            return ops.copies.CAST.run((x, dtype))[0]
        return x

    def route(args: Sequence[Any], targets: Targets, stream: NativeStream) -> Outputs:
        results = op.run((*map(cast, args, dtypes), *args[len(dtypes) :]))
        if targets:
            return _deliver(results, targets)
        return [
            cast(out, spec.dtype if spec else None)
            for out, spec in zip(results, outputs, strict=True)
        ]

    return route


def decomposed(decomposition: Callable[..., Any], outputs: Specs) -> Route:
    """Run the op as other ops. The results must look as a kernel's would: fresh and writable."""

    def fresh(result: Tensor, spec: Spec, args: Sequence[Any], stream: NativeStream) -> Tensor:
        shared = any(isinstance(x, Tensor) and may_overlap(x, result) for x in args)
        if shared or result.dtype is not spec.dtype or not result._spec.dense:
            copy = empty(spec, stream)
            ops.copies.overwrite(copy, result)
            return copy
        result._node = None
        storage_of(result).aliased = False  # The other tensors over it were the decomposition's.
        return result

    def route(args: Sequence[Any], targets: Targets, stream: NativeStream) -> Outputs:
        casting = _context.current().autocast is not None  # As when an op writes in place.
        _context.enter("grad", False)
        try:
            if casting:
                _context.enter("autocast", None)
            results = as_outputs(decomposition(*args))
        finally:
            if casting:
                _context.leave("autocast")
            _context.leave("grad")
        pairs = zip(results, outputs, strict=True)
        return _deliver([spec and fresh(out, spec, args, stream) for out, spec in pairs], targets)

    return route


def as_outputs(result: Tensor | Sequence[Tensor | None]) -> Outputs:
    """Return what a decomposition returned as a list."""
    return [result] if isinstance(result, Tensor) else list(result)


def on_host(op: Op, device: Device, outputs: Specs) -> Route:
    """Run an op on the reference backend, and bring its results back."""

    def route(args: Sequence[Any], targets: Targets, stream: NativeStream) -> Outputs:
        results: Outputs = []
        for result, spec, target in zip_longest(run_on_host(op, device, args), outputs, targets):
            if spec is None:
                results.append(None)
            elif target is not None and target.dtype is spec.dtype:
                host.write(target, host.read(result))
                results.append(target)
            else:
                results.append(host.share(result, device, spec))
        return _deliver(results, targets)

    return route
