from typing import NamedTuple

import numpy as np
import pytest

import tenplug as tp
from tenplug import data
from tenplug.data import DataLoader, Subset, TensorDataset


def epoch(loader):
    return [[field.tolist() for field in batch] for batch in loader]


@pytest.mark.parametrize("wrap", [lambda d: d, lambda d: Subset(d, range(5))])
def test_batches_come_in_order_with_a_smaller_last_one(wrap):
    dataset = wrap(TensorDataset(tp.arange(5), tp.arange(5.0)[:, None]))
    batches = [[[0, 1], [[0], [1]]], [[2, 3], [[2], [3]]], [[4], [[4]]]]
    for drop_last in (False, True):
        loader = DataLoader(dataset, 2, drop_last=drop_last)
        assert (len(loader), epoch(loader)) == (3 - drop_last, batches[: 3 - drop_last])


def test_shuffling_is_reproducible_and_new_each_epoch():
    loader = DataLoader(TensorDataset(tp.arange(20)), 20, shuffle=True)
    tp.random.seed(1)
    first, second = epoch(loader), epoch(loader)
    tp.random.seed(1)
    assert epoch(loader) == first != second
    assert sorted(second[0][0]) == list(range(20))


def test_a_sampler_and_a_collate_function_take_over():
    assert list(DataLoader("abc", 2, sampler=[2, 2, 0], collate_fn="".join)) == ["cc", "a"]


def test_nested_samples_are_stacked_field_by_field():
    class Pair(NamedTuple):
        image: object
        label: object

    (batch,) = DataLoader(
        [{"name": str(i), "pair": Pair(np.full(2, i, np.uint8), i / 2)} for i in range(3)], 3
    )
    assert batch["name"] == ["0", "1", "2"]
    assert (batch["pair"].image.dtype, batch["pair"].image.shape) == (tp.uint8, (3, 2))
    assert batch["pair"].label.tolist() == [0, 0.5, 1]


def test_samples_that_do_not_stack_are_explained():
    with pytest.raises(tp.ShapeError, match=r"shapes \[\(1,\), \(2,\)\]"):
        list(DataLoader([np.ones(1), np.ones(2)], 2))


class Counting(data.IterableDataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __iter__(self):
        return iter(range(self.count))


def batches(*args, **options):
    loader = DataLoader(*args, **options)
    found = [batch.tolist() for batch in loader]
    assert len(loader) == len(found)
    return found


def test_a_stream_is_batched_anew_each_epoch():
    assert batches(Counting(3) + Counting(2), 2) == [[0, 1], [2, 0], [1]]
    assert batches(Counting(3), 2, drop_last=True) == [[0, 1]]


def test_a_batch_sampler_or_no_batching_takes_over():
    assert batches([10, 11, 12], batch_sampler=[[2], tp.asarray([0, 1])]) == [[12], [10, 11]]
    assert batches([np.ones(1), np.zeros(2)], None) == [[1], [0, 0]]
    assert batches({"a": 1, "b": 2}, 2, sampler="ba") == [[2, 1]]


def test_a_dataset_may_fetch_a_batch_at_once_through_a_subset():
    class Table(list):
        def __getitems__(self, indices):
            return [sum(indices)] * len(indices)

    class Doubled(Subset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

    assert batches(Subset(Table(range(9)), [3, 4]), 2) == [[7, 7]]
    assert batches(Doubled(Table(range(9)), [3, 4]), 2) == [[6, 8]]


def test_a_stray_stop_iteration_does_not_end_the_epoch_quietly():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(DataLoader([1, 2], collate_fn=lambda batch: next(iter(()))))


def test_datasets_concatenate():
    joined = Subset("abc", [2, 0]) + data.ConcatDataset([[], "d", []])
    assert (list(joined), joined[-1], len(joined)) == (["c", "a", "d"], "d", 3)


@pytest.mark.parametrize(
    ("lengths", "sizes"), [([3, 0, 8], [3, 0, 8]), ([0.3, 0.3, 0.4], [4, 3, 4]), ([1.0], [11])]
)
def test_a_random_split_deals_out_each_sample_once(lengths, sizes):
    first, second = (data.random_split(range(11), lengths, tp.random.Generator(5)) for _ in "12")
    dealt = [sample for part in first for sample in part]
    assert list(map(len, first)) == sizes
    assert sorted(dealt) == list(range(11)) != dealt == [x for part in second for x in part]


def test_random_samplers_draw_what_they_promise():
    rounds = list(data.RandomSampler(range(20), num_samples=45))
    assert sorted(rounds[:20]) == sorted(rounds[20:40]) == list(range(20))
    assert (rounds[:20] != rounds[20:40], len(set(rounds[40:]))) == (True, 5)
    assert 5 < len(set(data.RandomSampler(range(20), replacement=True))) < 20
    assert sorted(data.SubsetRandomSampler(tp.asarray([7, 3, 5]))) == [3, 5, 7]
    assert list(DataLoader([], shuffle=True)) == []


def test_a_weighted_sampler_follows_its_weights():
    counts = np.bincount(list(data.WeightedRandomSampler([1, 0, 3], 4000)))
    np.testing.assert_allclose(counts, [1000, 0, 3000], rtol=0.1)
    assert sorted(data.WeightedRandomSampler([1e-9, 0, 3], 2, replacement=False)) == [0, 2]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("DataLoader(3)", "a int has no __len__ and __getitem__"),
        ("DataLoader([1], 0)", "batch_size must be at least 1"),
        ("DataLoader([1], shuffle=True, sampler=[0])", "cannot go with shuffle"),
        ("DataLoader([1], 2, batch_sampler=[[0]])", "cannot go with batch_size"),
        ("DataLoader(stream, shuffle=True)", "a stream has its own order"),
        ("DataLoader([1], None, drop_last=True)", "cannot go with drop_last"),
        ("DataLoader([1], timeout=1)", "cannot go with timeout"),
        ("setattr(DataLoader([1]), 'batch_size', 2)", "batch_size cannot be changed"),
        ("ConcatDataset([stream])", "use ChainDataset"),
        ("random_split([1, 2, 3], [1, 1])", "nor sizes that sum to 3"),
        ("WeightedRandomSampler([1, -1], 1)", "finite numbers from 0 up"),
        ("WeightedRandomSampler([1, 0], 2, False)", "1 weights above 0 cannot give 2 samples"),
    ],
)
def test_a_mistake_is_explained(mistake, message):
    with pytest.raises((TypeError, ValueError, AttributeError), match=message):
        eval(mistake, {**vars(data), "stream": Counting(1)})
