"""Interpolation, padding, and the layers that rearrange elements."""

import numpy as np
import pytest
import torch
from nn.twins import check, refused, table

import tenplug as tp
import tenplug.nn.functional as F

LINE, IMAGE, VOLUME = (2, 2, 7), (2, 2, 6, 9), (1, 2, 3, 4, 5)


@table(
    ("Upsample(scale_factor=2)", IMAGE),
    ("Upsample(10)", LINE),
    ("Upsample((5, 3, 7), mode='nearest-exact')", VOLUME),
    ("Upsample(scale_factor=(1.7, 0.6))", IMAGE),
    ("Upsample((4, 11), mode='area')", IMAGE),
    ("Upsample(scale_factor=2.3, mode='linear')", LINE),
    ("Upsample(scale_factor=2.3, mode='linear', recompute_scale_factor=True)", LINE),
    ("Upsample(1, mode='linear', align_corners=True)", LINE),
    ("Upsample((13, 4), mode='bilinear')", IMAGE),
    ("Upsample((6, 9), mode='bilinear')", IMAGE),
    ("Upsample(scale_factor=1.5, mode='bilinear', align_corners=True)", IMAGE),
    ("Upsample((13, 4), mode='bicubic')", IMAGE),
    ("Upsample(scale_factor=(1.1, 2.5), mode='bicubic')", IMAGE),
    ("Upsample((4, 20), mode='bicubic', align_corners=True)", IMAGE),
    ("Upsample(3, mode='bicubic')", (1, 1, 1, 2)),
    ("Upsample((4, 4, 2), mode='trilinear')", VOLUME),
    *(
        ("F.interpolate", IMAGE, size, factor, mode, corners, {"antialias": True})
        for mode in ("bilinear", "bicubic")
        for size, factor, corners in [([2, 4], None, None), (None, 0.7, None), ([9, 3], None, True)]
    ),
    ("UpsamplingNearest2d(7)", IMAGE),
    ("UpsamplingBilinear2d(scale_factor=2)", IMAGE),
    *(
        ("F.grid_sample", IMAGE, (2, 3, 4, 2), mode, padding, corners)
        for mode in ("bilinear", "nearest", "bicubic")
        for padding, corners in [("zeros", False), ("border", True), ("reflection", False)]
    ),
    ("F.grid_sample", VOLUME, (1, 2, 3, 2, 3), "bilinear", "reflection", True),
    ("F.affine_grid", (2, 2, 3), [2, 1, 3, 4], False),
    ("F.affine_grid", (1, 3, 4), [1, 1, 2, 3, 4], True),
    *(
        (f"{kind}Pad{rank}d({extra})", shape)
        for kind, extra in [
            ("Zero", 2),
            ("Constant", "1, 0.5"),
            ("Reflection", 2),
            ("Replication", 2),
            ("Circular", 1),
        ]
        for rank, shape in enumerate([LINE, IMAGE, VOLUME], 1)
    ),
    ("ZeroPad2d((1, -2, 0, 3))", IMAGE),
    ("ConstantPad3d((1, 0, 2, 1, 0, 1), 2.5)", VOLUME),
    ("ReflectionPad1d((3, 1))", LINE),
    ("ReplicationPad2d((1, 2, 3, 0))", IMAGE),
    ("CircularPad2d((1, 2, 3, 0))", IMAGE),
    ("Identity()", LINE),
    ("Flatten()", IMAGE),
    ("Unflatten(2, (3, -1))", IMAGE),
    ("Unfold((2, 3), (2, 1), 1, 2)", IMAGE),
    ("Unfold(3)", IMAGE[1:]),
    ("Fold((4, 5), 2, 1, (1, 0), (2, 1))", (2, 8, 12)),
    ("Fold(3, 2)", (4, 4)),
    ("PixelShuffle(2)", (2, 8, 3, 2)),
    ("PixelUnshuffle(3)", IMAGE[1:]),
)
def test_layer_follows_pytorch(row):
    check(*row)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_nearest_picks_the_elements_that_pytorch_does(mode, dtype):
    for size in (6, 14, 26):
        x = np.arange(size, dtype=dtype).reshape(1, 1, size)
        for count in (3, 9, 22, 46, 82):
            expected = torch.nn.functional.interpolate(torch.asarray(x), count, mode=mode).numpy()
            out = F.interpolate(tp.asarray(x), count, mode=mode).numpy()
            np.testing.assert_array_equal(out, expected, strict=True)


def test_a_grid_on_whole_positions_reads_them_and_has_the_slope_ahead():
    image = tp.asarray([[[[1.0, 3, 9]]]])
    grid = tp.asarray([[[[-1.0, 0], [0, 0], [1e30, 0]]]], requires_grad=True)
    out = F.grid_sample(image, grid, align_corners=True)
    out.sum().backward()
    assert (out.flatten().tolist(), grid.grad[0, 0, :, 0].tolist()) == ([1, 3, 0], [2, 6, 0])


def test_half_precision_does_not_blur_positions():
    stripes = (tp.arange(1000) % 2).bfloat16().reshape(1, 1, -1)
    out = F.interpolate(stripes, scale_factor=2, mode="linear")
    assert (out.dtype, out[0, 0, -5:].tolist()) == (tp.bfloat16, [0.75, 0.25, 0.25, 0.75, 1])


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("F.interpolate(z(1, 1, 2))", ValueError, "interpolate: give either size or scale_factor"),
        ("F.interpolate(z(1, 1, 2), 3, mode='bilinear')", tp.ShapeError, "interpolate: the mode"),
        ("F.interpolate(z(1, 1, 2), (3, 3))", tp.ShapeError, "interpolate: (3, 3) does not have"),
        ("F.interpolate(z(1, 1, 2), None, 0.1)", tp.ShapeError, "interpolate: a scale_factor of"),
        ("F.interpolate(z(1, 1, 2), 3, antialias=True)", ValueError, "interpolate: align_corners"),
        ("Upsample(2, mode='cubic')", ValueError, "Upsample: mode must be 'nearest', "),
        ("ZeroPad2d((1, 2))", ValueError, "ZeroPad2d: padding must be one integer or 4"),
        ("F.fold(z(4, 5), 3, 2)", tp.ShapeError, "fold: an image of size (3, 3) has 4 windows"),
        ("F.unfold(z(1, 2, 2), 3)", tp.ShapeError, "unfold: a (3, 3) kernel"),
        ("F.pixel_shuffle(z(2, 1, 1), 2)", tp.ShapeError, "pixel_shuffle: 4 does not divide"),
    ],
)
def test_bad_input_is_refused(source, error, message):
    refused(source, error, message)
