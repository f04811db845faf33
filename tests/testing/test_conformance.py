"""The kit on the backend that TENPLUG_BACKEND names."""

import pytest

import tenplug as tp
from tenplug.testing import CASES, check


@pytest.mark.parametrize("case", CASES, ids=str)
def test_case_holds(case):
    check(case, depth="full" if tp.backend().name == "cpu" else "standard")
