import copy

import numpy as np
import pytest
import torch
from nn.twins import evaluated, refused

import tenplug as tp
from tenplug import nn


def layout(module):
    return [(key, tuple(x.shape)) for key, x in module.state_dict().items()], len(module)


@pytest.mark.parametrize("kind", ["Sequential(*{})", "ModuleList({})"])
@pytest.mark.parametrize(
    "change",
    [
        "m.insert(1, new)",
        "m.pop(0)",
        "del m[-1]",
        "del m[::2]",
        "m[1] = new",
        "m += m[:1]",
        "m = m + m[1:]",
    ],
)
def test_a_list_changes_as_in_pytorch(kind, change):
    def changed(xp):
        layers = evaluated(xp, kind.format("[Linear(1, n) for n in (1, 2, 3)]"))
        names = {"m": layers, "new": xp.nn.Linear(1, 9)}
        exec(change, names)
        return layout(names["m"]), [layer.out_features for layer in names["m"]]

    assert changed(tp) == changed(torch)


@pytest.mark.parametrize(
    ("kind", "item"), [("ModuleDict", "Linear(1, n)"), ("ParameterDict", "xp.zeros(n)")]
)
@pytest.mark.parametrize("change", ["m.pop('b')", "del m['a']", "m.update(other)", "m.clear()"])
def test_a_dict_changes_as_in_pytorch(kind, item, change):
    def changed(xp):
        names = {
            name: evaluated(xp, f"{kind}([(key, {item}) for key, n in {sizes}])")
            for name, sizes in {"m": [("b", 1), ("a", 2)], "other": [("b", 3), ("c", 4)]}.items()
        }
        exec(change, names)
        return layout(names["m"]), list(names["m"]), "a" in names["m"]

    assert changed(tp) == changed(torch)


def test_a_parameter_list_trains_what_it_is_given():
    shared = nn.Parameter(tp.ones(2))
    weights = nn.ParameterList([shared, tp.ones(3)])
    sum(x.sum() for x in weights).backward()
    assert weights[0] is shared
    assert [x.grad.tolist() for x in weights.parameters()] == [[1, 1], [1, 1, 1]]
    assert layout(copy.deepcopy(weights)[1:]) == ([("0", (3,))], 1)
    assert "(1): float32 (3,)" in repr(weights)


def test_a_refused_item_leaves_the_list_as_it_was():
    layers = nn.ModuleList([nn.ReLU()])
    for change in (lambda: layers.insert(0, tp.tanh), lambda: layers.extend([nn.Tanh(), 3])):
        with pytest.raises(TypeError, match="ModuleList: expected a Module"):
            change()
    assert [type(layer) for layer in layers] == [nn.ReLU]
    refused("Sequential()[0]", IndexError, "Sequential: index 0 is out of range")


@pytest.mark.parametrize(
    "source",
    [
        "Linear(2, 3)",
        "ConvTranspose1d(2, 3, 1)",
        "EmbeddingBag(3, 2, padding_idx=0)",
        "BatchNorm1d(2)",
        "PReLU()",
        "LSTM(2, 3, proj_size=1)",
        "MultiheadAttention(2, 1, add_bias_kv=True, kdim=3)",
        "Transformer(2, 1, 1, 1, 2)",
    ],
)
def test_every_weight_is_filled_and_only_by_an_initialiser(source, monkeypatch):
    def marked(shape, **options):
        return tp.full(shape, np.nan, **options)

    tp.random.uniform(1)  # The default generator makes its state with `empty` too.
    monkeypatch.setattr(tp.ops.creation, "empty", marked)
    assert not any(x.isnan().any() for x in evaluated(tp, source).parameters())
    with nn.init.skip_init():
        assert all(x.isnan().all() for x in evaluated(tp, source).parameters())
