import numpy as np
import pytest

import tenplug as tp
from tenplug.plugin import ARRAY_OPS, NN_OPS
from tenplug.tensor.op import ALL_OPS
from tenplug.testing import CASES, Case, check


@pytest.mark.parametrize("case", CASES, ids=str)
def test_case_holds(case):
    check(case, tp.device())


def test_every_op_has_a_schema_and_a_case():
    with tp.profile() as profile:
        for case in CASES:
            check(case._replace(inputs=case.inputs[:1], dtypes=case.dtypes[-1:]))
    assert {op.name for op in ALL_OPS} == {*ARRAY_OPS, *NN_OPS}
    assert {event.name for event in profile.events} == {*ARRAY_OPS, *NN_OPS}


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda x: x * 2.0001, "The result is wrong"),
        (lambda x: tp.where(x != x, 0, x * 2), "The result is wrong"),
        (lambda x: x * 2 if x.is_contiguous() else x, "The result is wrong"),
        (lambda x: (x * 2)[None], "has shape"),
        (lambda x: (x * 2).double(), "is float64, not float32"),
        (lambda x: x + x.detach(), "finite differences"),
    ],
    ids=["inexact", "lost NaN", "ignored strides", "shape", "dtype", "gradient"],
)
def test_a_planted_fault_is_caught(function, complaint):
    dtypes = [tp.float32, tp.float64]
    case = Case("double", function, lambda x: x * 2, [[(9, 9)]], dtypes, special=True)
    with pytest.raises(AssertionError, match=complaint):
        check(case)
    check(case._replace(function=lambda x: x * 2, expected=lambda x: np.add(x, x)))
