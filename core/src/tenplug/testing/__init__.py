"""The conformance kit: cases that hold any backend to the contract.

`tenplug check NAME` runs them all, in processes that may crash. The same with pytest:

    @pytest.mark.parametrize("case", tenplug.testing.CASES, ids=str)
    def test_conformance(case):
        tenplug.testing.check(case, "my-backend")
"""

from tenplug.testing._case import Case
from tenplug.testing._catalogue import CASES
from tenplug.testing._check import check

__all__ = ["CASES", "Case", "check"]
