"""Scenarios for `Modes`. The cases of the ops show that nothing uses TF32 unasked."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial

import numpy as np

import tenplug as tp
import tenplug.nn.functional as F
from tenplug.tensor.modes import Precision
from tenplug.testing._case import Section
from tenplug.testing._expect import expect, expect_equal
from tenplug.testing._programs import Source, exact_results, hold
from tenplug.testing._tolerance import ROUNDING

CASES = scenario = Section("modes")

_TF32_ERROR = 4 * ROUNDING[tp.float16]
"""Of the largest result: TF32 has the bits of float16, and attention has two products of two."""


@contextlib.contextmanager
def matmul_precision(precision: Precision) -> Iterator[None]:
    before = tp.get_float32_matmul_precision()
    tp.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        tp.set_float32_matmul_precision(before)


def _products(rows: int, draw: Source) -> list[tp.Tensor]:
    query, key, value = (draw(1, 2, rows, 32) * 2 for _ in range(3))
    return [
        draw(rows, 128) @ draw(128, 32),
        F.linear(draw(rows, 128), draw(32, 128), draw(32)),
        F.conv2d(draw(2, 32, rows // 8, 6), draw(16, 32, 2, 2)),
        F.scaled_dot_product_attention(query, key, value),
    ]


@scenario
def tf32_holds_only_while_it_is_asked_for(device: tp.Device) -> None:
    # A backend must not remember a mode, whether it meets a shape first with TF32 or without.
    turns: dict[int, list[Precision]] = {
        40: ["high", "highest"],
        56: ["highest", "high", "highest"],
    }
    for rows, precisions in turns.items():
        expected = exact_results(program := partial(_products, rows))
        for precision in precisions:
            with matmul_precision(precision):
                results = program(Source(tp.float32))
            if precision == "highest":
                hold("products with TF32 switched off", results, expected)
            for result, exact in zip(results, expected, strict=True):
                error = abs(result.numpy() - exact).max() / abs(exact).max()
                expect(error <= _TF32_ERROR, f"With TF32, a product is off by {error:.2g}.")


@scenario
def tf32_is_only_for_products_of_float32(device: tp.Device) -> None:
    def others(draw: Source) -> list[tp.Tensor]:
        x = draw(64, 128)
        return [x.sum(0), x * x, F.softmax(x * 9), F.layer_norm(x, 128)]

    for program, dtype in ((others, tp.float32), (partial(_products, 16), tp.float64)):
        expected = exact_results(program, dtype)
        with matmul_precision("high"):
            hold(f"{dtype} ops that TF32 is not for", program(Source(dtype)), expected)


def _contended(draw: Source) -> list[tp.Tensor]:
    """Return sums that are quickest to make with atomic additions, in whatever order."""
    table, image, filters = draw(7, 33), draw(4, 8, 12, 12), draw(8, 8, 3, 3)
    query, key, value = (draw(1, 2, 72, 16) for _ in range(3))
    leaves = [x.requires_grad_() for x in (table, image, filters, query, key, value)]
    for out in (
        F.embedding(draw.indices((500,), 7), table),
        F.avg_pool2d(F.conv2d(image, filters), 3, 1),
        F.max_pool2d(image, 3, 1),
        F.scaled_dot_product_attention(query, key, value),
    ):
        out.backward(draw(*out.shape))
    terms = draw(20_011)
    scattered = tp.scatter_add(draw(13), 0, draw.indices(terms.shape, 13), terms)
    gradients = [x.grad for x in leaves if x.grad is not None]
    return [
        *gradients,
        scattered,
        terms.cumsum(0),
        (terms + 1).sum(),
        draw(8, 4096) @ draw(4096, 8),
    ]


@scenario
def deterministic_results_have_the_same_bits(device: tp.Device) -> None:
    expected, before = exact_results(_contended), tp.are_deterministic_algorithms_enabled()
    tp.use_deterministic_algorithms(True)
    try:
        first, *repeats = (_contended(Source(tp.float32)) for _ in range(3))
    finally:
        tp.use_deterministic_algorithms(before)
    hold("a deterministic program", first, expected)
    for repeat in repeats:
        for position, pair in enumerate(zip(repeat, first, strict=True)):
            bits = [x.numpy().view(np.uint32) for x in pair]
            expect_equal(f"Run again, the bit pattern of result {position}", *bits)
