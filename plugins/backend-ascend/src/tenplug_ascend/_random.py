"""Philox4x32-10 in integer operators. CANN's own generators would give other numbers."""

from __future__ import annotations

from tenplug_ascend._copies import cast, copy, store
from tenplug_ascend._dtypes import FLOAT32, INT32, INT64, UINT32
from tenplug_ascend._recipe import Recipe
from tenplug_ascend._views import View

_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def _halves(x: View) -> tuple[View, View]:
    """Return the low and the high word of each int64."""
    low = x.typed(INT32)
    return low, low._replace(offset=low.offset + 1)


def _unsigned(r: Recipe, words: View) -> View:
    return cast(r, words.typed(UINT32), INT64)


def _words(r: Recipe, seed: View, counter: View, count: int) -> View:
    blocks = (count + 3) // 4
    rounds = r.new("Arange", (_ROUNDS,), INT64, 0, _ROUNDS, 1)
    keys = [
        r.map("Add", r.map("Mul", rounds, step), _unsigned(r, word), 1).typed(INT32)
        for word, step in zip(_halves(seed.reshaped(1)), _KEY_STEPS, strict=True)
    ]
    numbers = r.new("Arange", (blocks,), INT64, 0, blocks, 1)
    state = [*_halves(numbers), *_halves(counter.reshaped(1))]
    for turn in range(_ROUNDS):
        products = [
            _halves(r.map("Mul", _unsigned(r, word), multiplier))
            for word, multiplier in zip(state[::2], _MULTIPLIERS, strict=True)
        ]
        odd, state = state[1::2], []
        for (low, high), word, key in zip(reversed(products), odd, keys, strict=True):
            mixed = r.map("BitwiseXorTensor", high, word)
            state += r.map("BitwiseXorTensor", mixed, key.narrowed(0, turn, 1)), low
    planes = r.new("Cat", (4 * blocks,), INT32, state, 0).reshaped(4, blocks)
    copy(r, planes.permuted((1, 0)), words := r.empty((blocks, 4), INT32))
    return words.reshaped(4 * blocks).narrowed(0, 0, count)


def bits(r: Recipe, seed: View, counter: View, out: View) -> None:
    copy(r, _words(r, seed, counter, out.size), out.reshaped(out.size))


def uniform(r: Recipe, seed: View, counter: View, out: View) -> None:
    top = r.map("BitwiseAndTensor", _words(r, seed, counter, out.size), -256)
    store(r, r.map("Muls", cast(r, top.typed(UINT32), FLOAT32), 2.0**-32), out)
