"""The cache and the loop, on tiny models with random weights."""

import numpy as np
import pytest

import generation
import gpt2
import smollm2
import tenplug as tp


@pytest.fixture(params=["gpt2", "llama"])
def model(request):
    if request.param == "gpt2":
        return gpt2.GPT2(gpt2.Config(50, n_positions=16, n_embd=24, n_layer=2, n_head=3)).eval()
    return smollm2.Llama(smollm2.Config(50, 36, 48, 2, max_position_embeddings=16)).eval()


@tp.no_grad()
def test_steps_through_the_cache_give_the_logits_of_one_pass(model):
    tokens, cache = tp.random.randint(0, 50, (2, 8)), model.new_cache(12, batch=2)
    whole = model(tokens).numpy()
    for start, end in [(0, 3), (3, 4), (4, 7), (7, 8)]:
        logits = model.step(tokens[:, start:end], tp.arange(start, end), cache)
        np.testing.assert_allclose(logits.numpy(), whole[:, end - 1], atol=1e-5)


@tp.no_grad()
def test_a_compiled_step_is_traced_once(model):
    tokens, cache, step = (
        tp.random.randint(0, 50, (1, 6)),
        model.new_cache(8),
        tp.compile(model.step),
    )
    whole = model(tokens).numpy()
    for i in range(6):
        logits = step(tp.asarray([[tokens[0, i].item()]]), tp.asarray([i]), cache)
        np.testing.assert_allclose(logits.numpy(), whole[:, i], atol=1e-5)
    assert step.cache_info().traces == 1


def test_generation_ends_before_a_stop_token(model):
    tokens = list(generation.generate(model, [1, 2], 6))
    stopped = list(generation.generate(model, [1, 2], 6, stop=[tokens[-1]]))
    assert (len(tokens), stopped) == (6, tokens[: tokens.index(tokens[-1])])


@pytest.mark.parametrize("prompt", [[], [1] * 11])
def test_a_prompt_that_does_not_fit_is_refused(model, prompt):
    with pytest.raises(ValueError, match=f"The prompt has {len(prompt)} tokens"):
        next(generation.generate(model, prompt, 6))


def test_sampling_follows_the_tempered_chances_of_the_likeliest_tokens():
    logits = tp.asarray([1.0, 9.0, 0.5, 4.0]).log().expand(4000, 4)
    drawn = generation.choose(logits, temperature=2, top_k=2).numpy()[:, 0]
    assert np.bincount(drawn, minlength=4) / 4000 == pytest.approx([0, 0.6, 0, 0.4], abs=0.03)
