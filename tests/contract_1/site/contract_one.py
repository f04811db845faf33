"""A plugin as a vendor wrote it for contract 1. Every later core must load it, and it must pass.

Contract 1 is frozen: this file and `surface.txt` are never edited, and a core that fails with them
is at fault.

It has every hook, gives records their fields by position, and calls nothing else of the core.
"""

import collections
import functools
import os
import threading
import time
import weakref

import numpy as np

from tenplug import plugin

Handle = collections.namedtuple("Handle", "memory offset")


def array(handle, spec):
    if not isinstance(handle, Handle):
        return np.asarray(handle, spec.dtype.numpy)
    strides = [stride * spec.dtype.itemsize for stride in spec.strides]
    return np.ndarray(spec.shape, spec.dtype.numpy, handle.memory, handle.offset, strides)


class Event:
    working = threading.RLock()

    def __init__(self, stream):
        self.stream, self.time = stream, None
        stream.append(lambda: setattr(self, "time", time.perf_counter()))

    def complete(self):
        with self.working, np.errstate(all="ignore"):
            while self.time is None:
                self.stream.popleft()()


class OneHal(plugin.Hal, plugin.Streams, plugin.Memory, plugin.Batches):
    """A stream is a queue of functions, which run only when someone waits."""

    used = peak_allocated = peak_reserved = allocations = 0
    limit = None

    def devices(self):
        return [plugin.DeviceInfo("One", 2**33, "one1", (1, 0), {"contract": 1})]

    def open(self, index):
        return collections.deque()

    def allocate(self, stream, nbytes):
        if self.limit is not None and self.used + nbytes > self.limit:
            self.synchronize(stream)  # Queued work keeps its operands alive.
            if self.used + nbytes > self.limit:
                raise MemoryError(f"cannot allocate {nbytes} bytes with {self.used} in use.")
        memory = np.full(nbytes, 0xFF, np.uint8)
        self.allocations += 1
        self.count(nbytes)
        weakref.finalize(memory, self.count, -nbytes)
        return Handle(memory, 0)

    def count(self, nbytes):
        self.used += nbytes
        self.peak_allocated = max(self.peak_allocated, self.used)
        self.peak_reserved = max(self.peak_reserved, self.used)

    def view(self, buffer, offset):
        return Handle(buffer.memory, offset)

    def upload(self, stream, source, buffer):
        self.synchronize(stream)
        buffer.memory.data[buffer.offset : buffer.offset + len(source)] = source

    def download(self, stream, buffer, destination):
        self.synchronize(stream)
        destination[:] = buffer.memory.data[buffer.offset : buffer.offset + len(destination)]

    def create_stream(self, index, priority):
        return collections.deque()

    def synchronize(self, stream):
        Event(stream).complete()

    def record_event(self, stream, timing, blocking):
        return Event(stream)

    def wait_event(self, stream, event):
        stream.append(event.complete)

    def query_event(self, event):
        event.complete()
        return True

    def synchronize_event(self, event):
        event.complete()

    def elapsed_time(self, start, end):
        return (end.time - start.time) * 1000

    def memory_stats(self, index):
        peaks = self.peak_allocated, self.peak_reserved
        return plugin.MemoryStats(self.used, self.used, *peaks, self.allocations, 0, self.limit)

    def reset_peaks(self, index, allocated, reserved):
        if allocated:
            self.peak_allocated = self.used
        if reserved:
            self.peak_reserved = self.used

    def empty_cache(self, index):
        pass

    def set_memory_limit(self, index, nbytes):
        self.limit = nbytes

    def launch_all(self, stream, work):
        for launch, arguments in reversed(work):
            launch(stream, *arguments)


def queued(work):
    return lambda stream, *arguments: stream.append(functools.partial(work, *arguments))


def in_float32(prepare):
    single = plugin.DTYPES["float32"]
    return lambda call: prepare(call) if all(x.dtype is single for x in call.specs) else None


