"""Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011)."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_WORD = 0xFFFFFFFF


def philox(
    seed: NDArray[np.int64], counter: NDArray[np.int64], shape: tuple[int, ...]
) -> NDArray[np.uint32]:
    """Return the words that the `random_bits` op defines."""
    size = math.prod(shape)
    block: NDArray[Any] = np.arange((size + 3) // 4, dtype=np.uint64)
    k0, k1 = int(seed) & _WORD, int(seed) >> 32 & _WORD
    c0, c1 = block & _WORD, block >> 32
    c2, c3 = (np.full_like(block, int(counter) >> shift & _WORD) for shift in (0, 32))
    for _ in range(_ROUNDS):
        p0, p1 = c0 * _MULTIPLIERS[0], c2 * _MULTIPLIERS[1]
        c0, c1, c2, c3 = (p1 >> 32) ^ c1 ^ k0, p1 & _WORD, (p0 >> 32) ^ c3 ^ k1, p0 & _WORD
        k0, k1 = (k0 + _KEY_STEPS[0]) & _WORD, (k1 + _KEY_STEPS[1]) & _WORD
    return np.stack([c0, c1, c2, c3], axis=1).astype(np.uint32).ravel()[:size].reshape(shape)
