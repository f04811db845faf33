"""Each case in tenplug and in PyTorch, by the same code wherever the two allow it."""

from __future__ import annotations

import importlib
import itertools
import math
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.cuda.cases import REHEARSAL, Sizes
from benchmarks.workloads import Workload, example_of, initial_weight, inputs, minimising, network

PROMPT = [list(range(1, 9))]
_SAMPLE = 4096  # How much of a large result is compared.
_DRAWN_ROWS = 8192  # Further rows repeat these, since drawing them all would take seconds.


class Library:
    """tenplug or torch. It is imported in the process that uses it."""

    def __init__(self, name: str, rehearsal: bool) -> None:
        self.name, self.ours = name, name == "tenplug"
        self.sizes = REHEARSAL if rehearsal else Sizes()
        self.device = "cpu" if rehearsal and not self.ours else "cuda"

    @property
    def xp(self) -> Any:
        return importlib.import_module(self.name)

    @property
    def hal(self) -> Any:
        return self.xp.hal if self.ours else getattr(self.xp, self.device)

    @property
    def first_result(self) -> str:
        x = f"xp.asarray([1.0, 2.0], device={self.device!r})"
        return f"import {self.name} as xp; x = {x}; print((x + x).sum().item())"

    def load(self, name: str) -> list[Workload]:
        """Set a case up. Its work is done when `run` returns."""
        if self.device == "cuda":
            self.hal.empty_cache()
        if name == "decode":
            work = self._decoder()
        elif name in ("mlp", "resnet", "gpt2"):
            work = self._step(name, compiled=self.ours or name == "gpt2")
        else:
            work = self._op(name)
        if name == "mlp" and not self.ours and self.device == "cuda":
            work = _captured(self.xp, work)
        synchronize = self.hal.synchronize

        def run(count: int) -> Any:
            for _ in itertools.repeat(None, count):
                out = work()
            synchronize()
            return out

        return [Workload(run, lambda out: np.array(out.flatten()[:_SAMPLE].tolist()))]

    def first_call(self) -> float:
        """Return the seconds of the compiled GPT-2 step's first call. Use a new process."""
        with tempfile.TemporaryDirectory() as cache:
            names = "TENPLUG_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"
            os.environ.update(dict.fromkeys(names, cache))
            step, start = self._step("gpt2", compiled=True), time.perf_counter()
            step().item()
            return time.perf_counter() - start

    def peak_memory(self, name: str) -> int:
        """Return the most that three steps allocate, weights and all. Use a new process."""
        step = self._step(name, compiled=self.ours)
        for _ in range(3):
            step().item()
        return int(self.hal.max_memory_allocated()) if self.device == "cuda" else 1

    def _tensor(self, array: Any) -> Any:
        return self.xp.asarray(array, device=self.device)

    def _op(self, name: str) -> Callable[[], Any]:
        shape = {"add-small": (16,), "matmul": (self.sizes.matmul,) * 2}.get(name, self.sizes.rows)
        rng, functional = np.random.default_rng(0), self.xp.nn.functional
        drawn = math.gcd(shape[0], _DRAWN_ROWS)
        # A sum of values round zero would be all rounding error.
        blocks = rng.random((2, drawn, *shape[1:]), np.float32) - (name != "sum") / 2
        a, b = (self.xp.concat([self._tensor(x)] * (shape[0] // drawn)) for x in blocks)
        if name == "matmul":
            a, b = a.bfloat16(), b.bfloat16()
        weight, bias = b[0], b[1]
        return {
            "add-small": lambda: a + b,
            "add": lambda: a + b,
            "sum": a.sum,
            "matmul": lambda: a @ b,
            "softmax": lambda: a.softmax(-1),
            "layer-norm": lambda: functional.layer_norm(a, shape[-1:], weight, bias),
            "transpose": lambda: a.mT.contiguous(),
        }[name]

    def _model(self, name: str) -> Any:
        if name == "mlp":
            model = network(name, self.xp.nn, None)
        else:
            model = (_our_model if self.ours else _their_model)(name, self.sizes)
        with self.xp.no_grad():
            for key, weight in model.named_parameters():
                key, shape = key.removeprefix("transformer."), tuple(weight.shape)
                values = initial_weight(key.replace("ln_", "norm_"), shape)
                weight.copy_(self.xp.asarray(values, device=weight.device))
        return model.to(self.device)

    def _step(self, name: str, compiled: bool) -> Callable[[], Any]:
        xp, model, rng = self.xp, self._model(name), np.random.default_rng(0)
        if name == "mlp":
            x, y = map(self._tensor, inputs(name))
        elif name == "resnet":
            x = self._tensor(rng.standard_normal(self.sizes.images, np.float32))
            y = self._tensor(rng.integers(0, 1000, len(x)))
            if not self.ours:  # tenplug's convolutions choose this layout by themselves.
                model, x = (each.to(memory_format=xp.channels_last) for each in (model, x))
        else:
            x, y = map(self._tensor, rng.integers(0, self.sizes.gpt2[0], (2, *self.sizes.tokens)))
        captured = name == "mlp" and self.device == "cuda"
        options = {} if self.ours else {"fused": True, "capturable": captured}
        optimizer = xp.optim.AdamW(model.parameters(), lr=1e-4, **options)

        def loss_of(x: Any, y: Any) -> Any:
            with xp.autocast(self.device, xp.bfloat16, enabled=name != "mlp"):
                out = model(x)
                logits = getattr(out, "logits", out).flatten(0, -2)
                return xp.nn.functional.cross_entropy(logits, y.flatten())

        # PyTorch does best with the optimizer, which is fused already, outside its graph.
        forward = xp.compile(loss_of) if compiled and not self.ours else loss_of
        step = minimising(forward, optimizer)
        whole = xp.compile(step) if compiled and self.ours else step
        return lambda: whole(x, y)

    def _decoder(self) -> Callable[[], Any]:
        xp, model, count = self.xp, self._model("gpt2").eval(), self.sizes.decoded
        prompt = self._tensor(PROMPT)
        length = prompt.shape[1]
        if not self.ours:
            options = {"max_new_tokens": count, "do_sample": False, "use_cache": True}
            seen = xp.ones_like(prompt)
            return lambda: model.generate(prompt, attention_mask=seen, **options)[:, length:]
        cache = model.new_cache(length + count)

        @xp.compile
        def step(tokens: Any, positions: Any) -> Any:
            return model.step(tokens, positions, cache).argmax(-1, keepdim=True), positions[-1:] + 1

        @xp.no_grad()
        def decode() -> Any:
            tokens, positions, found = prompt, xp.arange(length), []
            for _ in range(count):
                tokens, positions = step(tokens, positions)
                found.append(tokens.item())  # As a program that may stop at any token must.
            return xp.asarray(found)

        return decode


def _captured(torch: Any, step: Callable[[], Any]) -> Callable[[], Any]:
    """Return `step`, which from its fourth call on is a CUDA graph."""
    graph, side, calls, loss = torch.cuda.CUDAGraph(), torch.cuda.Stream(), 0, None

    def call() -> Any:
        nonlocal calls, loss
        calls += 1
        if calls <= 3:  # PyTorch wants some steps on a side stream before it captures one.
            torch.cuda.synchronize()
            with torch.cuda.stream(side):
                return step().detach()
        if calls == 4:
            with torch.cuda.graph(graph):
                loss = step()
        graph.replay()
        return loss

    return call


def _our_model(name: str, sizes: Sizes) -> Any:
    example = example_of(name)
    if name == "resnet":
        return example.ResNet(example.Config(*sizes.resnet))
    return example.GPT2(example.Config(*sizes.gpt2, embd_pdrop=0, attn_pdrop=0, resid_pdrop=0))


def _their_model(name: str, sizes: Sizes) -> Any:
    import transformers as hub

    hub.logging.set_verbosity_error()
    if name == "resnet":
        fields = dict(zip(("embedding_size", "hidden_sizes", "depths"), sizes.resnet, strict=True))
        return hub.ResNetForImageClassification(hub.ResNetConfig(num_labels=1000, **fields))
    names = "vocab_size", "n_positions", "n_embd", "n_layer", "n_head"
    fields = dict(zip(names, sizes.gpt2, strict=True))
    fields |= dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), 0.0)
    return hub.GPT2LMHeadModel(hub.GPT2Config(use_cache=False, eos_token_id=None, **fields))
