import pytest

import tenplug as tp
from tenplug.testing import CASES, check


@pytest.mark.parametrize("case", CASES, ids=str)
def test_case_holds(case):
    check(case, tp.device())
