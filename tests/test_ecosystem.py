"""Libraries that are written for the array API, run on our tensors and on NumPy's arrays."""

import numpy as np
import pytest
from einops import array_api as einops

import tenplug as tp


def test_scikit_learn_fits_and_predicts_as_with_numpy(program):
    # SciPy reads its variable once, at import, hence a process of its own.
    source = """
        import sklearn
        from sklearn.base import clone
        from sklearn.decomposition import PCA
        from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
        from sklearn.linear_model import Ridge

        rng = np.random.default_rng(0)
        labels = rng.integers(0, 3, 60)
        rows = rng.normal(size=(60, 5)) * [5, 4, 3, 2, 1] + rng.normal(size=(3, 5))[labels] * 3
        targets = rows @ rng.normal(size=5) + rng.normal(size=60)
        randomized = dict(svd_solver="randomized", power_iteration_normalizer="QR", random_state=0)
        trials = [
            (PCA(3, svd_solver="full", whiten=True), targets, "transform score_samples"),
            (PCA(0.9, svd_solver="covariance_eigh"), targets, "transform"),
            (PCA(2, **randomized), targets, "transform"),
            (Ridge(alpha=2.0, solver="svd"), targets, "predict"),
            (LinearDiscriminantAnalysis(), labels, "predict predict_proba"),
        ]
        compared = 0
        for dtype, tolerance in (np.float64, 1e-9), (np.float32, 1e-3):
            for model, y, methods in trials:
                x, y = rows.astype(dtype), y if y is labels else y.astype(dtype)
                theirs = clone(model).fit(x, y)
                expected = [getattr(theirs, method)(x) for method in methods.split()]
                with sklearn.config_context(array_api_dispatch=True):
                    ours = clone(model).fit(tp.asarray(x), tp.asarray(y))
                    got = [getattr(ours, method)(tp.asarray(x)) for method in methods.split()]
                for a, b in zip(got, expected, strict=True):
                    assert isinstance(a, tp.Tensor) and a.device is tp.device(), model
                    np.testing.assert_allclose(a.numpy(), b, tolerance, tolerance)
                    compared += 1
        print(compared)
    """
    assert program(source, SCIPY_ARRAY_API="1") == "14"


@pytest.mark.parametrize(
    "function",
    [
        lambda x: einops.rearrange(x, "b (h p) w -> (b p) w h", p=2),
        lambda x: einops.rearrange([x, x * 2], "n b h w -> b (n h) w"),
        lambda x: einops.repeat(x, "b h w -> b (h 2) c w", c=3),
        lambda x: einops.reduce(x, "b (h 2) w -> w h", "max"),
        lambda x: einops.reduce(x, "b ... -> b 1", "mean"),
        lambda x: einops.pack([x, x[:, 0]], "b * w")[0],
        lambda x: einops.unpack(x, [(), (-1,)], "b * w")[1],
    ],
)
def test_einops_gives_what_it_does_with_numpy(function):
    values = np.random.default_rng(0).normal(size=(2, 4, 3))
    got = function(tp.asarray(values, requires_grad=True))
    assert got.requires_grad
    np.testing.assert_allclose(got.numpy(), function(values), strict=True)


def test_einops_takes_tensors_back_to_numpy():
    assert einops.asnumpy(tp.arange(3, device="cpu")).tolist() == [0, 1, 2]
