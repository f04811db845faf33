"""Train a classifier in several processes: `mpiexec -n 2 python examples/data_parallel.py`.

It also runs without the launcher. The data are made up: noisy pictures of bars at four angles.
"""

from __future__ import annotations

import argparse

import numpy as np

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import distributed as dist
from tenplug import nn, optim
from tenplug.data import DataLoader, TensorDataset

SIDE, CLASSES = 12, 4


def bars(count: int, seed: int) -> TensorDataset:
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, CLASSES, count)
    angles, shifts = (
        labels.reshape(-1, 1, 1, 1) * np.pi / CLASSES,
        rng.normal(0, 2, (count, 1, 1, 1)),
    )
    rows, columns = np.indices((SIDE, SIDE)) - (SIDE - 1) / 2
    distances = rows * np.cos(angles) + columns * np.sin(angles) - shifts
    images = np.exp(-(distances**2)) + rng.normal(0, 0.4, distances.shape)
    return TensorDataset(tp.asarray(images, dtype=tp.float32), tp.asarray(labels))


@tp.no_grad()
def accuracy(model: nn.Module, dataset: TensorDataset) -> float:
    """Each rank scores its own share. Without padding, no sample counts twice."""
    share = dist.DistributedSampler(dataset, shuffle=False, pad=False)
    correct = tp.asarray(0)
    for images, labels in DataLoader(dataset, 256, sampler=share):
        correct += (model(images).argmax(1) == labels).sum()
    return dist.all_reduce(correct).item() / len(dataset)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=48, help="of all ranks together")
    parser.add_argument("--output", help="where to save the weights")
    options = parser.parse_args()

    device = dist.init()
    first, ranks = dist.get_rank() == 0, dist.get_world_size()
    if first:
        print(f"world size {ranks}, rank 0 on {device}")
    tp.random.seed(dist.get_rank())  # The weights will be rank 0's, but dropout should differ.

    training, test = bars(2400, seed=0), bars(500, seed=1)
    sampler = dist.DistributedSampler(training)
    loader = DataLoader(training, max(options.batch_size // ranks, 1), sampler=sampler)
    network = nn.Sequential(
        *(nn.Conv2d(1, 16, 5, padding=2), nn.ReLU(), nn.MaxPool2d(4)),
        *(nn.Flatten(), nn.Dropout(0.1), nn.Linear(16 * 3 * 3, CLASSES)),
    )
    model = dist.DistributedDataParallel(network)
    optimizer = optim.AdamW(model.parameters(), lr=0.01)

    @tp.compile
    def step(images: tp.Tensor, labels: tp.Tensor) -> tp.Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()  # This averages the gradients.
        optimizer.step()
        return loss.detach()

    for epoch in range(options.epochs):
        sampler.set_epoch(epoch)
        model.train()
        loss = dist.all_reduce(tp.stack([step(*batch) for batch in loader]).mean(), "mean")
        score = accuracy(model.eval(), test)
        if first:
            print(f"epoch {epoch + 1}: loss {loss:.3f}, accuracy {score:.1%}")
    if first and options.output:
        tp.save(model.module.state_dict(), options.output)


if __name__ == "__main__":
    main()
