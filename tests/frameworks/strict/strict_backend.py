"""The code that the three backends share, over a stand-in for a framework.

The stand-in is NumPy, held to the letter of `Framework`: it fails on any dtype, rank or value that
is not promised there, and gives the least helpful answer wherever there is a choice.
"""

import math

import numpy as np

from tenplug.plugin import ARRAY_OPS, NN_OPS, BackendInfo, DeviceInfo, hookimpl
from tenplug_frameworks._framework import CARRIERS, MAX_RANK, Framework
from tenplug_frameworks._kernels import kernels
from tenplug_frameworks._memory import FrameworkHal, host_bytes

FLOATS = {"float32", "float64"}
NUMBERS = {"int64", *FLOATS}
MOVED = {"bool", *(dtype.name for dtype in CARRIERS)}


def taking(dtypes, function):
    def checked(*operands):
        for x in operands:
            if isinstance(x, np.ndarray):
                assert 1 <= x.ndim <= MAX_RANK and x.size and x.dtype.name in dtypes, repr(x)
        with np.errstate(all="ignore"):
            out = np.array(function(*operands))
        out.flags.writeable = False
        return out

    return checked


def _alike(function, allowed=lambda *operands: True):
    def checked(*operands):
        assert len({x.dtype for x in operands}) == 1 and np.all(allowed(*operands))
        return function(*operands)

    return checked


def _rounded_once(function):
    return lambda *operands: function(*[x.astype(float) for x in operands]).astype(
        operands[0].dtype
    )


def _pow(a, b):
    return np.power(*[x.copy() for x in np.broadcast_arrays(a, b)])


def _quotient(a, b):
    return (a - np.fmod(a, b)) // b


def _reduce(self, kind, x):
    assert x.ndim == 3
    return {"sum": np.add, "prod": np.multiply, "max": np.fmax, "min": np.fmin}[kind].reduce(
        x, 1, keepdims=True
    )


def _put(self, x, index, values):
    assert index.min() >= 0
    out = x.copy()
    out[index[::-1]] = values[::-1]  # The first write wins.
    return out


def _add_at(self, x, index, values):
    assert index.min() >= 0
    out = x.copy()
    np.add.at(out, index, values)
    return out


def _take(self, x, index, axis):
    assert index.ndim == 1 and index.min() >= 0
    return x.take(index, axis)


def _matmul(self, a, b, transpose_a, transpose_b):
    assert a.ndim == b.ndim == 3 and len(a) == len(b)
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


def _functions():
    def named(dtypes, names, wrap=lambda function: function):
        return {name: taking(dtypes, _alike(wrap(getattr(np, name)))) for name in names.split()}

    def shift(function):
        return taking({"int64"}, _alike(function, lambda a, b: (b >= 0) & (b < 64)))

    return {
        **named(NUMBERS, "add subtract multiply equal not_equal less less_equal"),
        **named({"int64"}, "bitwise_and bitwise_or bitwise_xor"),
        **named({"bool"}, "logical_and logical_or"),
        **named(FLOATS, "isnan abs floor round divide"),
        **named(FLOATS, "sqrt exp log sin cos tanh atan2", _rounded_once),
        "erf": taking(FLOATS, _rounded_once(np.vectorize(math.erf))),
        "pow": taking(FLOATS, _alike(_rounded_once(_pow))),
        "modulus": taking(FLOATS, _alike(np.fmod, lambda a, b: ~(a < 0) & ~(b < 0))),
        "quotient": taking({"int64"}, _alike(_quotient, lambda a, b: (b != 0) & (b != -1))),
        "left_shift": shift(np.left_shift),
        "right_shift": shift(np.right_shift),
        "where": taking({"bool", *NUMBERS}, np.where),
    }


class Strict(Framework):
    device = DeviceInfo("Strict", host_bytes())
    on_host = True
    functions = _functions()

    from_host = to_host = taking(MOVED, lambda self, x: x)
    arange = taking(MOVED, lambda self, count: np.arange(count))
    cast = taking({*MOVED, "float16", "bfloat16"}, lambda self, x, dtype: x.astype(dtype.numpy))
    bitcast = taking({*MOVED, "float16", "bfloat16"}, lambda self, x, dtype: x.view(dtype.numpy))
    reshape = taking({*MOVED, "float16", "bfloat16"}, lambda self, x, shape: x.reshape(shape))
    transpose = taking(MOVED, lambda self, x, order: x.transpose(order))
    broadcast = taking(MOVED, lambda self, x, shape: np.broadcast_to(x, shape))
    rows = taking(MOVED, lambda self, x, start, stop: x[start:stop])
    concat = taking(MOVED, lambda self, parts, axis: np.concat(parts, axis, casting="no"))
    take = taking(MOVED, _take)
    put = taking(MOVED, _put)
    add_at = taking(NUMBERS, _add_at)
    reduce = taking(NUMBERS, _reduce)
    scan = taking({"int64", "float64"}, lambda self, kind, x: getattr(x, f"cum{kind}")(1))
    argsort = taking({"int64"}, lambda self, keys: keys.argsort(kind="stable"))
    matmul = taking(FLOATS, _matmul)


_FRAMEWORK = Strict()
_KERNELS = kernels(_FRAMEWORK)


@hookimpl
def tenplug_backend():
    return BackendInfo("strict", "1.0")


@hookimpl
def tenplug_hal():
    return FrameworkHal(_FRAMEWORK)


@hookimpl
def tenplug_ops():
    return {op: prepare for op, prepare in _KERNELS.items() if op in ARRAY_OPS}


@hookimpl
def tenplug_nn():
    return {op: prepare for op, prepare in _KERNELS.items() if op in NN_OPS}
