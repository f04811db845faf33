"""A step on a cache of fixed size touches only the part that is filled."""

import numpy as np
import pytest
import torch
from cpu.operands import normal
from numpy.testing import assert_allclose

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import hal

pytestmark = [
    pytest.mark.parametrize("dtype", [tp.float32, tp.float16, tp.bfloat16], ids=str),
    pytest.mark.usefixtures("no_collector"),
]

CAPACITY = 4096


def extra_memory(step):
    """Return the result of `step`, and the most bytes that it held."""
    hal.reset_peak_memory_stats()
    before = hal.memory_allocated()
    return step(), hal.max_memory_allocated() - before


@pytest.mark.parametrize("queries", [1, 5])
def test_grouped_attention_neither_copies_the_cache_nor_reads_its_unused_part(queries, dtype):
    filled = 43
    query = tp.asarray(normal(2, 6, queries, 36), dtype=dtype)
    key, value = caches = [tp.full((2, 2, CAPACITY, 36), np.nan, dtype=dtype) for _ in range(2)]
    for seed, cache in enumerate(caches):
        cache[:, :, :filled] = tp.asarray(normal(2, 2, filled, 36, seed=seed))
    mask = np.arange(CAPACITY) <= np.arange(filled - queries, filled)[:, None]

    out, held = extra_memory(
        lambda: F.scaled_dot_product_attention(query, key, value, tp.asarray(mask), enable_gqa=True)
    )
    used = (torch.tensor(x[:, :, :filled].double().numpy()) for x in (query, key, value))
    expected = torch.nn.functional.scaled_dot_product_attention(
        *used, torch.tensor(mask[:, :filled]), enable_gqa=True
    )
    assert_allclose(out.double().numpy(), expected.numpy(), rtol=tp.finfo(dtype).eps, atol=1e-6)
    assert held < key.size


def test_looking_up_a_token_does_not_copy_the_table(dtype):
    table = tp.asarray(normal(CAPACITY, 36), dtype=dtype)
    rows, held = extra_memory(lambda: F.embedding(tp.asarray([[7, 2]]), table))
    assert held < 1024
    assert rows.tolist() == [[table[7].tolist(), table[2].tolist()]]


def test_writing_a_position_does_not_copy_the_cache(dtype):
    cache, new = tp.zeros((2, 2, CAPACITY, 36), dtype=dtype), tp.ones((2, 2, 1, 36), dtype=dtype)
    _, held = extra_memory(lambda: cache.index_copy_(2, tp.asarray([7]), new))
    assert held < 1024
    assert (cache[:, :, 7] == 1).all() and cache.float().sum().item() == new.size
