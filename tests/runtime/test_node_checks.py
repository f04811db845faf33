"""The checks must pass whatever the public functions record, and leave no op out."""

import numpy as np
import pytest

import tenplug as tp
from tenplug import optim
from tenplug.compiler import _trace
from tenplug.plugin import ARRAY_OPS, NN_OPS, Node, Span, Value
from tenplug.runtime._attribute_checks import KINDS
from tenplug.runtime._node_checks import CHECKS, check_fused, checked
from tenplug.runtime._nodes import OPS
from tenplug.testing._catalogue import OP_CASES
from tenplug.testing._inputs import sample

SCHEMAS = ARRAY_OPS | NN_OPS


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_op_has_a_check_for_each_input_and_attribute(name):
    assert set(OPS[name].attrs) - {"device"} <= KINDS.keys()
    if name in CHECKS or not SCHEMAS[name].elementwise:
        assert len(CHECKS[name][0].split()) == len(SCHEMAS[name].inputs)


class TracedError(Exception):
    pass


def elements(args):
    return min([np.prod(getattr(arg, "shape", arg)) for arg in args], default=1)


def test_what_the_conformance_cases_record_passes(monkeypatch):
    seen = set()

    def check(graph):
        for node in (*graph.nodes, *optimize(graph).nodes):
            for part in node.body or (node,):
                if part.outputs:
                    seen.add(checked(part).op)
            if node.body:
                check_fused(node)
        raise TracedError

    def trace(function, *args):
        def step(*args):
            out = function(*args)
            out = out[0] if isinstance(out, tuple | list) else out
            if out.requires_grad:
                out.sum().backward()
            return out

        # Some cases have a size that depends on the data, or no gradient.
        with pytest.raises((TracedError, tp.CompileError, tp.AutogradError)):
            tp.compile(step)(*args)

    optimize, rng = _trace.optimize, np.random.default_rng(0)
    monkeypatch.setattr(_trace, "optimize", check)
    for case in OP_CASES:
        args = max(case.inputs, key=lambda args: elements(args) * (elements(args) < 5000))
        dtype = tp.float32 if tp.float32 in case.dtypes else case.dtypes[-1]
        tensors = [tp.asarray(sample(rng, arg, dtype, False)) for arg in args]
        wanted = case.gradient and dtype.floating
        trace(case.function, *[x.requires_grad_(wanted and x.dtype is dtype) for x in tensors])
    weight = tp.ones(3, requires_grad=True)
    for optimizer in (optim.SGD([weight]), optim.SGD([weight], momentum=0.9), optim.Adam([weight])):
        trace(lambda o=optimizer: (weight.sum().backward(), o.step(), tp.random.normal(2))[-1])
    trace(tp.complex, tp.ones(2), tp.ones(2))
    assert SCHEMAS.keys() - seen == set()


def typed(x):
    """Return a value for a shape, or for a dtype and a shape."""
    if type(x) is not tuple:
        return x
    return Value(x[1], x[0]) if x and isinstance(x[0], tp.DType) else Value(x, tp.float32)


def index(*shape):
    return tp.int64, shape


