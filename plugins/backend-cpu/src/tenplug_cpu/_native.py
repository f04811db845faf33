"""The extension module of the chosen instruction set, under one name. `_native.pyi` lists it."""

from tenplug.plugin import load_extension
from tenplug_cpu._isa import choose_isa

_processor = load_extension("tenplug_cpu._processor")

BRAND = _processor.brand().strip()
FEATURES = _processor.features().split()
BUILDS = _processor.builds().split()
ISA = choose_isa(BUILDS, FEATURES)

_module = load_extension(f"tenplug_cpu._native_{ISA}")
globals().update((name, value) for name, value in vars(_module).items() if name[0] != "_")
