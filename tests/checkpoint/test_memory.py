import sys
from pathlib import Path

import pytest

import tenplug as tp

TESTS = str(Path(__file__).parents[1])


@pytest.mark.skipif(sys.platform != "linux", reason="The peak is read from /proc.")
@pytest.mark.parametrize("stored", [tp.float32, tp.bfloat16])
def test_a_model_that_is_one_large_table_loads_without_a_second_copy(program, tmp_path, stored):
    rows, columns = 2**14, 2**10
    table = tp.ones((rows, columns), dtype=stored, device="reference")
    tp.save({"weight": table}, path := tmp_path / "model.safetensors")
    source = f"""
        import resident

        tp.nn, tp.load, tp.ones(1, dtype=tp.{stored}).float()
        idle = resident.now()
        with tp.nn.init.skip_init():
            model = tp.nn.Embedding({rows}, {columns})
        model.load_state_dict(tp.load({str(tmp_path)!r}, dtype=tp.float32), assign=True)
        print(resident.peak() - idle, model.weight.min().item())
    """
    # The backends that imitate accelerators keep further copies on the host.
    backend = "cpu" if tp.backend().name == "cpu" else "reference"
    peak, least = program(source, TENPLUG_BACKEND=backend, PYTHONPATH=TESTS).split()
    path.unlink()
    assert float(least) == 1
    assert int(peak) <= 1.3 * rows * columns * 4
