import weakref

import numpy as np
import pytest
import torch

import tenplug as tp
from tenplug.plugin import DTYPES

VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "stepped": lambda x: x[1:, 1::2],
    "0-d": lambda x: x[1, 2, ...],
}


class Legacy:
    """An array of a library from before DLPack 1.0."""

    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Newer(Legacy):
    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


def from_legacy(array):
    return tp.from_dlpack(Legacy(array))


def grid():
    return np.arange(12, dtype=np.float32).reshape(3, 4)


def on_host(values):
    return tp.from_numpy(values).clone()


@pytest.mark.parametrize(
    "view", [*VIEWS.values(), lambda x: x[::-1, ::-2]], ids=[*VIEWS, "reversed"]
)
@pytest.mark.parametrize("convert", [tp.from_numpy, tp.from_dlpack, from_legacy])
def test_an_imported_array_shares_its_memory(convert, view):
    array, expected = grid(), grid()
    x = convert(view(array))
    x += 100
    array *= 2
    view(expected)[...] += 100
    np.testing.assert_array_equal(array, expected * 2)
    np.testing.assert_array_equal((x + 0).numpy(), view(array), strict=True)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize(
    "convert",
    [np.asarray, np.from_dlpack, torch.from_dlpack, lambda x: torch.from_dlpack(Legacy(x))],
)
def test_an_exported_tensor_shares_its_memory(convert, view):
    x, expected = on_host(grid()), grid()
    convert(view(x))[...] += 100
    view(expected)[...] += 100
    np.testing.assert_array_equal(x.numpy(), expected)


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_goes_to_pytorch_and_back_uncopied(name):
    theirs = torch.tensor([0, 1, 3]).to(getattr(torch, name))
    x = tp.from_dlpack(theirs, copy=False)
    back = torch.from_dlpack(x)
    assert (x.dtype, x.tolist()) == (DTYPES[name], theirs.tolist())
    assert (back.dtype, back.data_ptr()) == (theirs.dtype, theirs.data_ptr())
    assert torch.from_dlpack(tp.from_numpy(x.numpy())).data_ptr() == theirs.data_ptr()


@pytest.mark.parametrize(
    "convert",
    [
        tp.from_numpy,
        tp.from_dlpack,
        from_legacy,
        lambda array: torch.from_dlpack(tp.from_dlpack(array)),
        lambda array: np.asarray(tp.from_numpy(array)),
    ],
)
def test_memory_lives_as_long_as_its_last_user_and_no_longer(convert):
    array = np.full(1000, 7.0)
    alive = weakref.ref(array)
    user = convert(array)[10:]
    del array
    assert alive() is not None
    assert user.sum().item() == 6930
    del user
    assert alive() is None


def test_a_capsule_that_nobody_takes_frees_its_memory():
    array = np.ones(3)
    alive = weakref.ref(array)
    capsule = tp.from_numpy(array).__dlpack__(max_version=(1, 0))
    del array
    assert alive() is not None
    del capsule
    assert alive() is None


def test_a_process_ends_quietly_with_memory_shared_both_ways(program):
    source = "kept = np.from_dlpack(tp.from_dlpack(np.ones(3))[1:]); print(kept)"
    assert program(source) == "[1. 1.]"


@pytest.mark.parametrize("convert", [tp.from_numpy, tp.from_dlpack])
def test_read_only_memory_is_copied_and_never_written(convert):
    array = np.frombuffer(bytes([1, 2, 3]), np.uint8)
    x = convert(array)
    x += 1
    assert (array.tolist(), x.tolist()) == ([1, 2, 3], [2, 3, 4])
    with pytest.raises(BufferError, match=r"^from_dlpack: copy=False, but the memory is read-only"):
        tp.from_dlpack(array, copy=False)


def test_arrays_that_kernels_cannot_read_in_place_are_copied():
    records = np.array([(0, 1.5), (0, 2.5)], "u1,f4")
    assert (tp.from_numpy(records["f1"]) * 2).tolist() == [3, 5]
    assert tp.from_numpy(np.array([1, 2], ">i4")).tolist() == [1, 2]
    assert tp.from_numpy(np.array([0, 2, 255], np.uint8).view(bool)).sum().item() == 2


