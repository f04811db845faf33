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


@pytest.mark.parametrize("assign", [False, True])
def test_a_module_can_load_its_own_weights_swapped(assign):
    model = nn.Sequential(nn.Linear(2, 2, False), nn.Linear(2, 2, False))
    a, b = model.parameters()
    expected = [b.tolist(), a.tolist()]
    model.load_state_dict({"0.weight": b, "1.weight": a}, assign=assign)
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


def test_an_assigned_buffer_is_registered_and_stays_one():
    module = nn.Module()
    module.kept, module.scratch = nn.Buffer(tp.ones(2)), nn.Buffer(tp.ones(2), persistent=False)
    module.plain = tp.ones(2)
    module.kept = module.kept + 1
    module = pickle.loads(pickle.dumps(module.half()))
    assert {name: x.dtype for name, x in module.named_buffers()} == {
        "kept": tp.float16,
        "scratch": tp.float16,
    }
    assert {name: x.tolist() for name, x in module.state_dict().items()} == {"kept": [2, 2]}


def test_a_buffer_ends_when_it_is_deleted_or_becomes_a_parameter():
    norm = nn.BatchNorm1d(2, affine=False)
    del norm.running_mean
    norm.running_mean, norm.running_var = tp.zeros(2), nn.Parameter(tp.ones(2))
    assert [name for name, _ in norm.named_buffers()] == ["num_batches_tracked"]
    assert [name for name, _ in norm.named_parameters()] == ["running_var"]


def test_a_child_cannot_silently_become_something_else():
    with pytest.raises(TypeError, match=r"Tied\.table must stay a Module"):
        Tied().table = tp.ones(3)


def test_members_are_found_and_replaced_by_dotted_name():
    model, relu = Tied(), nn.ReLU()
    assert model.get_submodule("") is model
    assert model.get_parameter("heads.out.weight") is model.table.weight
    assert model.get_buffer("blocks.0.running_var") is model.blocks[0].running_var
    model.set_submodule("blocks.1", relu, strict=True)
    model.set_submodule("heads.extra", relu)
    assert model.blocks[1] is model.get_submodule("heads.extra") is relu


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.get_submodule("blocks.2.x"), "ModuleList has no submodule '2', only 0, 1"),
        (lambda m: m.get_parameter("scratch"), "Tied has no parameter 'scratch'"),
        (lambda m: m.get_buffer("table.weight"), "Embedding has no buffer 'weight'"),
        (lambda m: m.set_submodule("new", nn.ReLU(), strict=True), "no submodule 'new'"),
        (lambda m: m.set_submodule("table.weight", nn.ReLU()), "no submodule 'weight'"),
    ],
)
def test_a_name_of_nothing_or_of_another_kind_is_refused(call, message):
    with pytest.raises(AttributeError, match=message):
        call(Tied())


def test_duplicates_and_the_very_parameters_can_be_asked_for():
    model = Tied()
    assert dict(model.named_parameters(remove_duplicate=False))["heads.out.weight"].requires_grad
    assert model.state_dict(prefix="m.", keep_vars=True)["m.table.weight"] is model.table.weight
    assert not model.state_dict()["table.weight"].requires_grad


def test_apply_visits_children_first():
    seen = []
    nn.Sequential(nn.ModuleList([nn.ReLU()]), nn.Tanh()).apply(lambda m: seen.append(type(m)))
    assert seen == [nn.ReLU, nn.ModuleList, nn.Tanh, nn.Sequential]


def test_a_frozen_layer_gets_no_gradient_and_stays_frozen_in_a_copy():
    model = nn.Sequential(nn.Linear(2, 2).requires_grad_(False), nn.Linear(2, 1))
    model = copy.deepcopy(model).double()
    model(tp.ones(2, dtype=tp.float64)).backward()
    assert [x.grad is None for x in model.parameters()] == [True, True, False, False]


def test_a_deep_copy_shares_nothing():
    model = nn.BatchNorm1d(2)
    twin = copy.deepcopy(model)
    twin.load_state_dict({name: x + 5 for name, x in model.state_dict().items()})
    assert (model.weight.tolist(), model.running_mean.tolist()) == ([1, 1], [0, 0])


def test_assign_takes_the_tensors_uncopied_and_keeps_the_parameters():
    model = Tied()
    model.blocks[0].bias.requires_grad = False
    before = list(model.parameters())
    state = {name: x.to("deferred:1", tp.float16) for name, x in Tied().state_dict().items()}
    del state["table.weight"]
    model.load_state_dict(state, assign=True)
    assert all(a is b for a, b in zip(model.parameters(), before, strict=True))
    assert [x.requires_grad for x in before] == [True, True, False]
    for x in state.values():
        x.fill_(3)
    for x in model.state_dict().values():
        assert (x.dtype, str(x.device), x.min().item()) == (tp.float16, "deferred:1", 3)


def test_assign_does_not_tie_weights_that_were_separate():
    model, shared = nn.Sequential(nn.Linear(1, 1, False), nn.Linear(1, 1, False)), tp.ones((1, 1))
    model.load_state_dict({"0.weight": shared, "1.weight": shared}, assign=True)
    nn.init.zeros_(model[0].weight)
    assert model[1].weight.item() == 1


def test_assign_refuses_integers_for_a_trained_weight_before_changing_any():
    layer = nn.Linear(1, 1)
    before = layer.weight.item()
    with pytest.raises(tp.StateDictError, match="bias is int64, which cannot have a gradient"):
        layer.load_state_dict({"weight": tp.ones((1, 1)), "bias": tp.arange(1)}, assign=True)
    assert layer.weight.item() == before
