"""Reading what a compiled function runs."""

import itertools


def kernels(compiled):
    """Return the names of the kernels of the latest call. A fused one joins its ops with `+`."""
    heading, *lines = compiled.explain().split("Kernels on ")[1].splitlines()
    assert heading.endswith("replayed by the backend")
    return [line.strip() for line in itertools.takewhile(lambda line: line[0] == " ", lines)]


def packs(compiled):
    """Return whether it keeps a packed copy of a weight."""
    return "pack" in compiled.explain().split("Run once")[1].splitlines()[0]
