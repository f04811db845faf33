"""DLPack of device memory. The other library is NumPy, in the address space of `deferred`."""

import ctypes
import weakref

import deferred_backend
import numpy as np
import pytest
import torch

import tenplug as tp
from tenplug import hal
from tenplug.plugin import DTYPES

ROCM = deferred_backend.DeferredHal.dlpack_type

VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "stepped": lambda x: x[1:, 1::2],
    "0-d": lambda x: x[1, 2, ...],
    "reversed": lambda x: x[::-1, ::-2],
}

_get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def fields(capsule):
    """Return the device and the flags in a capsule, at their offsets in dlpack.h."""
    if "versioned" not in repr(capsule):
        return (ctypes.c_int32 * 2).from_address(_get_pointer(capsule, b"dltensor") + 8), None
    start = _get_pointer(capsule, b"dltensor_versioned")
    return (ctypes.c_int32 * 2).from_address(start + 40), ctypes.c_uint64.from_address(start + 24)


class Foreign:
    """An array on a device, with the queue that is still computing it."""

    def __init__(self, array, place=(ROCM, 1)):
        self.array, self.place, self.queue = array, place, deferred_backend.Queue(place[1])

    def __dlpack_device__(self):
        return self.place

    def __dlpack__(self, *, stream, **options):
        deferred_backend.queues[stream].work.append(deferred_backend.Marker(self.queue).reach)
        capsule = self.array.__dlpack__(**options)
        fields(capsule)[0][:] = self.place
        return capsule


class Legacy(Foreign):
    def __dlpack__(self, stream):
        return super().__dlpack__(stream=stream)


class OnHost:
    """Lets NumPy and PyTorch consume a capsule of device memory."""

    def __init__(self, x, **options):
        self.capsule = x.__dlpack__(**{"max_version": (1, 0), **options})
        place, flags = fields(self.capsule)
        self.place, self.flags = tuple(place), None if flags is None else flags.value
        place[:] = 1, 0

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **options):
        return self.capsule


@pytest.fixture(autouse=True)
def device():
    """Load the backend, which has no priority and so is not looked for."""
    return tp.device("deferred:1")


def grid():
    return np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("kind", [Foreign, Legacy])
def test_imported_memory_is_shared_on_its_own_device(device, kind, view):
    array, expected = grid(), grid()
    x = tp.from_dlpack(kind(view(array)), copy=False)
    assert (x.device, x.tolist()) == (device, view(expected).tolist())
    assert x._spec.aligned == (view(array).ctypes.data % 16 == 0)
    x[...] += 100
    hal.synchronize(device)
    view(expected)[...] += 100
    np.testing.assert_array_equal(array, expected)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_exported_memory_is_shared(device, view):
    x, expected = tp.asarray(grid(), device=device), grid()
    lent = OnHost(view(x), copy=False)
    assert (x.__dlpack_device__(), lent.place, lent.flags) == ((ROCM, 1), (ROCM, 1), 0)
    np.from_dlpack(lent)[...] += 100
    view(expected)[...] += 100
    np.testing.assert_array_equal(x.numpy(), expected)


@pytest.mark.parametrize("max_version", [None, (1, 0)])
@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_comes_and_goes_uncopied(name, max_version):
    theirs = torch.tensor([0, 1, 3]).to(getattr(torch, name))
    x = tp.from_dlpack(Foreign(theirs), copy=False)
    back = torch.from_dlpack(OnHost(x, max_version=max_version).capsule)
    assert (x.dtype, x.tolist()) == (DTYPES[name], theirs.tolist())
    assert (back.dtype, back.data_ptr()) == (theirs.dtype, theirs.data_ptr())


def test_the_current_stream_waits_for_the_producer(device):
    theirs = Foreign(np.zeros(4))
    theirs.queue.work.append(lambda: theirs.array.fill(2))
    with hal.Stream(device_target=device):
        total = tp.from_dlpack(theirs).sum()
        assert not theirs.array.any()
        assert total.item() == 8


def test_the_consumer_waits_for_the_current_stream(device):
    x, consumer = tp.zeros(4, device=device), deferred_backend.Queue(1)
    hal.synchronize(device)
    with hal.Stream(device_target=device):
        x += 2
        unordered = np.from_dlpack(OnHost(x, stream=-1))
        array = np.from_dlpack(OnHost(x, stream=consumer.number))
    assert not unordered.any()
    consumer.run()
    assert array.tolist() == [2, 2, 2, 2]


@pytest.mark.parametrize("convert", [tp.asarray, lambda x: tp.from_dlpack(x, copy=True)])
def test_a_copy_has_the_values_at_the_call(device, convert):
    theirs = Foreign(grid())
    x = convert(theirs)
    theirs.array[...] = 0
    assert (x.device, x.tolist()) == (device, grid().tolist())


def test_asarray_casts_moves_and_shares_on_request():
    theirs = Foreign(grid())
    x = tp.asarray(theirs, dtype=tp.float64, device="deferred:0", requires_grad=True)
    assert (str(x.device), x.dtype, x.requires_grad) == ("deferred:0", tp.float64, True)
    moved, shared = tp.from_dlpack(theirs, device="cpu"), tp.asarray(theirs, copy=False)
    theirs.array += 1
    assert (moved.device, moved.tolist()) == (tp.device("cpu"), x.tolist())
    assert (x.tolist(), shared.tolist()) == (grid().tolist(), theirs.array.tolist())
    for change in ({"dtype": tp.float64}, {"device": "cpu"}):
        with pytest.raises(ValueError, match=r"^asarray: copy=False"):
            tp.asarray(theirs, copy=False, **change)


