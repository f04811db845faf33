"""Test data, in each of the layouts that kernels tell apart."""

import numpy as np

import tenplug as tp

LAYOUTS = ("contiguous", "transposed", "stepped", "reversed")


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def whole(*shape, dtype="float32", seed=0):
    """Small whole numbers: their sums of products are exact, so one wrong term cannot hide."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def laid_out(array, layout):
    """Return a tensor with the values of `array`, which lie in memory as `layout` says."""
    axes = tuple(range(array.ndim))
    if layout in ("transposed", "channels_last"):
        order = (0, *axes[2:], 1) if layout == "channels_last" else (*axes[:-2], *axes[:-3:-1])
        stored = tp.asarray(np.ascontiguousarray(array.transpose(order)))
        return tp.permute_dims(stored, tuple(np.argsort(order).tolist()))
    if layout == "stepped":
        return tp.asarray(np.repeat(array, 2, -1))[..., 1::2]
    if layout == "reversed":
        return tp.asarray(np.flip(array).copy())[(slice(None, None, -1),) * array.ndim]
    return tp.asarray(array.copy())
