"""A backend like an accelerator.

It has two devices whose memory the host cannot read, and does not survive fork. Nothing runs until
somebody waits for it, so errors surface late. Like a vendor's library, its matmul wants scratch
memory and layouts of its own, and only its copy takes negative strides. It runs a batch backwards,
and shares its memory through DLPack as ROCm's. The arithmetic is the reference backend's.
"""

import ctypes
import itertools
import threading
import time
import weakref
from collections import deque

import numpy as np

from tenplug.plugin import (
    PRIMITIVES,
    BackendInfo,
    Batches,
    DeviceInfo,
    Hal,
    Prepared,
    Sharing,
    Spec,
    Streams,
    dense_strides,
    hookimpl,
)
from tenplug.reference import _kernels
from tenplug.reference._hal import Position

SCRATCH = 24

queues = weakref.WeakValueDictionary()
"""By the numbers that DLPack knows them by."""

_numbers = itertools.count(3)


class Queue:
    def __init__(self, device):
        self.device = device
        self.work = deque()
        self.error = None
        self.running = threading.RLock()  # Work stays in order when several threads wait for it.
        self.number = next(_numbers)
        queues[self.number] = self

    def run(self, until=lambda: False):
        with self.running:
            while self.work and not until():
                try:
                    self.work.popleft()()
                except IndexError as error:
                    self.error = self.error or error

    def report(self):
        error, self.error = self.error, None
        if error:
            raise error


class Marker:
    def __init__(self, queue):
        self.queue = queue
        self.time = None
        queue.work.append(lambda: setattr(self, "time", time.perf_counter()))

    def reach(self):
        self.queue.run(until=lambda: self.time is not None)


class Pointer:
    def __init__(self, device, position):
        self.device = device
        self._position = position

    def on(self, queue):
        assert queue.device == self.device
        return self._position


class DeferredHal(Hal, Streams, Sharing, Batches):
    fork_safe = False
    dlpack_type = 10

    def devices(self):
        return [DeviceInfo(f"Deferred {i}", 2**30, "d1", (1, 2), {"lanes": 32}) for i in range(2)]

    def open(self, index):
        return Queue(index)

    def allocate(self, stream, nbytes):
        return Pointer(stream.device, Position(np.full(nbytes, 0xFF, np.uint8), 0))

    def view(self, buffer, offset):
        return Pointer(buffer.device, buffer._position._replace(offset=offset))

    def upload(self, stream, source, buffer):
        (memory, offset), staged = buffer.on(stream), np.array(source)
        stream.work.append(lambda: np.copyto(memory[offset : offset + len(staged)], staged))

    def download(self, stream, buffer, destination):
        self.synchronize(stream)
        memory, offset = buffer.on(stream)
        destination[:] = memory[offset : offset + len(destination)].data

    def create_stream(self, index, priority):
        return Queue(index)

    def synchronize(self, stream):
        stream.run()
        stream.report()

    def query_stream(self, stream):
        return not stream.work

    def record_event(self, stream, timing, blocking):
        return Marker(stream)

    def wait_event(self, stream, event):
        stream.work.append(event.reach)

    def query_event(self, event):
        return event.time is not None

    def synchronize_event(self, event):
        event.reach()
        event.queue.report()

    def elapsed_time(self, start, end):
        return (end.time - start.time) * 1000

    def address(self, buffer):
        memory, offset = buffer._position
        return memory.ctypes.data + offset

    def stream_handle(self, stream):
        return stream.number

    def lend(self, stream, buffer, consumer):
        if consumer is None:  # The host stands in for the default stream of other libraries.
            self.synchronize(stream)
        elif consumer in queues:
            self.wait_event(queues[consumer], Marker(stream))
        elif consumer != -1:
            raise ValueError(f"there is no stream {consumer}.")

    def adopt(self, stream, address, nbytes, owner):
        memory = (ctypes.c_uint8 * nbytes).from_address(address)
        memory.owner = owner
        return Pointer(stream.device, Position(np.frombuffer(memory, np.uint8), 0))

    def launch_all(self, stream, work):
        for launch, arguments in reversed(work):
            launch(stream, *arguments)


def prepare(call):
    if call.op != "copy" and any(min(spec.strides, default=0) < 0 for spec in call.specs):
        return None
    compute = _kernels.prepare(call)

    def launch(stream, *arguments):
        arguments = [x.on(stream) if isinstance(x, Pointer) else x for x in arguments]
        stream.work.append(lambda: compute(stream, *arguments))

    return launch


def prepare_matmul(call):
    def column_major(spec):
        strides = dense_strides(spec.shape, range(len(spec.shape))[::-1])
        return Spec(spec.shape, strides, spec.dtype, spec.device)

    a, b, out = map(column_major, call.specs)
    queue = prepare(call._replace(inputs=(a, b), outputs=(out,)))

    def launch(stream, a, b, out, scratch):
        memory, offset = scratch.on(stream)
        assert memory.size - offset >= SCRATCH
        queue(stream, a, b, out)

    return Prepared(launch, SCRATCH, [a.strides, b.strides], [out.strides])


@hookimpl
def tenplug_backend():
    return BackendInfo("deferred", "1.0")


@hookimpl
def tenplug_hal():
    return DeferredHal()


@hookimpl
def tenplug_ops():
    return {**dict.fromkeys(PRIMITIVES, prepare), "matmul": prepare_matmul}
