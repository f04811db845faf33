"""Convolutions and their gradients through cuDNN, against float64 on the host."""

import numpy as np
import pytest
from tests.cuda.library_checks import FLOATS, calling, close, exact, modes, normal, unaligned

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import hal


def with_gradients(x, weight, bias, grad, **window):
    x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
    out = F.conv2d(x, weight, bias, **window)
    out.backward(grad)
    return out, x.grad, weight.grad


def check_convolution(x, weight, bias=None, *, arrange=lambda grad: grad, **window):
    def on_host(*tensors):
        return [None if each is None else each.to("cpu").double() for each in tensors]

    shape = F.conv2d(*on_host(x, weight), **window).shape
    grad = arrange(normal(*shape, dtype=x.dtype))
    with calling(cudnnBackendExecute=3):
        results = with_gradients(x, weight, bias, grad, **window)
    expected = with_gradients(*on_host(x, weight, bias, grad), **window)
    for result, wanted in zip(results, expected, strict=True):
        close(result, exact(wanted))


def channels_last(x):
    return x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_each_dtype_with_a_bias(dtype):
    x, weight = normal(2, 3, 7, 6, dtype=dtype), normal(4, 3, 3, 2, dtype=dtype)
    check_convolution(x, weight, normal(8, dtype=dtype)[::2], padding=1)


@pytest.mark.parametrize(
    ("image", "weight", "window"),
    [
        ((2, 4, 9, 8), (6, 2, 3, 3), {"groups": 2, "stride": (2, 1), "padding": (0, 2)}),
        ((2, 4, 9, 8), (8, 1, 3, 2), {"groups": 4, "dilation": (2, 3)}),
        ((1, 1, 8, 8), (1, 1, 3, 3), {"stride": 3}),
        ((3, 5, 1, 1), (2, 5, 1, 1), {}),
        ((1, 2, 1, 9), (3, 2, 1, 4), {"padding": (0, 5)}),
    ],
    ids=["groups", "depthwise", "one channel", "one pixel", "one row"],
)
def test_windows_and_axes_of_size_one(image, weight, window):
    check_convolution(normal(*image), normal(*weight), **window)


@pytest.mark.parametrize(
    "arrange",
    [
        channels_last,
        lambda x: unaligned(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2),
        lambda x: x[::-1],
        lambda x: x[:1].expand(x.shape),
    ],
    ids=["channels last", "unaligned", "reversed", "broadcast"],
)
def test_layouts(arrange):
    check_convolution(arrange(normal(2, 4, 5, 5)), arrange(normal(4, 4, 3, 3)), arrange=arrange)


def test_the_output_is_channels_last_so_the_next_layer_copies_nothing():
    weight = channels_last(normal(4, 4, 3, 3))
    hidden = F.conv2d(normal(2, 4, 7, 7), weight)
    with calling(cudnnBackendExecute=1, cuLaunchKernel=0):
        out = F.conv2d(hidden, weight)
    assert out.permute(0, 2, 3, 1).is_contiguous()


def test_tf32_is_used_only_on_request(emulated):
    x, identity = tp.full((2, 32, 8, 8), 1024.5), tp.eye(32).reshape(32, 32, 1, 1)
    assert set(F.conv2d(x, identity).flatten().tolist()) == {1024.5}
    with modes(tf32=True):
        rounded = set(F.conv2d(x, identity).flatten().tolist())
    assert rounded == {1024} if emulated else rounded <= {1024, 1024.5, 1025}


def test_gradients_repeat_their_bits_on_request(emulated):
    arguments = normal(4, 8, 9, 9), normal(8, 8, 3, 3), None, normal(4, 8, 7, 7)

    def repeats():
        first, second = (map(exact, with_gradients(*arguments)) for _ in range(2))
        return all(map(np.array_equal, first, second))

    assert not (emulated and repeats())
    with modes(deterministic=True):
        assert repeats()


def test_a_geometry_is_planned_once_and_changing_sizes_stop_compiling():
    weight, bias = normal(3, 7, 1, 2, dtype=tp.float16), normal(3, dtype=tp.float16)
    with calling(cudnnPlan=8, cudnnCompile=4):
        for width in range(2, 10):
            x = normal(1, 7, 1, width, dtype=tp.float16)
            F.conv2d(x, weight), F.conv2d(x, weight, bias)


def test_each_stream_and_device_gets_its_own_work():
    x, weight = normal(1, 2, 4, 4), normal(2, 2, 3, 3)
    expected = exact(F.conv2d(x.to("cpu").double(), weight.to("cpu").double()))
    for index in range(min(hal.device_count(), 2)):
        with tp.device(f"cuda:{index}"):
            there = x.to(f"cuda:{index}"), weight.to(f"cuda:{index}")
            close(F.conv2d(*there), expected)
            with hal.StreamCtx(hal.Stream()):
                close(F.conv2d(*there), expected)


def test_an_image_beyond_32_bits_is_declined():
    from tenplug.plugin import Call, Spec, dense_strides
    from tenplug_cuda import _cudnn

    x, weight = (
        Spec(shape, dense_strides(shape), tp.float16, tp.zeros(1).device)
        for shape in [(2, 1, 2**15, 2**15), (1, 1, 1, 1)]
    )
    window = {"stride": (1, 1), "padding": (0, 0), "dilation": (1, 1), "groups": 1}
    assert (
        _cudnn.PREPARE["conv2d"](Call("conv2d", x.device, (x, weight, None), (x,), window)) is None
    )


CONVOLVE = """
        def convolve(size):
            out = tp.nn.functional.conv2d(tp.ones((1, 1, 2, size)), tp.ones((1, 1, 2, 2)))
            assert out.tolist() == [[[[4] * (size - 1)]]]
"""


def test_failures_of_the_library(playing):
    printed = playing(f"""{CONVOLVE}
        driver().standin_fail(b"cudnnCreate", 1, 0)  # Out of memory, until the cache is emptied.
        convolve(2)
        assert not loaded("libcudart")
        driver().standin_fail(b"cudnnPlan", 1, 0)  # Not supported.
        convolve(3)
        assert driver().standin_calls(b"cudnnBackendExecute") == 1
        for function, status, size in [(b"cudnnBackendExecute", 0, 2), (b"cudnnPlan", 4000, 4)]:
            driver().standin_fail(function, 1, status)
            try:
                convolve(size)
            except RuntimeError as error:
                print(error)
            convolve(size)
    """)
    executing, planning = printed.splitlines()
    assert "CUDNN_STATUS_EXECUTION_FAILED" in executing
    assert "a test asked for this failure" in executing
    assert "cuDNN failed in build_operation_graph" in planning


def test_an_old_library_warns_once_and_the_result_is_right(playing):
    script = f"""{CONVOLVE}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            convolve(2), convolve(3)
        print(*(warning.message for warning in caught), sep="\\n")
    """
    (warning,) = playing(script, STANDIN_CUDNN_VERSION=90501).splitlines()
    assert "is version 9.5.1, and 9.15.1 or newer is needed" in warning
    assert 'pip install "nvidia-cudnn-cu13' in warning
