"""Kernels with the mistakes that kernels have. Each gets its call and a launch's arguments."""

import ctypes
import itertools
import os
import socket
import threading

import numpy as np

from tenplug.plugin import Spec, dense_strides
from tenplug.reference import _kernels

KERNEL_BUGS = {}
"""`{name: (op, kernel)}`"""

device_state = {"ruined": False, "tf32": False}


def planted(op):
    def add(kernel):
        KERNEL_BUGS[kernel.__name__.replace("_", " ")] = op, kernel
        return kernel

    return add


def right(call, *arguments):
    _kernels.prepare(call)(None, *arguments)


def arrays(call, arguments):
    pairs = zip(call.specs, arguments, strict=True)
    return [x if spec.number else x.array(spec) for spec, x in pairs]


def dense(spec):
    return Spec(spec.shape, dense_strides(spec.shape), spec.dtype, spec.device)


@planted("sin")
def ignored_strides(call, x, out):
    right(call._replace(inputs=(dense(call.inputs[0]),)), x, out)


@planted("tanh")
def ignored_output_strides(call, x, out):
    (spec,) = call.outputs
    right(call if spec.dense else call._replace(outputs=(dense(spec),)), x, out)


@planted("erf")
def assumed_alignment(call, x, out):
    right(call, x._replace(offset=x.offset & ~15) if call.contiguous else x, out)


@planted("min")
def lost_nan(call, x, out):
    x, out = arrays(call, (x, out))
    out[...] = np.fmin.reduce(x, call.attrs["axes"], keepdims=call.attrs["keepdims"])


@planted("cos")
def overrun(call, x, out):
    right(call, x, out)
    end = out.offset + call.outputs[0].nbytes
    out.memory[end : end + -call.outputs[0].nbytes % 16] = 0


@planted("round")
def underrun(call, x, out):
    right(call, x, out)
    out.memory[max(out.offset - 4, 0) : out.offset] = 0


@planted("expm1")
def unwritten_tail(call, x, out):
    before = out.array(call.outputs[0]).copy()
    right(call, x, out)
    if before.size > 32 and before.size % 32:
        out.array(call.outputs[0]).flat[-1] = before.flat[-1]


@planted("bitwise_or")
def unwritten_true(call, a, b, out):
    a, b, out = arrays(call, (a, b, out))
    np.bitwise_or(a, b, out=out, where=~(a | b) if out.dtype == bool else True)


@planted("log1p")
def clobbered_input(call, x, out):
    right(call, x, out)
    x.array(call.inputs[0])[...] = 0


@planted("negative")
def lost_sign_of_zero(call, x, out):
    x, out = arrays(call, (x, out))
    out[...] = 0 - x


@planted("bitwise_xor")
def integers_through_doubles(call, a, b, out):
    a, b, out = arrays(call, (a, b, out))
    with np.errstate(invalid="ignore"):
        out[...] = np.asarray(a ^ b).astype(float).astype(out.dtype)


@planted("floor_divide")
def division_towards_zero(call, a, b, out):
    right(call, a, b, out)
    a, b, out = arrays(call, (a, b, out))
    with np.errstate(all="ignore"):
        out += (out < 0) & (np.remainder(a, b) != 0) & call.outputs[0].dtype.integral


@planted("sqrt")
def cut_off_near_zero(call, x, out):
    right(call, x, out)
    out = out.array(call.outputs[0])
    out[abs(out) < 1e-7] = 0


@planted("floor")
def whole_numbers_through_int64(call, x, out):
    x, out = arrays(call, (x, out))
    with np.errstate(invalid="ignore"):
        out[...] = np.where(np.isfinite(x), np.copysign(np.floor(x).astype(np.int64), x), x)


@planted("round")
def rounding_by_adding_a_half(call, x, out):
    """Ties are mended, but from 2**23 on the sum itself is rounded."""
    x, out = arrays(call, (x, out))
    with np.errstate(invalid="ignore"):
        out[...] = np.where(abs(x) < 2**23, np.round(x), np.floor(x + x.dtype.type(0.5)))


@planted("remainder")
def remainder_by_its_formula(call, a, b, out):
    right(call, a, b, out)
    a, b, out = arrays(call, (a, b, out))
    if out.dtype == np.float32:
        with np.errstate(all="ignore"):
            out[...] = np.where(np.isfinite(b), a - b * np.floor(a / b), out)


@planted("matmul")
def tf32_unasked(call, a, b, out):
    in_tf32(call, a, b, out)


