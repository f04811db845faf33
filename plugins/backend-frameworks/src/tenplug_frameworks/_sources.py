"""Counting, and random words. A framework's own generator would not give the contract's stream."""

from __future__ import annotations

from functools import partial

from tenplug.plugin import Call, Launch
from tenplug_frameworks._array import Array, arange, concat
from tenplug_frameworks._framework import Framework
from tenplug_frameworks._launch import Kernel, launching
from tenplug_frameworks._layout import Layout

# Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_WORD = 0xFFFFFFFF


def _philox(seed: Array, counter: Array, count: int) -> Array:
    """Return `count` words, as the low halves of int64. Only a factor needs a clear high half."""
    blocks = arange(seed.framework, (count + 3) // 4)
    words = [blocks, blocks >> 32, counter, counter >> 32]
    keys = [seed, seed >> 32]
    for _ in range(_ROUNDS):
        p0, p1 = (words[0] & _WORD) * _MULTIPLIERS[0], (words[2] & _WORD) * _MULTIPLIERS[1]
        words = [p1 >> 32 ^ words[1] ^ keys[0], p1, p0 >> 32 ^ words[3] ^ keys[1], p0]
        keys = [key + step for key, step in zip(keys, _KEY_STEPS, strict=True)]
    return concat([word.reshape(-1, 1) for word in words], 1).reshape(-1).rows(0, count)


def _random_bits(framework: Framework, call: Call) -> Launch:
    *inputs, out = call.specs
    readers = [Layout.of(spec).read for spec in inputs]
    return launching(framework, call, partial(_philox, count=out.size), readers, Layout.of(out))


def _iota(framework: Framework, call: Call) -> Launch:
    (out,) = call.specs
    return launching(framework, call, lambda: arange(framework, out.size), [], Layout.of(out))


KERNELS: dict[str, Kernel] = {"iota": _iota, "random_bits": _random_bits}
