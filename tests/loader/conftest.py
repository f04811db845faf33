import pytest
from loader.sandbox import Sandbox


@pytest.fixture
def box(tmp_path):
    return Sandbox(tmp_path)
