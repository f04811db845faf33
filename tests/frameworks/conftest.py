"""Most tests here need a framework, and run when TENPLUG_BACKEND names one.

`test_without_frameworks.py` needs none. It runs the others on `strict`, which is the code that the
three backends share over a stand-in for a framework.
"""

import numpy as np
import pytest

import tenplug as tp

FRAMEWORKS = ("tensorflow", "mindspore", "paddle")


def _needs(*names):
    if tp.backend().name not in names:
        pytest.skip("TENPLUG_BACKEND names no framework; `nox -s frameworks` runs this")
    return tp.backend().name


@pytest.fixture
def real():
    """The name of the framework under test."""
    return _needs(*FRAMEWORKS)


@pytest.fixture
def on_device():
    """Fail a test in which anything ran on the host."""
    _needs(*FRAMEWORKS, "strict")
    tp.fallbacks(reset=True)
    yield
    assert tp.fallbacks() == {}


@pytest.fixture
def agrees(on_device):
    """Hold a function of tensors to the reference backend: exactly, or within `ulps`.

    NaN and the sign of zero count. `floor` is the size below which errors are absolute.
    """

    def run(function, arrays, device):
        with tp.device(device):
            return function(*[tp.asarray(array) for array in arrays]).numpy()

    def check(function, *arrays, ulps=0, floor=0):
        got, wanted = run(function, arrays, tp.device()), run(function, arrays, "reference")
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        right = got == wanted
        if got.dtype.kind not in "biu":
            limits = tp.finfo(getattr(tp, got.dtype.name))
            with np.errstate(all="ignore"):
                a, b = got.astype(float), wanted.astype(float)
                if not floor:
                    right &= np.signbit(a) == np.signbit(b)
                scale = np.maximum(abs(b), max(floor, limits.smallest_normal))
                near = np.isfinite(b) & (abs(a - b) <= ulps * limits.eps * scale)
                right = right | near & (a != b) | np.isnan(a) & np.isnan(b)
                if not tp.device()._hal.subnormals and got.dtype.name != "float16":
                    right |= (a == 0) & (abs(b) < limits.smallest_normal) & (b != 0)
        wrong = [
            f"{[x[at].item() for x in arrays if x.shape == got.shape] or at} gives {got[at]!r},"
            f" not {wanted[at]!r}"
            for at in map(tuple, np.argwhere(~right)[:6].tolist())
        ]
        assert not wrong, f"{np.sum(~right)} of {right.size} are wrong: {'; '.join(wrong)}"

    return check
