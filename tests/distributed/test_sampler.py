import pytest

from tenplug.distributed import DistributedSampler


def shares(size, count, epoch=0, **options):
    samplers = [DistributedSampler(range(size), count, rank, **options) for rank in range(count)]
    for sampler in samplers:
        sampler.set_epoch(epoch)
        assert len(sampler) == len(list(sampler))
    return list(map(list, samplers))


@pytest.mark.parametrize(
    ("size", "options", "expected"),
    [
        (6, {}, [[0, 3], [1, 4], [2, 5]]),
        (4, {}, [[0, 3], [1, 0], [2, 1]]),
        (4, {"drop_last": True}, [[0], [1], [2]]),
        (4, {"pad": False}, [[0, 3], [1], [2]]),
        (1, {}, [[0], [0], [0]]),
        (2, {"drop_last": True}, [[], [], []]),
        (0, {}, [[], [], []]),
    ],
)
def test_shares_in_order(size, options, expected):
    assert shares(size, 3, shuffle=False, **options) == expected


def test_shuffled_shares_interleave_to_the_order_of_one_process():
    (whole,) = shares(50, 1)
    assert sorted(whole) == list(range(50)) != whole
    assert shares(50, 3, pad=False) == [whole[rank::3] for rank in range(3)]


def test_each_seed_and_epoch_has_its_own_order():
    orders = {tuple(*shares(30, 1, epoch, seed=seed)) for seed in (-1, 0, 1) for epoch in (0, 1)}
    assert len(orders) == 6


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="no rank 2 among 2"):
        DistributedSampler([0], 2, 2)
    with pytest.raises(ValueError, match="num_replicas must be at least 1"):
        DistributedSampler([0], 0)
    with pytest.raises(TypeError, match="A stream must take its own share"):
        DistributedSampler(iter([0]))