def test_empty_arrays_keep_their_shape():
    x = tp.from_dlpack(torch.zeros(2, 0), copy=False)
    assert x.shape == torch.from_dlpack(x).shape == tp.from_numpy(np.zeros((2, 0))).shape == (2, 0)


def test_a_copy_is_made_when_asked_for():
    array = grid()
    x = tp.from_numpy(array)
    copies = [tp.from_dlpack(array, copy=True), tp.from_dlpack(x, copy=True)]
    copies += [np.from_dlpack(x, copy=True), np.array(x)]
    array += 1
    assert all(each.tolist() == grid().tolist() for each in copies)


def test_a_reversed_view_is_exported_as_a_copy_unless_that_is_forbidden():
    x = on_host(np.arange(3))
    assert torch.from_dlpack(x[::-1]).tolist() == [2, 1, 0]
    np.from_dlpack(x[::-1], copy=False)[0] = 9
    assert x.tolist() == [0, 1, 9]


def test_a_broadcast_view_is_read_only_on_either_side():
    assert not np.from_dlpack(on_host(np.arange(3)).expand(2, 3)).flags.writeable
    with pytest.raises(tp.ShapeError, match="broadcast view"):
        tp.from_dlpack(torch.ones(3).expand(2, 3), copy=False).zero_()


def test_a_tensor_shares_its_version_but_not_its_gradient():
    x = tp.ones(3, requires_grad=True)
    y, alias = (x * x).sum(), tp.from_dlpack(x)
    assert (alias.requires_grad, alias.device) == (False, x.device)
    alias.zero_()
    with pytest.raises(tp.AutogradError, match="changed in place"):
        y.backward()


def test_memory_that_the_host_cannot_read_moves_only_when_asked_to():
    x = tp.from_dlpack(grid(), device="bare") + 1
    assert tp.from_dlpack(Newer(x), device="cpu").tolist() == (grid() + 1).tolist()
    copied = tp.asarray(Newer(x))
    assert (copied.device, copied.tolist()) == (tp.device(), (grid() + 1).tolist())
    assert np.from_dlpack(x, device="cpu").tolist() == (grid() + 1).tolist()
    for call in (
        lambda: np.from_dlpack(x),
        lambda: np.from_dlpack(x, device="cpu", copy=False),
        lambda: tp.from_dlpack(x, device="cpu", copy=False),
        lambda: tp.from_dlpack(grid(), device="bare", copy=False),
        lambda: tp.from_dlpack(Legacy(x)),
        lambda: tp.from_dlpack(Legacy(x), device="cpu"),
        lambda: tp.asarray(Legacy(x)),
    ):
        with pytest.raises(BufferError):
            call()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tp.from_numpy([1]), tp.DTypeError, "from_numpy: expected a NumPy array"),
        (lambda: tp.from_numpy(np.array(["a"])), tp.DTypeError, "from_numpy: cannot hold"),
        (lambda: tp.from_dlpack([1]), AttributeError, "from_dlpack: list has no __dlpack__"),
        (
            lambda: tp.from_dlpack(torch.zeros(1, dtype=torch.float8_e5m2)),
            BufferError,
            "from_dlpack: no dtype",
        ),
        (lambda: on_host(grid()).__dlpack__(stream=1), ValueError, "__dlpack__: stream"),
        (lambda: on_host(grid()).__dlpack__(dl_device=(2, 0)), BufferError, "__dlpack__: .* CPU"),
    ],
)
def test_a_bad_call_names_its_function_and_cause(call, error, message):
    with pytest.raises(error, match=f"^{message}"):
        call()


def test_asarray_takes_an_array_that_speaks_only_dlpack():
    array = grid()
    x = tp.asarray(Newer(array), dtype=tp.float64)
    array += 1
    assert (x.dtype, x.device, x.tolist()) == (tp.float64, tp.device(), grid().tolist())


def test_asarray_copies_the_bfloat16_of_pytorch():
    theirs = torch.tensor([1.5, -3], dtype=torch.bfloat16)
    ours = tp.asarray(theirs)
    theirs.zero_()
    assert (ours.dtype, ours.device, ours.tolist()) == (tp.bfloat16, tp.device(), [1.5, -3])
