import numpy as np
import pytest

import tenplug as tp
from tenplug.autograd._nests import tensors_in


@pytest.fixture
def agree():
    """Assert that two nests of tensors are equal, within rounding."""

    def check(compiled, eager, tolerance=1e-5):
        ours, theirs = tensors_in(compiled), tensors_in(eager)
        assert theirs
        assert [(x.shape, x.dtype) for x in ours] == [(x.shape, x.dtype) for x in theirs]
        for a, b in zip(ours, theirs, strict=True):
            a, b = (x.detach().to(tp.float32).numpy() for x in (a, b))
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)

    return check
