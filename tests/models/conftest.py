"""The programs in examples/, on their published weights, against PyTorch with transformers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tenplug as tp

TESTS = Path(__file__).parents[1]
EXAMPLES = TESTS.parent / "examples"
NATIVE = "cpu", "cuda"


@pytest.fixture(autouse=True)
def _no_host_fallback():
    before = dict(tp.fallbacks())
    yield
    if tp.backend().name in NATIVE:
        assert dict(tp.fallbacks()) == before


@pytest.fixture
def run():
    """Run an example where torch and transformers cannot be imported, and return its output."""
    source = """if True:
        import runpy, sys
        sys.modules.update(torch=None, transformers=None)
        del sys.argv[0]
        runpy.run_path(sys.argv[0], run_name="__main__")
    """

    def run(script, *args, typed=""):
        name = tp.backend().name
        done = subprocess.run(
            [sys.executable, "-c", source, EXAMPLES / script, *map(str, args)],
            env={
                **os.environ,
                "PYTHONPATH": str(EXAMPLES),
                "TENPLUG_BACKEND": name,
                "TENPLUG_FALLBACK": "error" if name in NATIVE else "allow",
            },
            input=typed,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def check_loading(program, record_property):
    """Check that an example's `load` draws nothing, and peaks at 1.3 times its weights at most."""
    if sys.platform != "linux":
        pytest.skip("The peak is read from /proc.")

    def check(example, model, *args):
        source = f"""
            import resident, {example}

            before = tp.random.get_state().tolist()
            idle = resident.now()
            model = {example}.load({str(model)!r}, *{args!r})
            peak = resident.peak()
            assert tp.random.get_state().tolist() == before
            print((peak - idle) / tp.nn.summary(model).nbytes)
        """
        quiet = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_VERBOSITY": "error"}
        ratio = float(program(source, PYTHONPATH=f"{EXAMPLES}:{TESTS}", **quiet))
        record_property("peak over weights", ratio)
        assert 0.9 < ratio <= 1.3

    return check


@pytest.fixture
def in_shards(tmp_path):
    """Have transformers write a model to a folder in shards, and return that."""

    def write(model):
        size = sum(x.nbytes for x in model.parameters())
        model.save_pretrained(tmp_path / "sharded", max_shard_size=size // 2)
        assert len(list(tmp_path.glob("sharded/*.safetensors"))) > 1
        return tmp_path / "sharded"

    yield write
    shutil.rmtree(tmp_path)  # pytest would keep hundreds of megabytes for each run.
