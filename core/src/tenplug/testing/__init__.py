"""The conformance kit: one table of op cases that runs on any backend.

With pytest:

    @pytest.mark.parametrize("case", tenplug.testing.CASES, ids=str)
    def test_conformance(case):
        tenplug.testing.check(case, "my-backend")
"""

from tenplug.testing import _array_cases, _host_cases, _maths_cases, _nn_cases
from tenplug.testing._case import Case
from tenplug.testing._check import check

CASES: tuple[Case, ...] = (
    *_array_cases.CASES,
    *_maths_cases.CASES,
    *_host_cases.CASES,
    *_nn_cases.CASES,
)
"""Every case, for array ops and for layers."""

__all__ = ["CASES", "Case", "check"]