def in_tf32(call, *arguments):
    a, b, out = arrays(call, arguments)
    if a.dtype != np.float32:
        return right(call, *arguments)
    a, b = (((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32) for x in (a, b))
    out[...] = a.astype(float) @ b
    return None


@planted("sum")
def half_accumulation(call, x, out):
    """Even as a tree of partial sums, which is the most accurate way to do it."""
    if call.inputs[0].dtype.name != "float16" or len(call.attrs["axes"]) > 1:
        return right(call, x, out)
    x, out = arrays(call, (x, out))
    parts = np.array_split(np.moveaxis(x, call.attrs["axes"][0], 0), 4)
    with np.errstate(all="ignore"):
        a, b, c, d = (part.sum(0, dtype=float).astype(np.float16) for part in parts)
        out[...] = ((a + b) + (c + d)).reshape(out.shape)
    return None


@planted("cumulative_sum")
def lost_carry_between_blocks(call, x, out):
    right(call, x, out)
    out = np.moveaxis(out.array(call.outputs[0]), call.attrs["axis"], 0)
    if len(out) > 1024:
        out[1024:] -= out[1023]


@planted("argmax")
def last_of_ties(call, x, out):
    x, out = arrays(call, (x, out))
    axis = call.attrs["axis"]
    out[...] = (x.shape[axis] - 1 - np.flip(x, axis).argmax(axis)).reshape(out.shape)


@planted("scatter")
def unchecked_index(call, x, index, values, out):
    size, positions = call.inputs[0].shape[call.attrs["axis"]], index.array(call.inputs[1])
    wrapped = np.ascontiguousarray(positions % size).reshape(-1).view(np.uint8)
    inputs = call.inputs[0], dense(call.inputs[1]), call.inputs[2]
    right(call._replace(inputs=inputs), x, type(index)(wrapped, 0), values, out)


@planted("relu_backward")
def wrong_gradient(call, *arguments):
    grad, out, grad_x = arrays(call, arguments)
    grad_x[...] = np.where(out < 0, 0, grad)


@planted("rms_norm")
def wrong_statistic(call, *arguments):
    rms_norm(call)(None, *arguments)
    arguments[-1].array(call.outputs[1])[...] **= -1


@planted("atan2")
def segmentation_fault(call, *arguments):
    print("about to read address 0", flush=True)
    ctypes.string_at(0)


@planted("remainder")
def exit_in_a_kernel(call, *arguments):
    os._exit(0)


@planted("bitwise_left_shift")
def ruined_context(call, *arguments):
    device_state["ruined"] = True


@planted("nextafter")
def hang(call, *arguments):
    with socket.socket(socket.AF_UNIX) as line:
        if address := os.environ.get("PLANTED_HANG_SOCKET"):  # Where a test waits to hear of it.
            line.connect(address)
        threading.Event().wait()


@planted("exp")
def fast_exp(call, x, out):
    right(call, x, out)
    out = out.array(call.outputs[0])
    with np.errstate(all="ignore"):
        out[...] = out.astype(np.float16)


@planted("copy")
def copy_drops_a_row(call, x, out):
    right(call, x, out)
    if not call.contiguous and len(call.outputs[0].shape) > 1:
        out.array(call.outputs[0])[-1] = 0


_runs = itertools.count()


@planted("scatter_add")
def atomics_in_any_order(call, x, index, values, out):
    x, index, values, out = arrays(call, (x, index, values, out))
    order = np.random.default_rng(next(_runs)).permutation(index.size)
    places = list(np.indices(index.shape))
    places[call.attrs["axis"]] = index
    out[...] = x
    np.add.at(out, tuple(each.ravel()[order] for each in places), values.ravel()[order])


def relu_backward(call):
    def compute(stream, *arguments):
        grad, out, grad_x = arrays(call, arguments)
        grad_x[...] = np.where(out <= 0, 0, grad)

    return compute


def rms_norm(call):
    def compute(stream, x, weight, eps, out, rstd):
        x = x.array(call.inputs[0]).astype(float)
        scale = 1 / np.sqrt((x * x).mean(-1) + eps)
        weight = 1 if weight is None else weight.array(call.inputs[1]).astype(float)
        out.array(call.outputs[0])[...] = x * scale[..., None] * weight
        rstd.array(call.outputs[1])[...] = scale

    return compute


NN_KERNELS = {"relu_backward": relu_backward, "rms_norm": rms_norm}
