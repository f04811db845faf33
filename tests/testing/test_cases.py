"""The table of cases, and `check`."""

import collections
import os
import unittest

import numpy as np
import pytest

import tenplug as tp
from tenplug.plugin import ARRAY_OPS, NN_OPS
from tenplug.tensor.op import ALL_OPS
from tenplug.testing import CASES, check
from tenplug.testing._case import OpCase, ops_of
from tenplug.testing._catalogue import OP_CASES
from tenplug.testing._inputs import LAYOUTS, laid_out
from tenplug.testing._runner import Progress, run
from tenplug.testing._trials import DEPTHS, trials


def test_every_op_has_a_case_that_reaches_it_even_at_quick_depth():
    reached = set()
    for case in OP_CASES:
        if wanted := set(ops_of(case)) - reached:
            outcome, _ = run(case, tp.device("reference"), "quick", Progress())
            reached |= wanted & {op for op, _, _ in outcome.tally.routes}
    assert reached == {op.name for op in ALL_OPS} == {*ARRAY_OPS, *NN_OPS}


def test_names_are_unique():
    counts = collections.Counter(map(str, CASES))
    assert [name for name, count in counts.items() if count > 1] == []


def test_each_depth_tries_something_and_is_part_of_the_next():
    for case in OP_CASES:
        quick, standard, full = ({*map(str, trials(case, depth))} for depth in DEPTHS)
        assert set() < quick <= standard <= full, case
        assert {trial.dtype for trial in trials(case, "standard")} == set(case.dtypes), case


def test_the_layouts_differ_and_keep_the_values():
    values = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
    specs = set()
    for layout in LAYOUTS:
        x, held = laid_out(values, layout, tp.device())
        np.testing.assert_array_equal(x.numpy(), held)
        np.testing.assert_array_equal(held[0], values[0])
        specs.add(x._spec)
    assert len(specs) == len(LAYOUTS)


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda x: x * 2.0001, "The result is wrong"),
        (lambda x: (x * 2)[None], "has shape"),
        (lambda x: (x * 2).double(), "is float64, not float32"),
        (lambda x: (x.float() * 2).to(x.dtype), "float64 .* contiguous"),
        (lambda x: x + x.detach(), "finite differences"),
    ],
    ids=["inexact", "shape", "dtype", "float64 in float32", "gradient"],
)
def test_a_fault_above_the_kernels_is_caught_too(function, complaint):
    inputs, dtypes = [[(9, 9)]], [tp.float32, tp.float64]
    with pytest.raises(AssertionError, match=complaint):
        check(OpCase("double", function, lambda x: x + x, inputs, dtypes))
    check(OpCase("double", lambda x: x * 2, lambda x: x + x, inputs, dtypes))


def test_check_leaves_the_backend_as_it_was_also_after_a_failure(monkeypatch):
    monkeypatch.setenv("TENPLUG_FALLBACK", "warn")
    hal = tp.device()._hal
    attributes = dict(vars(hal))
    with pytest.raises(AssertionError):
        check(OpCase("negative", lambda x: -x, np.abs, [[(9,)]]))
    assert tp.device()._hal is hal
    assert vars(hal) == attributes
    assert os.environ["TENPLUG_FALLBACK"] == "warn"
    assert (tp.ones(9) + tp.ones(9))[3:].tolist() == [2] * 6


def test_the_callers_autocast_does_not_reach_the_cases():
    with tp.autocast("cpu"):
        check("matmul", depth="quick")


def test_a_depth_that_is_no_string_is_named():
    with pytest.raises(TypeError, match="one of quick, standard, full, not None"):
        check("exp", depth=None)


def test_what_does_not_apply_is_skipped_with_the_reason():
    with pytest.raises(unittest.SkipTest, match="it has no Streams"):
        check("streams: wait event holds later work", "reference")


@pytest.mark.parametrize(
    ("case", "options", "error", "complaint"),
    [
        ("sofmax", {}, ValueError, "there is no case 'sofmax'. Did you mean 'softmax'?"),
        ("exp", {"depth": "deep"}, ValueError, "There are quick, standard, full"),
        ("exp", {"only": "float8"}, ValueError, "the case 'exp' has no trial 'float8'"),
        ("hal: devices are described", {"only": "x"}, ValueError, "has no trial 'x'"),
        (3, {}, TypeError, "expected one of CASES or its name, not 3"),
    ],
)
def test_check_refuses_what_it_does_not_know(case, options, error, complaint):
    with pytest.raises(error, match=complaint):
        check(case, **options)
