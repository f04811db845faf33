import re

import tenplug as tp


def test_the_demo_learns_the_digits(program):
    backend = tp.device("cpu").type if tp.backend().name != "reference" else "reference"
    output = program(
        "from tenplug.cli import main; main(['demo'])",
        TENPLUG_BACKEND=backend,
        TENPLUG_FALLBACK="error",
    )
    assert output.startswith(f"backend:  {backend} (")
    assert tp.hal.get_device_properties(0, backend).architecture in output.splitlines()[0]
    assert "as one graph, by tp.compile" in output
    assert "100%" in output
    assert output.count("predicted") + output.count("but is") == 6
    assert float(re.search(r"accuracy: ([\d.]+)%", output)[1]) >= 97
