"""`tenplug demo`: train a small CNN on handwritten digits, save it, load it, and test it."""

from __future__ import annotations

import gzip
import math
import sys
import tempfile
import time
from importlib import resources
from pathlib import Path

import numpy as np
from tqdm import tqdm

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import _graph_mode, data, hal, nn, optim

EPOCHS = 6
HELD_OUT = 360
PEAK_RATE = 0.01
SHOWN = 6
CREDIT = "UCI optical digits, by E. Alpaydin and C. Kaynak, CC BY 4.0"


def digits() -> tuple[tp.Tensor, tp.Tensor]:
    """Return the 8x8 images, scaled to [0, 1], and their labels."""
    packed = resources.files(__package__).joinpath("digits.csv.gz").read_bytes()
    rows = np.loadtxt(gzip.decompress(packed).splitlines(), delimiter=",", dtype=np.int64)
    return tp.asarray(rows[:, :-1]).reshape(-1, 1, 8, 8) / 16, tp.asarray(rows[:, -1])


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(32 * 4 * 4, 10),
    )


def train(model: nn.Module, images: tp.Tensor, labels: tp.Tensor, epochs: int) -> None:
    batches = data.DataLoader(data.TensorDataset(images, labels), batch_size=32, shuffle=True)
    optimizer = optim.AdamW(model.parameters())

    def learn(x: tp.Tensor, y: tp.Tensor) -> tp.Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    mode, reason = _graph_mode.mode()
    if mode == "full":
        learn = tp.compile(learn)
        print("step:     forward, backward and update as one graph, by tp.compile")
    else:
        cause = "tenplug is in runtime-only mode" if mode != "broken" else "the compiler is broken"
        print(f"step:     eager, since {cause} ({reason})")

    steps = epochs * len(batches)
    redraw = 0.1 if sys.stdout.isatty() else 5  # A log keeps every frame.
    with tqdm(
        total=steps, desc="training", unit="step", file=sys.stdout, ncols=88, mininterval=redraw
    ) as progress:
        for step, (x, y) in enumerate(batch for _ in range(epochs) for batch in batches):
            optimizer.param_groups[0]["lr"] = PEAK_RATE * (1 + math.cos(math.pi * step / steps)) / 2
            loss = learn(x, y)
            progress.set_postfix_str(f"loss {loss.item():.3f}", refresh=False)
            progress.update()


def pictures(images: tp.Tensor, guesses: tp.Tensor, labels: tp.Tensor) -> str:
    """Return the images side by side as text, each over what the network made of it."""
    shades = " .:+#"
    rows = (images[:, 0] * (len(shades) - 1)).round().long().transpose(0, 1).tolist()
    lines = ["".join("".join(shades[p] for p in row).center(14) for row in line) for line in rows]
    verdicts = (
        f"predicted {guess}" if guess == label else f"{guess}, but is {label}"
        for guess, label in zip(guesses.tolist(), labels.tolist(), strict=True)
    )
    lines.append("".join(verdict.center(14) for verdict in verdicts))
    return "\n".join(line.rstrip() for line in lines)


def run(epochs: int | None = None) -> int:
    started = time.perf_counter()
    device = hal.get_device_properties()
    instructions = f", instruction set {device.architecture}" if device.architecture else ""
    print(f"backend:  {tp.backend().name} ({device.name}{instructions})")

    tp.random.seed(0)
    images, labels = digits()
    held_out, used = tp.random.permutation(len(images)).split([HELD_OUT, len(images) - HELD_OUT])
    print(f"data:     {len(used):,} digits to learn from, {HELD_OUT} held out ({CREDIT})")

    model = network()
    train(model, images[used], labels[used], EPOCHS if epochs is None else epochs)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "digits.safetensors")
        tp.save(model.state_dict(), path)
        loaded = network().eval()
        loaded.load_state_dict(tp.load(path))
        print(f"saved:    {path.name} ({path.stat().st_size / 1000:.0f} kB), and loaded it again")

    images, labels = images[held_out], labels[held_out]
    with tp.no_grad():
        guesses = loaded(images).argmax(1)
    right = (guesses == labels).sum().item()
    print(f"\n{pictures(images[:SHOWN], guesses[:SHOWN], labels[:SHOWN])}\n")
    print(f"accuracy: {right / HELD_OUT:.1%} ({right} of {HELD_OUT} held-out digits)")
    print(f"time:     {time.perf_counter() - started:.1f} s")
    return 0
