import textwrap

import pytest

import tenplug as tp
from tenplug import nn


@pytest.fixture
def model():
    block = nn.Sequential(nn.Linear(10, 10), nn.BatchNorm1d(10))
    made = nn.Sequential(nn.Embedding(200, 10), block, nn.Linear(10, 200, bias=False))
    made[2].weight = made[0].weight
    block[0].requires_grad_(False)
    return made


def test_the_table_counts_a_tied_weight_once(model):
    found = nn.summary(model, tp.arange(3))
    assert (found.parameters, found.trainable, found.nbytes) == (2130, 2020, 4 * 2150 + 8)
    assert str(found) == textwrap.dedent("""\
        module   type         output    parameters  trainable
        -----------------------------------------------------
        (model)  Sequential   (3, 200)       2,130      2,020
          0      Embedding    (3, 10)        2,000      2,000
          1      Sequential   (3, 10)          130         20
            0    Linear       (3, 10)          110          0
            1    BatchNorm1d  (3, 10)           20         20
          2      Linear       (3, 200)       2,000      2,000
        -----------------------------------------------------
        2,130 parameters, 2,020 trainable; 8.4 KiB with buffers""")


def test_depth_hides_rows_and_shapes_need_inputs(model):
    table = str(nn.summary(model, depth=1))
    assert ("Embedding" in table, "BatchNorm1d" in table, "output" in table) == (True, False, False)


def test_the_model_is_left_as_it_was_even_by_a_failure(model):
    model[2].eval()
    before = [x.tolist() for x in model.buffers()], [m.training for m in model.modules()]
    nn.summary(model, tp.arange(3))
    with pytest.raises(tp.DTypeError):
        nn.summary(model, tp.ones(3))
    assert ([x.tolist() for x in model.buffers()], [m.training for m in model.modules()]) == before
    assert not any(module._hooks for module in model.modules())
