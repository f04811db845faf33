"""Matrix products through cuBLASLt, against float64 NumPy."""

import threading

import numpy as np
import pytest
from tests.cuda.library_checks import (
    FLOATS,
    HALVES,
    calling,
    close,
    exact,
    modes,
    normal,
    unaligned,
)

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import hal


def check_product(a, b, *, calls=1, copies=0):
    with calling(cublasLtMatmul=calls, cuLaunchKernel=copies):
        out = a @ b
    close(out, exact(a) @ exact(b))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_transposed_and_sliced_matrices_are_read_in_place(dtype):
    def layouts(rows, columns):
        yield normal(rows, columns, dtype=dtype)
        yield normal(columns, rows, dtype=dtype).T
        yield normal(2 * rows, columns + 3, dtype=dtype)[::2, 1:-2]

    for m, k, n in [(5, 72, 8), (1, 7, 3), (4, 1, 3), (4, 7, 1), (1, 1, 1)]:
        for a in layouts(m, k):
            for b in layouts(k, n):
                check_product(a, b)


def test_vectors_with_a_step_are_read_in_place():
    check_product(normal(1, 12)[:, ::2], normal(18, 1)[::3])


def test_matrices_that_the_library_cannot_read_are_copied():
    b = normal(6, 5)
    check_product(normal(8, 12)[::2, ::2], b, copies=1)
    check_product(normal(4, 6)[::-1], b[:, ::-1], copies=2)
    check_product(normal(6).expand(4, 6), b, copies=1)
    check_product(normal(3, 4, 6)[::-1], normal(12, 10)[::2, ::2].expand(3, 6, 5), copies=2)


def test_batches_take_as_few_calls_as_their_strides_allow():
    check_product(normal(2, 3, 4, 5), normal(2, 3, 5, 6))
    check_product(normal(4, 5), normal(2, 3, 5, 6))
    check_product(normal(2, 3, 5, 4).mT, normal(5, 6).expand(2, 3, 5, 6))
    check_product(normal(3, 2, 5)[:, :1], normal(1, 5, 6))
    check_product(normal(2, 1, 4, 5), normal(7, 5, 6), calls=2)
    check_product(normal(2, 3, 4, 5), normal(2, 1, 5, 6))
    check_product(normal(3, 4, 2, 5).transpose(1, 2), normal(3, 2, 5, 6), calls=2)
    check_product(normal(9, 4, 10, 5).transpose(1, 2), normal(9, 10, 5, 6), copies=1)


def test_a_batch_beyond_the_grid_is_split():
    check_product(normal(70_000, 1, 3), normal(70_000, 3, 1), calls=2)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_bias_is_added_by_the_epilogue(dtype):
    x, weight, bias = normal(5, 8, dtype=dtype), normal(6, 8, dtype=dtype), normal(12, dtype=dtype)
    for given, copies in [(bias[:6], 0), (bias[1:7], 1), (bias[::2], 1), (bias[:1].expand(6), 1)]:
        with calling(cublasLtMatmul=1, cuLaunchKernel=copies):
            out = F.linear(x, weight, given)
        close(out, exact(x) @ exact(weight).T + exact(given))


def test_launches_that_share_a_plan_keep_their_own_bias():
    x, weight = normal(3, 4), normal(4, 4)
    biases = normal(4), normal(4)
    for bias, out in [(bias, F.linear(x, weight, bias)) for bias in biases]:
        close(out, exact(x) @ exact(weight).T + exact(bias))


def test_operands_and_results_may_be_unaligned():
    a, b = unaligned(normal(8, 8, dtype=tp.float16)), unaligned(normal(8, 8, dtype=tp.float16))
    check_product(a, b)
    expected = exact(a) @ exact(b)
    a @= b
    close(a, expected)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_long_sums_in_half_precision_are_kept_in_float32(dtype):
    a = tp.full((2, 4097), 2**-8, dtype=dtype)
    a[:, 0] = 1024
    assert (a @ tp.ones((4097, 2), dtype=dtype)).tolist() == [[1040, 1040]] * 2


def test_tf32_is_used_only_on_request(emulated):
    a, identity = tp.full((256, 256), 1024.5), tp.eye(256)
    assert set((a @ identity).flatten().tolist()) == {1024.5}
    with modes(tf32=True):
        rounded = set((a @ identity).flatten().tolist())
        assert set((a.double() @ identity.double()).flatten().tolist()) == {1024.5}
    assert rounded == {1024} if emulated else rounded <= {1024, 1024.5, 1025}


