import copy
import pickle

import pytest

import tenplug as tp
from tenplug import nn


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 3)
        self.blocks = nn.ModuleList([nn.BatchNorm1d(3), nn.Dropout()])
        self.heads = nn.ModuleDict({"out": nn.Linear(3, 5, bias=False)})
        self.heads["out"].weight = self.table.weight
        self.register_buffer("scratch", tp.zeros(2), persistent=False)


def test_a_shared_parameter_is_listed_once_but_saved_under_each_name():
    model = Tied()
    assert [name for name, _ in model.named_parameters()] == [
        "table.weight",
        "blocks.0.weight",
        "blocks.0.bias",
    ]
    assert {"table.weight", "heads.out.weight", "blocks.0.running_var"} < set(model.state_dict())
    assert "scratch" in dict(model.named_buffers()).keys() - model.state_dict().keys()


@pytest.mark.parametrize(
    "change",
    [
        copy.deepcopy,
        lambda m: pickle.loads(pickle.dumps(m)),
        lambda m: m.to("deferred:1", tp.float64),
    ],
)
def test_ties_survive(change):
    model = change(Tied())
    assert model.heads["out"].weight is model.table.weight
    assert isinstance(model.table.weight, nn.Parameter)
    assert model.table.weight.requires_grad


def test_to_moves_everything_and_casts_only_floats():
    model = Tied()
    model.table.weight.sum().backward()
    model.to("deferred:1", tp.float16)
    tensors = [*model.parameters(), *model.buffers(), model.table.weight.grad]
    assert {str(x.device) for x in tensors} == {"deferred:1"}
    assert {x.dtype for x in tensors} == {tp.float16, tp.int64}


def test_every_bad_key_is_named_before_any_weight_changes():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 3))
    before = [x.tolist() for x in model.parameters()]
    state = {
        "0.weight": tp.zeros((2, 2)),
        "0.bias": [0, 0],
        "1.weight": tp.zeros((2, 3)),
        "extra": tp.zeros(1),
    }
    with pytest.raises(tp.StateDictError) as caught:
        model.load_state_dict(state)
    assert str(caught.value).split("\n  ")[1:] == [
        "1.bias is missing",
        "extra is unexpected",
        "0.bias is a list, not a Tensor",
        "1.weight has shape (2, 3), not (3, 2)",
    ]
    assert [x.tolist() for x in model.parameters()] == before
    keys = model.load_state_dict({"0.weight": state["0.weight"], "extra": 1}, strict=False)
    assert keys == (["0.bias", "1.weight", "1.bias"], ["extra"])


def test_a_module_can_load_its_own_weights_swapped():
    model = nn.Sequential(nn.Linear(2, 2, False), nn.Linear(2, 2, False))
    a, b = model.state_dict().values()
    expected = [b.tolist(), a.tolist()]
    model.load_state_dict({"0.weight": b, "1.weight": a})
    assert [x.tolist() for x in model.parameters()] == expected


def test_a_parameter_cannot_silently_become_a_plain_tensor():
    layer = nn.Linear(2, 2)
    with pytest.raises(TypeError, match=r"Linear\.weight must stay a Parameter"):
        layer.weight = layer.weight * 2


def test_dropout_scales_in_training_and_rests_in_evaluation():
    model, x = nn.Sequential(nn.Dropout(0.25)), tp.ones(10_000, requires_grad=True)
    out = model(x)
    out.sum().backward()
    assert (out == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert out.max().item() == pytest.approx(4 / 3)
    assert (x.grad == out).all()
    assert (model(x) != out).any()
    assert model.eval()(x) is x


def test_containers_index_slice_and_print():
    model = nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 1))
    assert (len(model), model[-1].out_features, list(model[2:].state_dict())) == (
        3,
        1,
        ["2.weight", "2.bias"],
    )
    assert (
        repr(model[:2])
        == "Sequential(\n  (0): Linear(in_features=2, out_features=3, bias=True)\n  (1): ReLU()\n)"
    )


@pytest.mark.parametrize(
    ("fill", "std"),
    [
        (nn.init.xavier_uniform_, (2 / 500) ** 0.5),
        (nn.init.xavier_normal_, (2 / 500) ** 0.5),
        (nn.init.kaiming_uniform_, 0.1),
        (nn.init.kaiming_normal_, 0.1),
        (lambda w: nn.Linear(200, 300).weight, 600**-0.5),
    ],
)
def test_initial_weights_have_their_spread(fill, std):
    assert fill(nn.Parameter(tp.empty((300, 200)))).std().item() == pytest.approx(std, rel=0.02)


def test_to_leaves_the_callers_buffer_alone():
    weight = tp.ones(3)
    assert (nn.CrossEntropyLoss(weight).half().weight.dtype, weight.dtype) == (
        tp.float16,
        tp.float32,
    )


def test_a_batch_norm_loads_without_its_count():
    state = nn.BatchNorm1d(2).state_dict()
    del state["num_batches_tracked"]
    assert nn.BatchNorm1d(2).load_state_dict(state) == ([], [])


def test_a_buffer_that_cannot_be_written_is_found_before_loading():
    layer = nn.Linear(1, 1)
    layer.register_buffer("mask", tp.zeros(1).expand(2))
    with pytest.raises(tp.StateDictError, match="mask is a broadcast view"):
        layer.load_state_dict(layer.state_dict())


def test_a_module_list_keeps_empty_places_and_renumbers_slices():
    layers = nn.ModuleList([nn.ReLU(), None, nn.Linear(1, 1, bias=False)])
    assert (len(layers), layers[1], list(layers[1:].state_dict())) == (3, None, ["1.weight"])
