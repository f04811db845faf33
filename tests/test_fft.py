import numpy as np
import pytest

import tenplug as tp
from tenplug import fft

rng = np.random.default_rng(0)
REAL = rng.normal(size=(3, 4, 5))
COMPLEX = REAL + 1j * rng.normal(size=REAL.shape)


def compare(name, *keywords):
    values = REAL if name.startswith(("r", "ih")) else COMPLEX
    single = values.astype("float32" if values is REAL else "complex64")
    for x, tolerance in (values, 1e-12), (values.T, 1e-12), (single, 1e-5):
        for given in keywords:
            got, expected = (
                getattr(fft, name)(tp.asarray(x), **given),
                getattr(np.fft, name)(x, **given),
            )
            np.testing.assert_allclose(got.numpy(), expected, atol=tolerance, strict=True)


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_a_transform_along_one_axis_matches_numpy(name, norm):
    compare(name, {"norm": norm}, {"n": 3, "norm": norm}, {"n": 8, "axis": 1, "norm": norm})


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
def test_a_transform_over_several_axes_matches_numpy(name):
    compare(name, {}, {"axes": (2, 0), "norm": "ortho"}, {"s": (-1, 7), "axes": (0, 1)})


@pytest.mark.parametrize("name", ["fftshift", "ifftshift"])
def test_a_shift_matches_numpy(name):
    compare(name, {}, {"axes": -1}, {"axes": (0, 1)})


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies_match_numpy(name, n):
    got = getattr(fft, name)(n, d=0.1, dtype=tp.float64)
    np.testing.assert_allclose(got.numpy(), getattr(np.fft, name)(n, 0.1), strict=True)
    assert getattr(fft, name)(n).dtype is tp.float32


def test_pytorchs_spellings_work():
    x = tp.asarray(REAL)
    np.testing.assert_allclose(fft.rfft(x, dim=0, norm=None).numpy(), np.fft.rfft(REAL, axis=0))
    np.testing.assert_allclose(fft.fftn(x, s=(2, 6)).numpy(), np.fft.fft2(REAL, (2, 6)))


@pytest.mark.parametrize("dtype", [tp.int64, tp.float16, tp.bfloat16, tp.float32])
def test_other_real_dtypes_give_single_precision(dtype):
    x = tp.asarray([1, 0, 2, 0], dtype=dtype)
    assert fft.fft(x).dtype is fft.rfft(x).dtype is tp.complex64
    assert (fft.fft(x).tolist(), fft.rfft(x).tolist()) == ([3, -1, 3, -1], [3, -1, 3])


def test_an_empty_signal_is_padded_with_zeros():
    assert fft.rfft(tp.zeros(0), n=2).tolist() == [0, 0]
    assert fft.rfft(tp.zeros((0, 4))).shape == (0, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: fft.fft(x, n=0), tp.ShapeError, "fft: n must be at least 1"),
        (lambda x: fft.ifft(x, axis=1), tp.AxisError, "ifft: axis 1 is out of range"),
        (lambda x: fft.fftn(x[0]), tp.AxisError, "fftn: there is no axis"),
        (lambda x: fft.fftn(x, s=(2, 2), axes=(0,)), tp.ShapeError, "fftn: s must hold"),
        (lambda x: fft.hfft(x, norm="none"), ValueError, "hfft: norm must be"),
        (lambda x: fft.ihfft(x * 1j), tp.DTypeError, "ihfft: x must be real"),
        (lambda x: fft.rfft(x.requires_grad_()), tp.AutogradError, "rfft: .* complex"),
        (lambda x: fft.fftfreq(4, d=0), ValueError, "fftfreq: the spacing"),
        (lambda x: fft.rfftfreq(4, dtype=tp.int64), tp.DTypeError, "rfftfreq: dtype"),
    ],
)
def test_a_bad_call_names_its_function_and_cause(call, error, message):
    with pytest.raises(error, match=f"^{message}"):
        call(tp.ones(4))
