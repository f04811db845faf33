"""The wrapper. Each rank also trains a copy on the whole batch by itself, and compares."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tests.distributed.ranks.place import needs_several, place

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import distributed as dist
from tenplug import nn, optim
from tenplug.data import DataLoader, TensorDataset
from tenplug.distributed import DistributedDataParallel


def network():
    return nn.Sequential(
        *(nn.Conv2d(1, 2, 3), nn.Tanh(), nn.Flatten(), nn.Linear(8, 6), nn.Tanh(), nn.Linear(6, 3))
    )


def pair(make=network, **options):
    """Return a wrapped model that each rank has made from another seed, and a copy of rank 0's."""
    tp.random.seed(0)
    alone = make()
    tp.random.seed(place()[0])
    return DistributedDataParallel(make(), **options), alone


def samples(count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((count, 1, 4, 4), np.float32), rng.integers(0, 3, count)


def batches(steps, size):
    for step in range(steps):
        x, y = map(tp.asarray, samples(size, step))
        rank, ranks = place()
        yield (x[rank::ranks], y[rank::ranks]), (x, y)


def stepper(model, loss_of=lambda model, x, y: F.cross_entropy(model(x), y)):
    # Unlike Adam, SGD shows a gradient of the wrong size.
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)

    def step(*batch):
        optimizer.zero_grad()
        loss_of(model, *batch).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    return step


def assert_alike(model, alone):
    """All ranks have the same bits, and those are within rounding of what one process gets."""
    for name, x in model.module.state_dict().items():
        for other in dist.all_gather(x).numpy():
            assert_array_equal(other, x.numpy(), name)
        assert_allclose(x.numpy(), alone.state_dict()[name].numpy(), 0, 1e-5, err_msg=name)