def test_a_geometry_is_planned_once():
    x, weight = normal(3, 11), normal(13, 11)
    with calling(cublasLtMatmulAlgoGetHeuristic=1, cublasLtMatmul=2):
        F.linear(x, weight), x @ weight.T


def test_integers_do_not_reach_the_library():
    with calling(cublasLtMatmul=0):
        assert (tp.asarray([[1, 2]]) @ tp.asarray([[3], [4]])).item() == 11


def test_threads_multiply_on_streams_of_their_own():
    inputs = [(normal(4, 80), normal(4, 80), normal(4)) for _ in range(3)]
    hal.synchronize()
    results = {}

    def work(index):
        with hal.StreamCtx(hal.Stream()):
            results[index] = [F.linear(*inputs[index]) for _ in range(20)][-1].to("cpu")

    threads = [threading.Thread(target=work, args=[index]) for index in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for index, (x, weight, bias) in enumerate(inputs):
        close(results[index], exact(x) @ exact(weight).T + exact(bias))


def test_each_device_has_its_own_handle():
    if hal.device_count() < 2:
        pytest.skip("This needs two devices.")
    a = normal(3, 3)
    check_product(a, a)
    check_product(a.to("cuda:1"), a.to("cuda:1"))


@pytest.mark.parametrize("biased", [False, True])
def test_the_gelu_epilogue_with_scratch_from_an_arena(biased):
    from tenplug.plugin import Call
    from tenplug_cuda import _cublas
    from tenplug_cuda._recipe import Recipe

    a, b, bias, out = normal(5, 96), normal(96, 4), normal(4), tp.zeros((5, 4))
    recipe = Recipe(Call("linear", a.device, (a._spec, b._spec, bias._spec), (out._spec,), {}))
    left, right, added, result = recipe.views
    assert _cublas.multiply(
        recipe, left, right, result, _cublas.Epilogue(added if biased else None, gelu=True)
    )
    launch, nbytes, *_ = recipe.finish()
    scratch = [tp.zeros(64 + nbytes, dtype=tp.uint8)[64:]] if nbytes else []
    launch(a.device._open(), *(x._handle for x in (a, b, bias, out, *scratch)))

    x = exact(a) @ exact(b) + biased * exact(bias)
    smooth = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    np.testing.assert_allclose(exact(out), smooth, atol=5e-3)  # The library approximates tanh.


def test_failures_of_the_library(playing):
    printed = playing("""
        a = tp.ones((2, 3))
        (a + a).tolist()
        assert not loaded("libcublasLt")
        driver().standin_fail(b"cublasLtCreate", 1, 0)  # Out of memory, until the cache is emptied.
        assert (a @ a.T).tolist() == [[3, 3]] * 2
        assert loaded("libcublasLt") and not loaded("libcudnn")
        driver().standin_fail(b"cublasLtMatmulAlgoGetHeuristic", 1, 0)
        assert (a.T @ a).tolist() == [[2, 2, 2]] * 3
        assert driver().standin_calls(b"cublasLtMatmul") == 1
        driver().standin_fail(b"cublasLtMatmul", 1, 0)
        try:
            a @ a.T
        except RuntimeError as error:
            print(error)
        assert (a @ a.T).tolist() == [[3, 3]] * 2
    """)
    assert "cublasLtMatmul failed with CUBLAS_STATUS_EXECUTION_FAILED (an emulated" in printed


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ("os.environ['STANDIN_CUBLAS_VERSION'] = '120904'", "version 12.9.4, and 13.0 or newer"),
        ("_cublas._LIBRARY._name = 'libcublasLt.so.99'", "libcublasLt.so.99"),
    ],
    ids=["old", "missing"],
)
def test_an_unusable_library_warns_once_and_the_product_is_right(playing, setup, cause):
    printed = playing(f"""
        from tenplug_cuda import _cublas
        {setup}
        a = tp.ones((2, 3))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert (a @ a.T).tolist() == [[3, 3]] * 2 and (a.T @ a).tolist() == [[2, 2, 2]] * 3
        print(*(warning.message for warning in caught), sep="\\n")
    """)
    (warning,) = printed.splitlines()
    assert cause in warning
    assert 'pip install "nvidia-cublas' in warning
