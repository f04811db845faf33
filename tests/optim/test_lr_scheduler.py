import numpy as np
import pytest
import torch

import tenplug as tp
from tenplug.optim import lr_scheduler

METRICS = [5, 4, 4, 3.99, 4.5, 4, 2, 2, 2, 2, 2, 2, 2]

SOURCES = [
    "StepLR(o, 3, 0.5)",
    "MultiStepLR(o, [0, 2, 7, 7], 0.5)",
    "ExponentialLR(o, 0.8)",
    "ConstantLR(o, 0.25, 4)",
    "LinearLR(o)",
    "LinearLR(o, 1.0, 0.0, 8)",
    "PolynomialLR(o, 8, 2.0)",
    "LambdaLR(o, [lambda step: step / 4, lambda step: 0.9**step])",
    "CosineAnnealingLR(o, 4, 0.01)",
    "CosineAnnealingWarmRestarts(o, 3, 1, 0.01)",
    "CosineAnnealingWarmRestarts(o, 2, 2)",
    "OneCycleLR(o, [1.0, 2.0], 13)",
    "OneCycleLR(o, 1.0, None, 7, 2, 0.25, 'linear', three_phase=True, base_momentum=[0.5, 0.6])",
    "SequentialLR(o, [LinearLR(o, 0.1, 1, 3), CosineAnnealingLR(o, 5), StepLR(o, 2)], [3, 7])",
    "SequentialLR(o, [ConstantLR(o), ConstantLR(o, 0.5), ExponentialLR(o, 0.5)], [2, 4])",
    "ChainedScheduler([LinearLR(o), ExponentialLR(o, 0.9), CosineAnnealingLR(o, 20)])",
    "ReduceLROnPlateau(o, factor=0.5, patience=1, threshold=0.01, cooldown=1, min_lr=[0.2, 0])",
    "ReduceLROnPlateau(o, 'max', 0.5, 2, 0.1, 'abs', eps=0.03)",
]


def built(xp, source):
    a, b = (xp.zeros(1, requires_grad=True) for _ in range(2))
    optimizer = xp.optim.SGD([{"params": [a]}, {"params": [b], "lr": 0.1}], 1.0, 0.9)
    return eval(source, {**vars(xp.optim.lr_scheduler), "o": optimizer})


def followed(schedule, steps):
    seen = []
    for step in steps:
        groups = schedule.optimizer.param_groups
        seen.append([[group["lr"], group["momentum"]] for group in groups])
        schedule.optimizer.step()
        schedule.step(*[METRICS[step]] * ("Plateau" in type(schedule).__name__))
        assert schedule.get_last_lr() == [group["lr"] for group in groups]
    return seen


@pytest.mark.parametrize("source", SOURCES)
def test_the_rates_are_pytorchs(source):
    ours, theirs = (followed(built(xp, source), range(12)) for xp in (tp, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-16)


@pytest.mark.parametrize("stop", [0, 5])
@pytest.mark.parametrize("source", SOURCES)
def test_a_saved_schedule_goes_on_exactly(source, stop, tmp_path):
    first, second = built(tp, source), built(tp, source)
    followed(first, range(stop))
    tp.save(first.state_dict(), tmp_path / "state")
    second.load_state_dict(tp.load(tmp_path / "state"))
    assert followed(second, range(stop, 12)) == followed(first, range(stop, 12))


@pytest.mark.parametrize(
    "source", ["StepLR(o, 2, 0.5)", "LinearLR(o, 0.1, 1, 8)", "CosineAnnealingLR(o, 9, 0)"]
)
def test_last_epoch_takes_over_an_optimizer_where_it_is(source):
    expected, first = followed(built(tp, source), range(10)), built(tp, source)
    followed(first, range(4))
    second = eval(f"{source[:-1]}, 3)", {**vars(lr_scheduler), "o": first.optimizer})
    np.testing.assert_allclose(followed(second, range(4, 10)), expected[4:], atol=1e-15)


def test_warm_restarts_can_be_set_between_steps():
    ours, theirs = (built(xp, "CosineAnnealingWarmRestarts(o, 2, 3)") for xp in (tp, torch))
    for epoch in (0.5, 2.25, 9.75):
        ours.step(epoch)
        theirs.step(epoch)
        np.testing.assert_allclose(ours.get_last_lr(), theirs.get_last_lr(), rtol=1e-12)


def test_a_state_of_another_schedule_changes_nothing():
    schedule = built(tp, "StepLR(o, 3)")
    with pytest.raises(tp.StateDictError, match=r"StepLR is unchanged.*step_size"):
        schedule.load_state_dict(built(tp, "ExponentialLR(o, 0.5)").state_dict())
    assert schedule.gamma == 0.1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("StepLR(o, 0)", "StepLR: step_size must be at least 1"),
        ("StepLR(o.param_groups, 1)", "StepLR: expected an Optimizer, not list"),
        ("LinearLR(o, 0)", "LinearLR: start_factor must be above 0"),
        ("LambdaLR(o, [abs])", "LambdaLR: lr_lambda has 1 values for 2 groups"),
        ("ExponentialLR(o, 0.5, 3)", "needs an 'initial_lr'"),
        ("OneCycleLR(o, 1.0, epochs=3)", "give total_steps"),
        ("followed(OneCycleLR(o, 1.0, 4), range(5))", "the cycle has only 4 steps"),
        ("SequentialLR(o, [LinearLR(o)], [3])", "1 schedules need 0 milestones"),
        ("ChainedScheduler([ReduceLROnPlateau(o)])", "cannot step a ReduceLROnPlateau"),
    ],
)
def test_a_mistake_is_explained(source, message):
    names = {**vars(lr_scheduler), "o": built(tp, "o"), "followed": followed}
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        eval(source, names)
