"""Print the float32 coefficients in csrc/simd/elementary.h, lowest power first."""

import math
from collections.abc import Callable

import numpy as np

Function = Callable[[float], float]

TAIL_SHIFT = 3.25
"""The normal tail is fitted in t = 1 / (x + TAIL_SHIFT)."""


def fit(name: str, target: Function, weight: Function, low: float, high: float, terms: int) -> None:
    """Minimise the largest weighted error, by least squares with Lawson's reweighting."""
    nodes = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(400) + 0.5) / 400)
    weights = np.array([weight(x) for x in nodes])
    values = np.array([target(x) for x in nodes]) * weights
    powers = np.vander(nodes, terms, increasing=True) * weights[:, None]
    coefficients: list[np.float32] = []
    # Each coefficient is rounded before the later ones are fitted, so they make up for it.
    for term in range(terms):
        rest, emphasis = powers[:, term:], np.ones_like(nodes)
        for _ in range(100):
            solution = np.linalg.lstsq(rest * emphasis[:, None], values * emphasis)[0]
            emphasis *= np.sqrt(abs(rest @ solution - values))
            emphasis /= emphasis.max()
        coefficients.append(np.float32(solution[0]))
        values = values - powers[:, term] * coefficients[-1]
    print(f"{name} (error {abs(values).max():.1e}):", ", ".join(f"{c!s}f" for c in coefficients))


def scaled_tail(t: float) -> float:
    x = 1 / t - TAIL_SHIFT
    return math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2) / t


def tail_weight(t: float) -> float:
    """Allow more error far out, where the rounding of x * x costs more still."""
    return 1 / scaled_tail(t) / (1 + (1 / t - TAIL_SHIFT) ** 2 / 32)


def main() -> None:
    half_log2, quarter_turn = math.log(2) / 2, (math.pi / 4) ** 2
    fit("expm1", lambda r: (math.expm1(r) - r) / r**2, abs, -half_log2, half_log2, 5)
    fit(
        "exp", lambda r: math.expm1(r) / r, lambda r: abs(r) / math.exp(r), -half_log2, half_log2, 5
    )
    fit("log1p", lambda f: (math.log1p(f) - f) / f**2, abs, 0.5**0.5 - 1, 2**0.5 - 1, 9)
    fit("sin", lambda s: (math.sin(s**0.5) / s**0.5 - 1) / s, abs, 0, quarter_turn, 3)
    fit("cos", lambda s: (math.cos(s**0.5) - 1) / s, abs, 0, quarter_turn, 4)
    fit("erf", lambda s: math.erf(s**0.5) / s**0.5 - 1, lambda s: 1, 0, 1, 7)
    fit("tail", scaled_tail, tail_weight, 1 / (TAIL_SHIFT + 13.3), 1 / TAIL_SHIFT, 8)


if __name__ == "__main__":
    main()
