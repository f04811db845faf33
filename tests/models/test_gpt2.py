import copy
import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import generation
import gpt2
import pretrained

PROMPT = "The lighthouse keeper looked out to sea and"
TEXT = Path(__file__).parents[2] / "LICENSE"


@pytest.fixture(scope="module")
def folder():
    return pretrained.locate(gpt2.NAME)


@pytest.fixture(scope="module")
def tokenizer(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def reference(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


def greedy(reference, tokenizer, count):
    prompt = tokenizer(PROMPT, return_tensors="pt")
    tokens = reference.generate(**prompt, max_new_tokens=count, do_sample=False)
    return tokens[0, prompt["input_ids"].shape[1] :].tolist()


@pytest.fixture(scope="module")
def expected(reference, tokenizer):
    return greedy(reference, tokenizer, 32)


def test_32_greedy_tokens_are_the_same(folder, expected):
    prompt = pretrained.read_tokenizer(folder).encode(PROMPT).ids
    assert len(expected) == 32
    assert list(generation.generate(gpt2.load(folder), prompt, 32)) == expected


def test_the_first_5_training_losses_match(folder, reference, tokenizer, record_property):
    """Both stay in evaluation mode, since their dropout would draw different numbers."""
    batches = list(itertools.islice(gpt2.batches(tokenizer.encode(TEXT.read_text()), 2, 32), 5))
    losses = list(gpt2.finetune(gpt2.load(folder), batches, lr=1e-4))
    model, expected = copy.deepcopy(reference), []
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for batch in batches:
        tokens = torch.tensor(batch.tolist())
        optimizer.zero_grad()
        (loss := model(tokens, labels=tokens).loss).backward()
        optimizer.step()
        expected.append(loss.item())
    record_property("difference", difference := float(np.abs(np.subtract(losses, expected)).max()))
    assert difference < 1e-3


def test_shards_that_transformers_wrote_load(reference, tokenizer, expected, in_shards):
    model = gpt2.load(in_shards(reference))
    assert list(generation.generate(model, tokenizer.encode(PROMPT), 4)) == expected[:4]


def test_loading_takes_little_more_than_the_weights(folder, check_loading):
    check_loading("gpt2", folder)


def test_the_program_continues_a_text(run, tokenizer, expected):
    assert run("gpt2.py", "generate", PROMPT) == f"{PROMPT}{tokenizer.decode(expected)}\n"


def test_the_program_writes_a_tuned_model_that_both_libraries_load(
    run, reference, tokenizer, tmp_path
):
    output = run("gpt2.py", "finetune", TEXT, "--output", tmp_path, "--steps", 2, "--length", 16)
    assert [line.split(":")[0] for line in output.splitlines()] == ["step 1", "step 2"]
    tuned = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert 0 < (tuned.lm_head.weight - reference.lm_head.weight).abs().max() < 1e-3
    text = run("gpt2.py", "generate", PROMPT, "--model", tmp_path, "--tokens", 4)
    assert text == f"{PROMPT}{tokenizer.decode(greedy(tuned, tokenizer, 4))}\n"
    shutil.rmtree(tmp_path)


def test_a_text_must_fill_one_window():
    with pytest.raises(ValueError, match="has 3 tokens, and needs more than 8"):
        next(gpt2.batches([1, 2, 3], 2, 8))
    assert next(gpt2.batches([1, 2, 3], 1, 2)).tolist() == [[1, 2, 3]]
