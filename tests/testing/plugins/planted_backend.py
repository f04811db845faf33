"""A backend with every optional part of the contract, and the bugs that PLANTED names.

Without any it is right. Its work is queued as `deferred`'s is, so faults surface late.
"""

import atexit
import os
import weakref

import deferred_backend as deferred
from planted_kernels import KERNEL_BUGS, NN_KERNELS, device_state, in_tf32

from tenplug.plugin import (
    PRIMITIVES,
    BackendInfo,
    BackendUnavailable,
    DeviceInfo,
    Graphs,
    Memory,
    MemoryStats,
    Place,
    hookimpl,
)
from tenplug.reference import _kernels

BUGS = set(os.environ.get("PLANTED", "").split(","))


class PlantedHal(deferred.DeferredHal, Memory):
    def __init__(self):
        self.stats = MemoryStats()
        self.kept = []

    def devices(self):
        return [DeviceInfo("Planted (emulated)"), DeviceInfo("Planted")]

    def open(self, index):
        if index and "second device fails to open" in BUGS:
            raise RuntimeError("device 1 is on fire")
        if "chatty" in BUGS:
            print("opened", flush=True)
        if "abort at exit" in BUGS:
            atexit.register(os.abort)
        return super().open(index)

    def count(self, nbytes):
        stats, held = self.stats, self.stats.allocated + nbytes
        self.stats = stats._replace(
            allocated=held,
            reserved=held,
            peak_allocated=max(held, stats.peak_allocated),
            peak_reserved=max(held, stats.peak_reserved),
            allocations=stats.allocations + (nbytes > 0),
        )

    def allocate(self, stream, nbytes):
        limit = None if "ignored limit" in BUGS else self.stats.limit
        if self.stats.allocated + nbytes > (limit or 1 << 32):
            raise MemoryError
        buffer = super().allocate(stream, nbytes)
        self.count(nbytes)
        weakref.finalize(buffer._position.memory, self.count, -nbytes)
        if "leak" in BUGS and nbytes > 1 << 20:
            self.kept.append(buffer)
        return buffer

    def view(self, buffer, offset):
        return super().view(buffer, offset & ~3 if "view rounds its offset" in BUGS else offset)

    def upload(self, stream, source, buffer):
        if "upload reads its source late" in BUGS:
            return stream.work.append(lambda: self.store(source, *buffer._position))
        if "upload jumps the queue" in BUGS:
            return self.store(source, *buffer._position)
        return super().upload(stream, source, buffer)

    def store(self, source, memory, offset):
        memory[offset : offset + len(source)] = source

    def synchronize(self, stream):
        super().synchronize(stream)
        if device_state["ruined"]:
            raise RuntimeError("an illegal address was met")

    def wait_event(self, stream, event):
        if "missing wait" not in BUGS:
            super().wait_event(stream, event)

    def query_event(self, event):
        return "events complete at once" in BUGS or super().query_event(event)

    def lend(self, stream, buffer, consumer):
        if "lend does not wait" not in BUGS:
            super().lend(stream, buffer, consumer)

    def adopt(self, stream, address, nbytes, owner):
        return super().adopt(stream, address, nbytes, None if "owner dropped" in BUGS else owner)

    def launch_all(self, stream, work):
        super().launch_all(stream, work[:64] if "batch cut short" in BUGS else work)

    def memory_stats(self, index):
        return self.stats

    def reset_peaks(self, index, allocated, reserved):
        peaks = ["peak_allocated"] * allocated + ["peak_reserved"] * reserved
        self.stats = self.stats._replace(**dict.fromkeys(peaks, self.stats.allocated))

    def empty_cache(self, index):
        pass

    def set_memory_limit(self, index, nbytes):
        self.stats = self.stats._replace(limit=nbytes)


class PlantedGraphs(Graphs):
    arena = True

    def replay(self, device, steps):
        first = []

        def launch(stream, buffers):
            if "replay keeps its first buffers" in BUGS:
                first[:] = buffers = first or buffers
            for step, arguments in steps:
                step(stream, *[at(buffers, x) if type(x) is Place else x for x in arguments])

        return launch


def at(buffers, place):
    pointer = buffers[place.buffer]
    position = pointer._position
    return deferred.Pointer(
        pointer.device, position._replace(offset=position.offset + place.offset)
    )


HAL = PlantedHal()


def prepare(call):
    compute = NN_KERNELS.get(call.op, _kernels.prepare)(call)
    bug = next(
        (bug for name, (op, bug) in KERNEL_BUGS.items() if name in BUGS and op == call.op), None
    )
    if call.op == "matmul":
        device_state["tf32"] = call.modes.tf32 or (device_state["tf32"] and "TF32 stays on" in BUGS)
        bug = in_tf32 if device_state["tf32"] else bug

    def launch(stream, *arguments):
        if call.op == "log" and "log on the host" in BUGS and not call.inputs[0].number:
            HAL.download(stream, arguments[0], memoryview(bytearray(call.inputs[0].span[1])))
        arguments = [x.on(stream) if isinstance(x, deferred.Pointer) else x for x in arguments]
        run = (lambda: bug(call, *arguments)) if bug else lambda: compute(stream, *arguments)
        stream.work.append(run)

    return launch


@hookimpl
def tenplug_backend():
    return BackendInfo("planted", "1.0", environment=("PLANTED",))


@hookimpl
def tenplug_preflight():
    if "no driver" in BUGS:
        raise BackendUnavailable("libplanted.so was not found", "Install it.", state="no driver")


@hookimpl
def tenplug_hal():
    return HAL


@hookimpl
def tenplug_ops():
    missing = {"exp"} if "no exp" in BUGS else set()
    return dict.fromkeys(PRIMITIVES - missing | {"negative", "teleport"}, prepare)


@hookimpl
def tenplug_nn():
    return dict.fromkeys(NN_KERNELS, prepare)


@hookimpl
def tenplug_graph():
    return PlantedGraphs()
