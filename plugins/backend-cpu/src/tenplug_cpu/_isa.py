"""Choosing the instruction set that kernels run in."""

from __future__ import annotations

import os
from collections.abc import Collection

from tenplug.plugin import BackendUnavailable

_NEEDS = {
    "avx512": {"avx2", "fma", "avx512f", "avx512bw", "avx512dq", "avx512vl"},
    "avx2": {"avx2", "fma", "f16c"},
    "neon": {"neon"},
    "baseline": set(),
}
"""The processor features that each build uses, from the fastest build to the slowest."""


def usable_isas(built: Collection[str], features: Collection[str]) -> list[str]:
    """Return those of the `built` instruction sets that the processor has, the fastest first."""
    return [isa for isa, needs in _NEEDS.items() if isa in built and needs.issubset(features)]


def choose_isa(built: Collection[str], features: Collection[str]) -> str:
    """Return the instruction set that `TENPLUG_CPU_ISA` names, or else the fastest."""
    usable = usable_isas(built, features)
    if not usable:
        raise BackendUnavailable(
            f"it was built for {', '.join(built)} only, which this processor lacks",
            "Reinstall tenplug-cpu without setting TENPLUG_ISAS.",
            state="broken",
        )
    forced = os.environ.get("TENPLUG_CPU_ISA", "").strip().lower()
    if forced and forced not in usable:
        fault = "this processor lacks" if forced in built else "this build has no kernels for"
        raise BackendUnavailable(
            f"TENPLUG_CPU_ISA is {forced!r}, which {fault}",
            f"Unset it, or choose one of {', '.join(usable)}.",
            state="broken",
        )
    return forced or usable[0]
