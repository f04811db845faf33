"""The cases, and their sizes."""

from __future__ import annotations

from typing import NamedTuple


class Case(NamedTuple):
    title: str
    target: float  # Our figure over the peer's, at most.
    peer: str = "PyTorch"
    tolerance: float = 1e-4  # Of the results, as a share of the largest.


_HALF = 2e-2

CASES = {
    "start": Case("start to first result, kernel cache warm", 0.25),
    "add-small": Case("add of 16 elements", 0.7),
    "add": Case("add of 1 GiB", 1.03),
    "sum": Case("sum of 1 GiB", 1.03),
    "matmul": Case("bfloat16 matmul 8192x8192x8192", 1.03, tolerance=_HALF),
    "softmax": Case("softmax of 1 GiB", 0.9),
    "layer-norm": Case("layer norm of 1 GiB", 0.8),
    "transpose": Case("transposed copy of 1 GiB", 0.45),
    "mlp": Case("compiled MLP step", 0.9, "PyTorch, as a CUDA graph"),
    "resnet": Case("compiled ResNet-50 step, batch 128, bfloat16", 0.9, "PyTorch eager", _HALF),
    "gpt2": Case("compiled GPT-2 step, 8x1,024, bfloat16", 1.0, "torch.compile", _HALF),
    "first-call": Case("that step's first call, caches cold", 0.25, "torch.compile"),
    "decode": Case("compiled GPT-2 greedy decode, per token", 0.12, "transformers", 0),
    "resnet-memory": Case("peak memory of the ResNet-50 step", 1.0, "PyTorch eager"),
    "gpt2-memory": Case("peak memory of the GPT-2 step", 1.0, "PyTorch eager"),
}


class Sizes(NamedTuple):
    rows: tuple[int, int] = (65536, 4096)
    matmul: int = 8192
    images: tuple[int, ...] = (128, 3, 224, 224)
    resnet: tuple[int, tuple[int, ...], tuple[int, ...]] = (
        64,
        (256, 512, 1024, 2048),
        (3, 4, 6, 3),
    )
    tokens: tuple[int, int] = (8, 1024)
    gpt2: tuple[int, ...] = (50257, 1024, 768, 12, 12)  # Vocabulary, length, width, layers, heads.
    decoded: int = 128


REHEARSAL = Sizes(
    (32, 64), 32, (4, 3, 32, 32), (8, (16, 32), (1, 1)), (2, 16), (99, 32, 32, 1, 2), 4
)
"""For trying the benchmark itself, on the stand-in for a GPU and with PyTorch on the CPU."""