AT = {"axis": 0, "wrap": False, "origin": "take"}
POOL = {"kernel": (2, 2), "stride": (2, 2), "padding": (0, 0), "dilation": (1, 1)}
CONV = {"stride": (1, 1), "padding": (0, 0), "dilation": (1, 1), "groups": 1}
IMAGE, FILTERS, HEADS = (1, 2, 4, 4), (3, 2, 3, 3), (1, 2, 3, 4)
WIDE = {"axes": (0,), "keepdims": False}


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "problem"),
    [
        ("launch", [], {}, "unknown"),
        ("add", [(2,)], {}, "takes 2 inputs"),
        ("add", [(2,), (3,)], {}, "cannot broadcast"),
        ("add", [(2,), index(2)], {}, "b must be float32"),
        ("add", [1, 2], {}, "all of its inputs are numbers"),
        ("add", [(2,), None], {}, "must be a tensor"),
        ("add", [(tp.int8, (2,)), 300], {}, "does not fit int8"),
        ("add", [(2,), (2,)], {"axis": 0}, "attributes must be"),
        ("exp", [(3,)], {}, "but the file says"),
        ("cast", [(tp.complex64, (2,))], {"dtype": tp.float32}, "cannot hold complex"),
        ("nextafter", [(tp.float16, (2,))] * 2, {}, "float32 or float64"),
        ("iota", [], {"shape": (2,), "dtype": tp.int8}, "vector of int64"),
        ("random_bits", [index(0), index()], {"shape": (2,)}, "shapes such as"),
        ("matmul", [(2, 3), (4, 2)], {}, r"\(\.\.\., M, K\) and \(\.\.\., K, N\)"),
        ("matmul", [(3,), (3,)], {}, "shapes such as"),
        ("linear", [(2, 3), (2, 4), None], {}, "shapes such as"),
        ("concat", [], {"axis": 0}, "takes 1 inputs"),
        ("concat", [(1, 2), (1, 3)], {"axis": 0}, "differ outside axis 0"),
        ("concat", [(1, 2), (1,)], {"axis": 1}, "differ outside axis 1"),
        ("sum", [(2, 2)], {**WIDE, "axes": (1, 0)}, "ascending"),
        ("sum", [(2, 2)], {**WIDE, "axes": (-1,)}, "distinct axes"),
        ("sum", [(2, 2)], {**WIDE, "keepdims": 0}, "a bool"),
        ("max", [(tp.complex64, (2,))], WIDE, "must be real"),
        ("argtopk", [(1,)], {"axis": 0, "k": 2, "descending": True}, "does not have 2"),
        ("gather", [(2, 2), index(2, 3)], AT, "differ outside"),
        ("gather", [(2,), (tp.int32, (2,))], AT, "int64"),
        ("scatter", [(2,), index(2), (3,)], AT, "does not broadcast"),
        ("inv", [(2, 3)], {}, "shapes such as"),
        ("fft", [(2,)], {"axes": (1,), "sizes": (2,), "norm": "ortho"}, "do not fit"),
        ("softmax", [()], {}, "shapes such as"),
        ("softmax_backward", [(2,), (1,)], {}, "shapes such as"),
        ("cross_entropy", [(1, 3), index(2)], {"ignore_index": -1}, "shapes such as"),
        ("layer_norm", [(2,), None, None], {}, "scalars must be 1"),
        ("layer_norm_backward", [(2, 2), (2, 2), None, (1,), (2,)], {"needs": ()}, "such as"),
        ("embedding_backward", [(2, 2), index(3)], {"rows": 1}, "shapes such as"),
        ("attention", [HEADS, HEADS, (1, 2, 2, 4), None], {"causal": True}, "shapes such as"),
        ("attention", [HEADS, HEADS, HEADS, (2, 3)], {"causal": True}, "does not broadcast"),
        ("conv2d", [IMAGE, FILTERS, None], {**CONV, "stride": (0, 1)}, "stride must be"),
        ("conv2d", [IMAGE, FILTERS, None], {**CONV, "groups": 2}, "channels"),
        ("conv2d_backward_input", [(1, 3, 3, 3), FILTERS], {**CONV, "shape": IMAGE}, "not fit"),
        ("conv2d_backward_weight", [(1, 4, 2, 2), IMAGE], {**CONV, "shape": FILTERS}, "not fit"),
        ("max_pool2d_backward", [(1, 2, 3, 3), IMAGE], POOL, "does not fit"),
        ("adam_step", [(2,)] * 4 + [(0,), ()], {"decoupled": True}, "shapes such as"),
        ("reshape", [(3,)], {"shape": (2,)}, "cannot reshape"),
        ("reshape", [(2,)], {"shape": (-1,)}, "must be a shape"),
        ("broadcast", [(3,)], {"shape": (2,)}, "cannot broadcast"),
        ("permute", [(2,)], {"axes": (1,)}, "no order"),
        ("diagonal", [(2,)], {}, "no diagonal"),
        ("select", [(2, 2)], {"picks": (2,)}, "outside"),
        ("select", [(2, 2)], {"picks": (-1,)}, "picks must be"),
        ("select", [(2,)], {"picks": (Span(0, 2, 2),)}, "outside"),
        ("select", [(2,)], {"picks": (Span(0, 2, -1),)}, "outside"),
        ("select", [(2,)], {"picks": (Span(0, 2), 0)}, "more axes"),
        ("write", [(2,), ()], {"path": (("select", {"picks": (2,)}),)}, "outside"),
        ("write", [(2,), (2,)], {"path": (("select", {"picks": (1,)}),)}, "cannot write"),
        ("write", [(2,), (2, 2)], {"path": (("broadcast", {"shape": (2, 2)}),)}, "broadcast view"),
        ("write", [(2,), (2,)], {"path": (("exp", {}),)}, "path must be"),
    ],
)
def test_a_node_that_breaks_the_contract_is_refused(op, inputs, attrs, problem):
    node = Node(op, tuple(map(typed, inputs)), (typed((2,)),), attrs=attrs)
    with pytest.raises((tp.ShapeError, tp.DTypeError, OverflowError), match=problem):
        checked(node)
