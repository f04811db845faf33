"""What a device that runs work later needs of the core: few waits, and order where it matters."""

import contextlib

import numpy as np
import pytest

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import hal, nn, optim


@pytest.fixture
def device():
    """A device that is not the current one, so that nothing may be made on that by mistake."""
    return tp.device("deferred:1")


@pytest.fixture
def never_waiting(monkeypatch, device):
    def refuse(*arguments):
        raise AssertionError("the host waited for the device")

    @contextlib.contextmanager
    def scope():
        with monkeypatch.context() as patch:
            for name in ("download", "synchronize", "synchronize_event"):
                patch.setattr(device._hal, name, refuse)
            yield

    return scope


def convolutional():
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout()
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2, 3)
    return nn.Sequential(*layers, *head), tp.ones((2, 1, 6, 6))


def transformer():
    layers = nn.Embedding(5, 4, padding_idx=0), nn.TransformerEncoderLayer(4, 2, 4)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 3)), tp.asarray([[1, 0], [2, 4]])


@pytest.mark.parametrize("wrap", [lambda step: step, tp.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("build", [convolutional, transformer])
def test_a_training_step_never_waits(device, never_waiting, build, wrap):
    model, x = build()
    model, x, before = model.to(device), x.to(device), model[-1].bias.tolist()
    optimizer, scaler = optim.AdamW(model.parameters()), tp.amp.GradScaler(device, 2.0)
    schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    @wrap
    def step(x, y):
        optimizer.zero_grad()
        with tp.autocast():
            loss = F.cross_entropy(model(x), y, label_smoothing=0.1)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()

    with never_waiting():
        for _ in range(2):
            step(x, tp.asarray([0, 2], device=device))
            schedule.step()
    assert model[-1].bias.tolist() != before


def test_work_on_constants_is_ordered_before_each_stream_without_a_wait(device, never_waiting):
    weight, x = tp.ones(3, device=device), tp.ones(1, device=device)
    function, other = tp.compile(lambda x: x * weight.sum()), hal.Stream(device_target=device)
    hal.synchronize(device)
    for expected in (3, 6):
        with never_waiting():
            first = function(x)
        with other:
            assert function(x).item() == expected
        assert first.item() == expected
        weight += 1


def test_a_transfer_follows_the_current_stream_of_each_device(device):
    source, target = hal.Stream(device_target=device), hal.Stream(device_target="deferred:0")
    with source, target:
        x = tp.arange(3.0, device=device).requires_grad_()
        y = (x * 2).to("deferred:0")
        (y * y).sum().backward()
        assert (y.tolist(), x.grad.tolist()) == ([0, 2, 4], [0, 8, 16])


def test_reading_a_column_does_not_download_the_matrix(device, monkeypatch):
    values = np.arange(2**16, dtype=np.float32).reshape(16, -1)
    x, sizes, download = tp.asarray(values, device=device), [], device._hal.download
    monkeypatch.setattr(
        device._hal, "download", lambda *args: sizes.append(len(args[2])) or download(*args)
    )
    assert (x[::-1, 5].tolist(), sizes) == (values[::-1, 5].tolist(), [64])
