from typing import NamedTuple

import numpy as np
import pytest

import tenplug as tp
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
