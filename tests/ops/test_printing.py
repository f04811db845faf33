import numpy as np

import tenplug as tp


def shown(x):
    return repr(x).replace(repr(str(x.device)), "D")


def test_a_small_tensor_shows_all_of_itself():
    x = tp.asarray([[1 / 3, 2], [np.nan, -4]], requires_grad=True)
    assert shown(tp.asarray(True)) == "Tensor(True, dtype=bool, device=D)"
    assert shown(tp.zeros((0, 2))) == "Tensor([], shape=(0, 2), dtype=float32, device=D)"
    assert shown(x.detach()) == (
        "Tensor([[ 0.3333,  2.    ],\n        [    nan, -4.    ]], dtype=float32, device=D)"
    )
    assert shown(x).endswith("device=D, requires_grad=True)")


def test_a_huge_tensor_shows_its_edges_without_being_read():
    x = tp.arange(2**16, dtype=tp.int32).expand(2**24, -1)
    with np.printoptions(edgeitems=1, linewidth=60):
        assert shown(x).splitlines() == [
            "Tensor([[    0, ..., 65535],",
            "        ...,",
            "        [    0, ..., 65535]],",
            "       shape=(16777216, 65536), dtype=int32, device=D)",
        ]


def test_half_precision_prints_its_values():
    for dtype in (tp.float16, tp.bfloat16):
        assert shown(tp.asarray([1.5, 768], dtype=dtype)).startswith("Tensor([  1.5, 768. ],")