@pytest.mark.usefixtures("no_collector")
def test_memory_lives_until_its_last_user_and_the_queued_work_are_gone(device):
    array = np.full(1000, 7.0)
    alive = weakref.ref(array)
    x = tp.from_dlpack(Foreign(array))[10:]
    untaken, consumer = x.__dlpack__(), np.from_dlpack(OnHost(x))
    total = x.sum()
    del array, x, untaken
    assert consumer.sum() == 6930
    del consumer
    assert alive() is not None
    assert total.item() == 6930
    assert alive() is None


def test_a_process_ends_quietly_with_memory_shared_both_ways(program):
    source = """
        class Other:
            def __init__(self, x):
                self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__

        kept = Other.cycle = tp.from_dlpack(Other(tp.ones(3)[1:]))
        untaken, queued = kept.__dlpack__(), kept + 1
        print(kept.device)
    """
    assert program(source, TENPLUG_BACKEND="deferred") == "deferred:0"


@pytest.mark.parametrize("fault", ["read-only", "misaligned"])
def test_memory_that_kernels_cannot_work_on_is_copied(fault):
    array = np.zeros(25, np.uint8)[1:].view(np.int64) if fault == "misaligned" else np.arange(3)
    array[:] = 1, 2, 3
    array.flags.writeable = fault != "read-only"
    x = tp.from_dlpack(Foreign(array[::-1]))
    x += 1
    assert (x.tolist(), array.tolist()) == ([4, 3, 2], [1, 2, 3])
    with pytest.raises(BufferError, match=f"^from_dlpack: copy=False, but the memory is {fault}"):
        tp.from_dlpack(Foreign(array), copy=False)


def test_empty_arrays_keep_their_shape_and_device(device):
    x = tp.from_dlpack(Foreign(torch.zeros(2, 0)), copy=False)
    assert (x.device, x.shape, np.from_dlpack(OnHost(x)).shape) == (device, (2, 0), (2, 0))


def test_an_export_says_when_it_is_a_copy_or_read_only(device):
    x, read_only, copied = tp.arange(3, device=device), 1, 2
    lent = [OnHost(x, copy=True), OnHost(x[::-1]), OnHost(x, dl_device=(ROCM, 0))]
    x += 1
    assert [(each.place[1], each.flags) for each in lent] == [(1, copied), (1, copied), (0, copied)]
    assert OnHost(x.expand(2, 3)).flags == read_only
    assert [np.from_dlpack(each).tolist() for each in lent] == [[0, 1, 2], [2, 1, 0], [0, 1, 2]]
    assert np.from_dlpack(x, device="cpu").tolist() == [1, 2, 3]
    assert torch.from_dlpack(x.__dlpack__(stream=1, dl_device=(1, 0))).tolist() == [1, 2, 3]


@pytest.mark.parametrize("where", ["deferred:1", "reference"])
def test_a_producer_that_would_rather_copy_is_told_not_to(where):
    x = tp.arange(3, device=where)

    class Other:
        __dlpack__, __dlpack_device__ = x[::-1].__dlpack__, x.__dlpack_device__

    tp.from_dlpack(Other(), device=where, copy=False)[0] = 9
    assert x.tolist() == [0, 1, 9]


def test_a_compiled_function_sees_what_another_library_writes(device):
    exported, theirs = tp.ones(2, device=device), Foreign(np.ones(2, np.float32))
    imported = tp.from_dlpack(theirs)
    function, x = tp.compile(lambda x: x * (exported + imported).sum()), tp.ones(1, device=device)
    assert function(x).item() == 4
    array = np.from_dlpack(OnHost(exported))
    for value in (2, 3):
        array[:] = theirs.array[:] = value
        assert function(x).item() == 4 * value


class Liar(Foreign):
    def __dlpack_device__(self):
        return ROCM, 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.__dlpack__(stream=1), ValueError, "__dlpack__: there is no stream 1"),
        (lambda x: x.__dlpack__(stream=True), TypeError, "__dlpack__: stream must be an int"),
        (lambda x: x.__dlpack__(dl_device=(2, 0)), BufferError, "not to CUDA device 0"),
        (lambda x: x.__dlpack__(dl_device=(ROCM, 2)), BufferError, "Valid ids: 0, 1"),
        (lambda x: x.__dlpack__(dl_device=(ROCM, 0), copy=False), BufferError, "must be moved"),
        (lambda x: x.__dlpack__(dl_device=(1, 0), copy=False), BufferError, "must be downloaded"),
        (lambda x: tp.compile(lambda y: y.__dlpack__())(x), tp.CompileError, "traced tensor"),
        (lambda x: tp.from_dlpack(Foreign(grid(), (ROCM, 5))), BufferError, "ROCm device 5"),
        (lambda x: tp.from_dlpack(Foreign(grid(), (8, 0))), BufferError, "no backend .* Metal"),
        (lambda x: tp.from_dlpack(Liar(grid())), BufferError, "gave memory on ROCm device 1"),
        (
            lambda x: tp.from_dlpack(Foreign(grid()), device="deferred:0", copy=False),
            BufferError,
            "copy=False, but x is on deferred:1",
        ),
    ],
)
def test_a_bad_call_names_its_cause(device, call, error, message):
    with pytest.raises(error, match=message):
        call(tp.ones(2, device=device))
