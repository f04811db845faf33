import itertools

import array_api_strict as strict
import ml_dtypes
import numpy as np
import pytest

import tenplug as tp
from tenplug.plugin import DTYPES

STANDARD = strict.__array_namespace_info__().dtypes()
KINDS = [
    *("bool", "signed integer", "unsigned integer", "integral"),
    *("real floating", "complex floating", "numeric", ("bool", "complex floating")),
]


@pytest.mark.parametrize("dtype", [d for d in DTYPES.values() if d.floating or d.complex])
def test_finfo_is_numpys(dtype):
    ours, theirs = tp.finfo(dtype), ml_dtypes.finfo(dtype.numpy)
    for field in ("bits", "eps", "max", "min", "smallest_normal", "smallest_subnormal", "tiny"):
        assert getattr(ours, field) == float(getattr(theirs, field))
    assert ours.dtype.numpy == theirs.dtype
    assert tp.finfo(tp.zeros(1, dtype=dtype)) == ours


@pytest.mark.parametrize("dtype", [d for d in DTYPES.values() if d.integral])
def test_iinfo_is_numpys(dtype):
    limits = np.iinfo(dtype.numpy)
    assert tp.iinfo(dtype) == (limits.bits, limits.max, limits.min, dtype)


def test_promotion_is_the_standards_wherever_that_is_defined():
    for a, b in itertools.product(STANDARD, repeat=2):
        try:
            expected = strict.result_type(STANDARD[a], STANDARD[b])
        except TypeError:
            continue
        assert STANDARD[tp.result_type(DTYPES[a], DTYPES[b]).name] == expected
        assert tp.can_cast(DTYPES[a], DTYPES[b]) == strict.can_cast(STANDARD[a], STANDARD[b])


@pytest.mark.parametrize(
    ("dtype", "other", "expected"),
    [
        (tp.float16, tp.bfloat16, tp.float32),
        (tp.int64, tp.float16, tp.float16),
        (tp.bfloat16, tp.complex64, tp.complex64),
        (tp.bool, tp.uint8, tp.uint8),
        (tp.bool, 1, tp.int64),
        (tp.uint8, 1, tp.uint8),
        (tp.int64, 1.0, tp.float32),
        (tp.float16, 1.0, tp.float16),
        (tp.float32, 1j, tp.complex64),
        (tp.float64, 1j, tp.complex128),
    ],
)
def test_result_type_foretells_an_op(dtype, other, expected):
    x = tp.ones(1, dtype=dtype)
    y = tp.ones(1, dtype=other) if isinstance(other, tp.DType) else other
    assert tp.result_type(dtype, other) is tp.result_type(y, x) is (x + y).dtype is expected


@pytest.mark.parametrize("kind", KINDS)
def test_kinds_are_the_standards(kind):
    expected = {name for name, dtype in STANDARD.items() if strict.isdtype(dtype, kind)}
    assert {name for name in STANDARD if tp.isdtype(DTYPES[name], kind)} == expected
    assert set(tp.__array_namespace_info__().dtypes(kind=kind)) == expected
    assert tp.isdtype(tp.bfloat16, kind) == tp.isdtype(tp.float32, kind)


def test_the_inspection_api_describes_what_happens():
    info = tp.__array_namespace_info__()
    defaults = info.default_dtypes()
    for kind, value in (("real floating", 1.0), ("complex floating", 1j), ("integral", 1)):
        assert tp.asarray(value).dtype is defaults[kind]
    assert tp.ones(2).argmax().dtype is defaults["indexing"]
    rank = info.capabilities()["max dimensions"]
    assert tp.ones((1,) * rank).device is info.default_device() is info.devices()[0]
    with pytest.raises(tp.ShapeError):
        tp.ones((1,) * (rank + 1))
    with tp.device("reference") as reference:
        assert info.default_device() is reference
    assert info.devices().count(reference) == 1


@pytest.mark.parametrize(
    ("function", "args", "complaint"),
    [
        (tp.finfo, [tp.int32], "int32 is not floating point"),
        (tp.iinfo, [tp.bool], "bool is not an integer dtype"),
        (tp.isdtype, [tp.int8, ("integral", "float")], "'float' is neither a dtype nor one of"),
        (tp.can_cast, [None, tp.int8], "expected a dtype"),
        (tp.result_type, [1, 2.0], "at least one argument must be a Tensor or a dtype"),
        (tp.result_type, [tp.uint64, tp.int8], "no dtype holds both"),
    ],
)
def test_a_bad_question_is_refused(function, args, complaint):
    with pytest.raises(tp.DTypeError, match=f"^{function.__name__}: {complaint}"):
        function(*args)
