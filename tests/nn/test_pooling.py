import numpy as np
import pytest
import torch
from nn.twins import check, evaluated, refused, table, values

import tenplug as tp

LINE, IMAGE, VOLUME = (2, 3, 9), (2, 3, 9, 8), (2, 2, 5, 6, 4)


@table(
    ("MaxPool1d(3, 2, 1)", LINE),
    ("MaxPool1d(2, 3, 0, 2, True, True)", LINE[1:]),
    ("MaxPool2d(2)", IMAGE),
    ("MaxPool2d(3, 2, 1, return_indices=True, ceil_mode=True)", IMAGE),
    ("MaxPool2d((2, 3), 3, 0, 2, ceil_mode=True)", IMAGE[1:]),
    ("MaxPool3d((3, 2, 2), (2, 1, 3), 1, (1, 2, 1), True, True)", VOLUME),
    ("MaxPool3d(2)", VOLUME[1:]),
    ("AvgPool1d(4, 2, 1, True, False)", LINE),
    ("AvgPool2d(2)", IMAGE),
    ("AvgPool2d(3, 2, 1, ceil_mode=True)", IMAGE),
    ("AvgPool2d(3, 2, 1, True, count_include_pad=False)", IMAGE),
    ("AvgPool2d(3, 2, 1, True, divisor_override=2)", IMAGE[1:]),
    ("AvgPool3d((2, 3, 3), 2, (0, 1, 1), True)", VOLUME),
    ("AvgPool3d(3, 1, 1, count_include_pad=False)", VOLUME[1:]),
    ("AdaptiveAvgPool1d(4)", LINE),
    ("AdaptiveAvgPool1d(20)", LINE[1:]),
    ("AdaptiveAvgPool2d(1)", IMAGE),
    ("AdaptiveAvgPool2d((3, 4))", IMAGE),
    ("AdaptiveAvgPool2d((4, None))", IMAGE),
    ("AdaptiveAvgPool3d((3, 4, 3))", VOLUME),
    ("AdaptiveMaxPool1d(3)", LINE),
    ("AdaptiveMaxPool2d((5, 3), True)", IMAGE),
    ("AdaptiveMaxPool2d(1, True)", IMAGE[1:]),
    ("AdaptiveMaxPool3d((2, None, 7))", VOLUME),
    ("lambda x: MaxUnpool1d(2)(*F.max_pool1d(x, 2, return_indices=True), x.shape)", LINE),
    ("lambda x: F.max_unpool1d(*F.max_pool1d(x, 2, return_indices=True), 2)", LINE),
    ("lambda x: F.max_unpool2d(*F.max_pool2d(x, 3, 3, 1, 1, False, True), 3, 3, 1)", (1, 7, 7)),
    ("lambda x: F.max_unpool3d(*F.max_pool3d(x, 2, return_indices=True), 2)", VOLUME),
    ("lambda x: MaxUnpool2d(2)(*MaxPool2d(2, return_indices=True)(x), [9, 8])", IMAGE),
    ("lambda x: MaxUnpool3d(2)(*MaxPool3d(2, return_indices=True)(x))", VOLUME),
    (
        "lambda x: [F.avg_pool1d(x, 2), F.adaptive_avg_pool1d(x, 2), F.adaptive_max_pool1d(x, 2)]",
        LINE,
    ),
    ("lambda x: [F.adaptive_avg_pool2d(x, 2), F.adaptive_max_pool2d(x, 2)]", IMAGE),
    (
        "lambda x: [F.avg_pool3d(x, 2), F.adaptive_avg_pool3d(x, 2), F.adaptive_max_pool3d(x, 2)]",
        VOLUME,
    ),
)
def test_layer_follows_pytorch(row):
    check(*row)


@pytest.mark.parametrize("source", ["MaxPool3d(3, 2, 1, 1, True)", "AdaptiveMaxPool3d(3, True)"])
def test_of_equal_maxima_the_first_is_reported_and_gets_the_gradient(source):
    ties = np.random.default_rng(0).choice([-np.inf, 0.0, 1.0], VOLUME)

    def outcome(xp):
        x = xp.asarray(ties, requires_grad=True)
        out, indices = evaluated(xp, source)(x)
        out.sum().backward()
        return values(indices), values(x.grad)

    np.testing.assert_equal(outcome(tp), outcome(torch))


def test_an_infinity_stays_in_its_adaptive_window():
    out = tp.nn.functional.adaptive_avg_pool1d(tp.asarray([[1.0, np.inf, 2, 3, 4]]), 3)
    assert out.tolist() == [[np.inf, np.inf, 3.5]]


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("F.max_pool1d(z(1, 2), 3)", tp.ShapeError, "max_pool1d: a (3,) kernel"),
        (
            "F.avg_pool3d(z(1, 4, 4, 4), 2, 1, 2)",
            tp.ShapeError,
            "avg_pool3d: the padding (2, 2, 2)",
        ),
        ("F.avg_pool2d(z(1, 2, 2), 1, divisor_override=0)", ValueError, "avg_pool2d: divisor"),
        ("F.adaptive_max_pool1d(z(1, 0), 2)", tp.ShapeError, "adaptive_max_pool1d: an input of"),
        (
            "F.adaptive_avg_pool1d(z(1, 3).int(), 2)",
            tp.DTypeError,
            "adaptive_avg_pool1d: the input",
        ),
        ("F.max_unpool1d(z(1, 2), z(1, 3).long(), 2)", tp.ShapeError, "max_unpool1d: the indices"),
        ("MaxPool2d(0)", ValueError, "MaxPool2d: kernel_size must be"),
    ],
)
def test_bad_input_is_refused(source, error, message):
    refused(source, error, message)
