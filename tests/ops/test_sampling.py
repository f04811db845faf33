import numpy as np
import pytest

import tenplug as tp

WEIGHTS = np.array([0, 1, 2, 0, 5, 0], np.float32)
DRAWS = 4000


def assert_drawn_from(samples, probabilities):
    """Each count is within four standard deviations, which is exact where p is zero."""
    counts = np.bincount(samples.numpy().ravel(), minlength=len(probabilities))
    expected = samples.size * probabilities
    assert (abs(counts - expected) <= 4 * np.sqrt(expected * (1 - probabilities))).all()


@pytest.mark.parametrize("scale", [1, 6e37, 1e-44])
def test_multinomial_draws_in_proportion_to_the_weights(scale):
    weights, probabilities = tp.asarray(WEIGHTS * np.float32(scale)), WEIGHTS / 8
    assert_drawn_from(tp.multinomial(weights.expand(DRAWS, -1), 1), probabilities)
    rows = tp.stack([weights, weights.flip(0)]).multinomial(DRAWS, replacement=True)
    assert_drawn_from(rows[0], probabilities)
    assert_drawn_from(rows[1], probabilities[::-1])


def test_without_replacement_each_draw_is_from_what_is_left():
    draws = tp.multinomial(tp.asarray(WEIGHTS, dtype=tp.float16).expand(DRAWS, -1), 3)
    assert (tp.sort(draws) == tp.asarray([1, 2, 4])).all()
    assert_drawn_from(draws[:, 0], WEIGHTS / 8)
    assert_drawn_from(draws[draws[:, 0] == 4, 1], np.array([0, 1, 2, 0, 0, 0]) / 3)


def test_a_generator_makes_draws_repeat():
    first, second = (
        tp.ones(50).multinomial(9, generator=tp.random.Generator(3)).tolist() for _ in range(2)
    )
    assert first == second != tp.ones(50).multinomial(9).tolist()


@pytest.mark.parametrize(
    ("weights", "count"),
    [([0, 0], 1), ([2, -1], 1), ([1, np.nan], 1), ([1, np.inf], 1), ([1, 0], 2)],
)
def test_bad_weights_raise_by_the_next_synchronisation(weights, count):
    with pytest.raises(IndexError, match=r"^multinomial: the weights must be finite"):
        tp.multinomial(tp.asarray([[1.0, 1.0], weights]), count).numpy()


@pytest.mark.parametrize(
    ("fill", "mean", "std"),
    [
        (lambda x: x.uniform_(1, 4), 2.5, 0.75**0.5),
        (lambda x: x.normal_(3, 2), 3, 2),
        (lambda x: x.exponential_(4), 0.25, 0.25),
        (lambda x: x.bernoulli_(0.2), 0.2, 0.4),
        (lambda x: x.copy_(x.fill_(0.9).bernoulli()), 0.9, 0.3),
        (lambda x: x.random_(3), 1, (2 / 3) ** 0.5),
    ],
)
def test_filling_with_random_values(fill, mean, std):
    x = tp.zeros(DRAWS)
    assert fill(x) is x
    assert x.numpy().mean() == pytest.approx(mean, abs=4 * std / DRAWS**0.5)
    assert x.numpy().std() == pytest.approx(std, rel=0.1)
