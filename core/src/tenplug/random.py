"""Random numbers. One seed gives the same integers and uniform values on every backend."""

from tenplug.ops.random import (
    Generator,
    default_generator,
    get_state,
    normal,
    permutation,
    randint,
    seed,
    set_state,
    uniform,
)

__all__ = [
    "Generator",
    "default_generator",
    "get_state",
    "normal",
    "permutation",
    "randint",
    "seed",
    "set_state",
    "uniform",
]
