import pytest
import torch
import transformers

import generation
import pretrained
import smollm2
import tenplug as tp

QUESTION = "Why is the sky blue?"


@pytest.fixture(scope="module")
def folder():
    return pretrained.locate(smollm2.NAME)


@pytest.fixture(scope="module")
def tokenizer(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def reference(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def greedy(reference, tokenizer, texts, count):
    """Return the tokens of the answer to a conversation in which the user speaks first."""
    turns = [{"role": ("user", "assistant")[i % 2], "content": x} for i, x in enumerate(texts)]
    prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
    tokens = reference.generate(**prompt, max_new_tokens=count, do_sample=False)
    return tokens[0, prompt["input_ids"].shape[1] :].tolist()


@pytest.fixture(scope="module")
def expected(reference, tokenizer):
    return greedy(reference, tokenizer, [QUESTION], 32)


@pytest.fixture(scope="module")
def prompt(folder):
    turns = [("system", smollm2.SYSTEM), ("user", QUESTION)]
    return smollm2.chat_prompt(pretrained.read_tokenizer(folder), turns)


def test_32_greedy_tokens_are_the_same(folder, prompt, expected):
    assert len(expected) == 32
    assert list(generation.generate(smollm2.load(folder), prompt, 32)) == expected


@tp.no_grad()
@torch.no_grad()
def test_bfloat16_is_about_as_close_to_float32_as_in_pytorch(folder, reference, prompt):
    """Its logits are 0.125 apart, so two libraries need not choose the same tokens."""
    half = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    exact, theirs = (m(torch.tensor([prompt])).logits.float().numpy() for m in (reference, half))
    ours = smollm2.load(folder, tp.bfloat16)(tp.asarray([prompt]))
    assert ours.dtype is tp.bfloat16
    assert abs(ours.float().numpy() - exact).mean() < 1.5 * abs(theirs - exact).mean()


def test_shards_that_transformers_wrote_load(reference, prompt, expected, in_shards):
    model = smollm2.load(in_shards(reference))
    assert list(generation.generate(model, prompt, 4)) == expected[:4]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_loading_takes_little_more_than_the_weights(folder, check_loading, dtype):
    check_loading("smollm2", folder, dtype)


def test_the_program_remembers_the_conversation(run, reference, tokenizer):
    texts = []
    for question in (questions := ["My name is Ada.", "What is my name?"]):
        tokens = greedy(reference, tokenizer, [*texts, question], 16)
        texts += [question, tokenizer.decode(tokens, skip_special_tokens=True)]
    output = run("smollm2.py", "--tokens", 16, typed="\n".join(questions))
    assert output == f"> {texts[1]}\n> {texts[3]}\n> "
