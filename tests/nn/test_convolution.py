import pytest
from nn.twins import check, refused, table

import tenplug as tp

LINE, IMAGE, VOLUME = (2, 4, 9), (2, 4, 9, 8), (2, 4, 5, 6, 4)


@table(
    ("Linear(8, 3)", IMAGE),
    ("Linear(8, 3, bias=False)", (8,)),
    ("Bilinear(3, 4, 2)", (2, 5, 3), (2, 5, 4)),
    ("Bilinear(3, 4, 2, False)", (3,), (4,)),
    ("Conv1d(4, 6, 3, 2, 1)", LINE),
    ("Conv1d(4, 8, 4, padding='same', groups=4, bias=False)", LINE[1:]),
    ("Conv1d(4, 2, 2, 1, 'same', 3, padding_mode='circular')", LINE),
    ("Conv1d(4, 2, 3, padding='valid')", (0, 4, 9)),
    ("Conv2d(4, 6, 3)", IMAGE),
    ("Conv2d(4, 6, (3, 2), 2, (1, 2), 2, 2, False)", IMAGE),
    ("Conv2d(4, 4, 3, padding=1, groups=4)", IMAGE),
    ("Conv2d(4, 2, (2, 5), padding='same', dilation=(3, 1))", IMAGE[1:]),
    ("Conv2d(4, 2, 3, 2, (2, 1), padding_mode='reflect')", IMAGE),
    ("Conv2d(4, 2, (4, 3), padding='same', padding_mode='replicate')", IMAGE[1:]),
    ("Conv3d(4, 6, (2, 3, 2), (2, 1, 2), (1, 0, 1), (2, 1, 1), 2)", VOLUME),
    ("Conv3d(4, 2, 2, padding='same')", VOLUME[1:]),
    ("Conv3d(4, 2, 3, padding=1, padding_mode='reflect')", VOLUME),
    ("ConvTranspose1d(4, 6, 3, 2, 1, 1, 2)", LINE),
    ("ConvTranspose1d(4, 2, 2, 1, 0, 2, dilation=3, bias=False)", LINE[1:]),
    ("ConvTranspose1d(4, 2, 1, 3, 2)", LINE),
    ("ConvTranspose2d(4, 3, 4, 2, 1)", IMAGE),
    ("ConvTranspose2d(4, 4, (3, 2), (2, 1), (3, 0), (1, 1), 4, dilation=2)", IMAGE),
    ("ConvTranspose2d(4, 2, 3, (2, 3))", IMAGE, [2, 2, 20, 26]),
    ("ConvTranspose3d(4, 6, (3, 2, 2), (2, 1, 2), 1, (1, 0, 1), 2)", VOLUME),
    ("ConvTranspose3d(4, 2, 2, 1, 0, (1, 0, 0), dilation=2)", VOLUME[1:]),
    ("F.conv1d", LINE, (6, 2, 3), (6,), 2, 1, 2, 2),
    ("F.conv3d", VOLUME, (2, 4, 1, 2, 3), {"padding": [0, 1, 2]}),
    ("F.conv_transpose1d", LINE, (4, 3, 3), (6,), 3, 1, 2, 2, 2),
    ("F.conv_transpose2d", IMAGE, (4, 3, 2, 3)),
    ("F.conv_transpose3d", VOLUME, (4, 1, 2, 1, 3), {"stride": 2}),
)
def test_layer_follows_pytorch(row):
    check(*row)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("Conv1d(2, 2, 3)(z(1, 3, 5))", tp.ShapeError, "conv1d: an input of shape (1, 3, 5) has 3"),
        ("Conv3d(1, 1, 3)(z(1, 1, 2, 3, 3))", tp.ShapeError, "conv3d: a (3, 3, 3) kernel"),
        ("Conv1d(1, 1, 1)(z(5))", tp.ShapeError, "conv1d: expected an input of (N, C, L)"),
        ("Conv3d(1, 1, (2, 2))", ValueError, "Conv3d: kernel_size must be one or three integers"),
        ("Conv1d(1, 1, 3, 2, 'same')", ValueError, "Conv1d: padding 'same' is not"),
        ("Conv2d(1, 1, 3, padding_mode='edge')", ValueError, "Conv2d: padding_mode must be"),
        ("ConvTranspose1d(1, 1, 2, 2, 0, 2)(z(1, 4))", ValueError, "conv_transpose1d: output_padd"),
        ("ConvTranspose1d(2, 1, 2)(z(1, 4))", tp.ShapeError, "conv_transpose1d: an input of shape"),
        ("ConvTranspose1d(1, 1, 1, 1, 2)(z(1, 4))", tp.ShapeError, "conv_transpose1d: an input of"),
        ("ConvTranspose1d(1, 1, 2, 2)(z(1, 4), [10])", tp.ShapeError, "ConvTranspose1d: an input"),
        ("Bilinear(2, 3, 1)(z(2), z(2))", tp.ShapeError, "bilinear: inputs of shapes (2,) and"),
    ],
)
def test_bad_input_is_refused(source, error, message):
    refused(source, error, message)