def twenty_steps(prepare, **options):
    model, alone = pair(**options)
    step, whole = prepare(model), stepper(alone)
    dataset = TensorDataset(*map(tp.asarray, samples(60)))
    ours, one = dist.DistributedSampler(dataset), dist.DistributedSampler(dataset, 1, 0)
    loaders = (
        DataLoader(dataset, 6 // place()[1], sampler=ours),
        DataLoader(dataset, 6, sampler=one),
    )
    for epoch in range(2):
        ours.set_epoch(epoch)
        one.set_epoch(epoch)
        for share, batch in zip(*loaders, strict=True):
            step(*share)
            whole(*batch)
    assert_alike(model, alone)
    return step


def case_twenty_eager_steps_match_one_process():
    twenty_steps(stepper)


def case_twenty_compiled_steps_match_in_small_buckets():
    step = twenty_steps(lambda model: tp.compile(stepper(model)), bucket_cap_mb=200 / 2**20)
    assert step.cache_info().traces == 1


def case_twenty_steps_match_where_each_rank_compiles_another_part():
    ways = lambda m: stepper(tp.compile(m)), lambda m: tp.compile(stepper(m)), stepper
    twenty_steps(ways[place()[0]])


def case_uneven_shards_match_if_weighted_even_an_empty_one():
    def weighted(model, x, y, total):
        return F.cross_entropy(model(x), y, reduction="sum") * place()[1] / total

    model, alone = pair()
    step, whole = tp.compile(stepper(model, weighted)), stepper(alone)
    for size in (7, 6, 1):  # So the ranks also trace at different calls.
        for share, batch in batches(1, size):
            step(*share, tp.asarray(size))
            whole(*batch)
    assert_alike(model, alone)


def case_accumulation_eager_round_a_compiled_call_and_inside_one():
    for way in ("eager", "round", "inside"):
        accumulate(way, *pair())


def accumulate(way, model, alone):
    def backward(x, y):  # It does not name the wrapper, and still has to heed it.
        (F.cross_entropy(inner(x), y) / 2).backward()

    def two_passes(model, x, y):
        with model.no_sync():
            one_pass(x[::2], y[::2])
        return F.cross_entropy(model(x[1::2]), y[1::2]) / 2

    inner, whole = model.module, stepper(alone)
    one_pass, step = (
        tp.compile(backward) if way == "round" else backward,
        stepper(model, two_passes),
    )
    step = tp.compile(step) if way == "inside" else step
    for share, batch in batches(3, 12):
        step(*share)
        whole(*batch)
    assert_alike(model, alone)

    # Outside no_sync the same call averages. Inside, ranks need not even make equally many.
    for each in (model, alone):
        each.zero_grad()
    for _ in range(place()[0]):
        with model.no_sync():
            one_pass(*share)
        model.zero_grad()
    one_pass(*share)
    (F.cross_entropy(alone(batch[0]), batch[1]) / 2).backward()
    assert_allclose(inner[0].weight.grad.numpy(), alone[0].weight.grad.numpy(), 0, 1e-5)


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleList([nn.Linear(2, 1) for _ in range(4)])

    def forward(self, head):
        return self.heads[head](tp.ones(2)).square().sum()


def branching(compiled, **options):
    model, alone = pair(Branches, **options)
    rank, size = place()
    step = compiled(stepper(model, lambda model: model(rank)))
    whole = stepper(alone, lambda model: sum(map(model, range(size))) / size)
    for _ in range(3):
        step()
        whole()
    return model, alone


def case_a_parameter_unused_on_some_ranks_is_averaged_and_on_all_keeps_none():
    model, alone = branching(lambda step: step)
    assert model.module.heads[3].weight.grad is None
    assert_alike(model, alone)


@needs_several
def case_a_compiled_step_needs_a_flag_for_that():
    with pytest.raises(tp.DistributedError, match=r"heads\.0\.weight .*find_unused_parameters"):
        branching(tp.compile)
    model, alone = branching(tp.compile, find_unused_parameters=True)
    assert model.module.heads[3].weight.grad.tolist() == [[0, 0]]
    del model.module.heads[place()[1] :], alone.heads[place()[1] :]  # Zeros let those decay.
    assert_alike(model, alone)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(3, 4), nn.Linear(4, 3)
        self.head.weight = self.table.weight
        self.a, self.b, self.unused = (nn.Parameter(tp.random.normal(4)) for _ in range(3))
        self.transposed = nn.Parameter(tp.random.normal((4, 4)).T)
        self.thawed = nn.Parameter(tp.random.normal(()), requires_grad=False)
        self.empty = nn.Parameter(tp.ones(0))

    def forward(self, y):
        hidden = tp.autograd.checkpoint(lambda: self.table(y) @ self.transposed)
        return self.head(hidden + (self.a + self.b)) * self.thawed + self.empty.sum()


def case_tied_transposed_empty_and_thawed_parameters():
    def loss_of(model, x, y):
        return F.cross_entropy(model(y), y)

    for compiled in (lambda step: step, tp.compile):
        model, alone = pair(Tied)
        step, whole = compiled(stepper(model, loss_of)), stepper(alone, loss_of)
        for number, (share, batch) in enumerate(batches(3, 6)):
            for each in (model, alone) if number == 1 else ():
                each.requires_grad_()
            step(*share)
            whole(*batch)
        assert model.module.head.weight is model.module.table.weight
        assert_alike(model, alone)


def case_buffers_follow_rank_0_unless_told_not_to():
    def make():
        norm = nn.BatchNorm2d(1)
        norm.register_buffer("spread", tp.random.normal(1).expand(3))
        return norm

    rank = place()[0]
    for compiled, shared in ((lambda step: step, True), (tp.compile, True), (tp.compile, False)):
        model, alone = pair(make, broadcast_buffers=shared)
        step = compiled(stepper(model, lambda model, x: model(x).sum()))
        for _ in range(2):
            step(tp.full((2, 1, 2, 2), rank + 1.0))
        assert model.module.running_mean.item() == pytest.approx(0.19 * (1 if shared else rank + 1))
        assert model.module.num_batches_tracked.item() == 2
        assert model.module.spread.tolist() == alone.spread.tolist()


def case_a_graph_that_saved_a_buffer_can_be_used_again():
    def twice(model):
        loss = model(tp.full((1, 2), 2.0 * place()[0])).sum()
        loss.backward(retain_graph=True)
        loss.backward()

    for each in (twice, tp.compile(twice)):
        each(model := DistributedDataParallel(nn.BatchNorm1d(2).eval()))
        assert model.module.weight.grad.tolist() == pytest.approx([2 * (place()[1] - 1)] * 2, 1e-4)


def case_gradients_of_several_dtypes_are_averaged_without_overflow():
    rank, size = place()
    dtypes = tp.float16, tp.float64, tp.bfloat16, tp.float16
    module = nn.ParameterList([nn.Parameter(tp.zeros(2, dtype=dtype)) for dtype in dtypes])
    model = DistributedDataParallel(module)
    seeds = [tp.asarray([2.0**15, 2.0 * rank], dtype=dtype) for dtype in dtypes]
    tp.autograd.backward([x * 1 for x in model.module], seeds)
    assert [(x.grad.dtype, x.grad.tolist()) for x in module] == [
        (dtype, [2**15, size - 1]) for dtype in dtypes
    ]


def case_an_overflow_on_one_rank_skips_the_step_on_all():
    model, alone = pair(lambda: nn.Linear(2, 1))
    optimizer, scaler = optim.SGD(model.parameters(), lr=1), tp.amp.GradScaler(init_scale=4)
    with tp.autocast(dtype=tp.float16):
        loss = model(tp.full((1, 2), 1.0 if place()[0] else 30000.0)).float().sum()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == 2
    assert_alike(model, alone)


def case_two_wrappers_a_copy_and_none():
    def bias_grad(model):
        model.zero_grad()
        (model(tp.ones(1)) * (2 * place()[0])).backward()
        return list(model.parameters())[1].grad.item()

    first, second = (DistributedDataParallel(nn.Linear(1, 1)) for _ in range(2))
    rank, size = place()
    with second.no_sync():
        assert (bias_grad(first), bias_grad(second)) == (size - 1, 2 * rank)
    assert bias_grad(copy.deepcopy(first)) == bias_grad(first.double().float()) == size - 1
    first = first.module
    assert bias_grad(first) == 2 * rank


def case_one_rank_can_evaluate_alone():
    model, _ = pair(lambda: nn.BatchNorm1d(2))
    if place()[0] == 0:
        x = tp.ones((1, 2), requires_grad=True)
        assert tp.autograd.grad(model.eval()(x).sum(), x)[0].shape == (1, 2)


@needs_several
def case_models_that_differ_are_refused_by_name():
    rank = place()[0]
    for module, options, message in (
        (nn.Linear(2, 2 + bool(rank)), {}, r"rank 0: weight .*\(2, 2\); .*weight .*\(3, 2\)"),
        (nn.Linear(2, 2, bias=bool(rank)), {}, "rank 0: nothing more; .*bias"),
        (nn.Linear(2, 2).requires_grad_(bool(rank)), {}, r"rank 0: weight, .*weight \(trained\)"),
        (nn.Linear(2, 2), {"bucket_cap_mb": rank}, "bucket_cap_mb=0.0"),
    ):
        with pytest.raises(tp.DistributedError, match=f"differ in wrapping Linear.*{message}"):
            DistributedDataParallel(module, **options)


@needs_several
def case_a_parameter_that_was_never_broadcast_is_refused():
    model, _ = pair()
    model.module[5] = nn.Linear(6, 3)
    with pytest.raises(tp.DistributedError, match=r"5\.weight was added after"):
        model(tp.ones((1, 1, 4, 4))).sum().backward()
