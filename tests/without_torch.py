"""With `pytest -p without_torch`, whatever compares with PyTorch is skipped, and says so."""

import sys

import pytest


class Skipper:
    """Skips only where a test asks: libraries that merely try PyTorch get their ImportError."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "torch":
            frame = sys._getframe(1)
            while frame.f_code.co_filename.startswith("<frozen importlib"):
                frame = frame.f_back
            if frame.f_code.co_filename.startswith(__file__.removesuffix("without_torch.py")):
                pytest.skip("It compares with PyTorch.", allow_module_level=True)


sys.meta_path.append(Skipper)