def kernel(function):
    def prepare(call):
        def work(*arguments):
            *inputs, out = map(array, arguments, call.specs)
            out[...] = function(*inputs, **call.attrs)

        return queued(work)

    return prepare


def linear(call):
    """It asks for scratch memory, a column-major weight, and a column-major output."""
    x_spec, weight_spec, bias_spec = call.inputs
    weight_spec, out_spec = (
        plugin.Spec(each.shape, plugin.dense_strides(each.shape, (1, 0)), each.dtype, call.device)
        for each in (weight_spec, call.outputs[0])
    )

    def work(x, weight, bias, out, scratch):
        product = array(scratch, out_spec)
        product[...] = array(x, x_spec) @ array(weight, weight_spec).T
        array(out, out_spec)[...] = product if bias is None else product + array(bias, bias_spec)

    strides = (None, weight_spec.strides, None)
    return plugin.Prepared(queued(work), out_spec.nbytes, strides, (out_spec.strides,))


def rms_norm(call):
    """It has an optional input, a scalar and two outputs."""

    def work(x, weight, eps, out, rstd):
        values = array(x, call.inputs[0]).astype(np.float64)
        scale = 1 / np.sqrt(np.mean(values**2, -1, keepdims=True) + eps)
        gain = 1 if weight is None else array(weight, call.inputs[1])
        array(out, call.outputs[0])[...] = values * scale * gain
        array(rstd, call.outputs[1])[...] = scale[..., 0]

    return queued(work)


MAPS = {"add": np.add, "multiply": np.multiply, "maximum": np.maximum, "less": np.less}


class OneGraphs(plugin.Graphs):
    arena = True
    compiled = replayed = 0

    def claims(self, node):
        return node.op in MAPS and all(x.dtype.name == "float32" for x in node.reads)

    def prepare(self, subgraph):
        graph, specs = subgraph.graph, (*subgraph.inputs, *subgraph.outputs)
        if not all(map(self.claims, graph.nodes)):
            return None
        OneGraphs.compiled += 1

        def work(*handles):
            arrays = list(map(array, handles, specs))
            values = dict(zip(graph.inputs, arrays, strict=False))
            for node in graph.nodes:
                operands = (
                    values[x] if isinstance(x, plugin.Value) else np.float32(x) for x in node.inputs
                )
                values[node.out] = MAPS[node.op](*operands)
            for value, out in zip(graph.outputs, arrays[len(graph.inputs) :], strict=True):
                out[...] = values[value]

        return queued(work)

    def replay(self, device, steps):
        def launch(stream, buffers):
            def placed(argument):
                if not isinstance(argument, plugin.Place):
                    return argument
                memory, offset = buffers[argument.buffer]
                return Handle(memory, offset + argument.offset)

            OneGraphs.replayed += 1
            for step in steps:
                step.launch(stream, *map(placed, step.arguments))

        return launch


@plugin.hookimpl
def tenplug_backend():
    return plugin.BackendInfo("one", "1.0", 1, None, ("ONE_VISIBLE_DEVICES",), ())


@plugin.hookimpl
def tenplug_preflight():
    if os.environ.get("ONE_VISIBLE_DEVICES") == "none":
        raise plugin.BackendUnavailable("all are hidden", "Show one.", state="no device")


@plugin.hookimpl
def tenplug_hal():
    return OneHal()


@plugin.hookimpl
def tenplug_ops():
    functions = {
        **MAPS,
        "matmul": np.matmul,
        "max": lambda x, axes, keepdims: x.max(axes, keepdims=keepdims),
        "an_op_of_no_contract": None,
    }
    kernels = {op: in_float32(kernel(function)) for op, function in functions.items()}
    return {**kernels, "copy": kernel(lambda x: x)}


@plugin.hookimpl
def tenplug_nn():
    return {"linear": in_float32(linear), "rms_norm": in_float32(rms_norm)}


@plugin.hookimpl
def tenplug_graph():
    return OneGraphs()
