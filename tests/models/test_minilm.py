import numpy as np
import pytest
import torch
import transformers

import minilm
import pretrained
import tenplug as tp

SENTENCES = [
    "Where is my cat?",
    "Stocks fell sharply after the central bank raised its rate for the third time this year.",
    "The kitten is on the roof.",
    "",
    "Ça coûte 12 € à Zürich, 東京 is dearer.",
    "A sentence that goes on and on. " * 50,
]


@pytest.fixture(scope="module")
def folder():
    return pretrained.locate(minilm.NAME)


@pytest.fixture(scope="module")
def reference(folder):
    return transformers.AutoModel.from_pretrained(folder)


@pytest.fixture(scope="module")
def expected(folder, reference):
    batch = transformers.AutoTokenizer.from_pretrained(folder)(
        SENTENCES, padding=True, truncation=True, max_length=256, return_tensors="pt"
    )
    with torch.no_grad():
        states, mask = reference(**batch).last_hidden_state, batch["attention_mask"][..., None]
    return torch.nn.functional.normalize((states * mask).sum(1) / mask.sum(1)).numpy()


@pytest.mark.parametrize("batch_size", [1, 4, 32])
def test_embeddings_match_however_they_are_padded(folder, expected, batch_size, record_property):
    vectors = minilm.embed(
        minilm.load(folder), minilm.load_tokenizer(folder), SENTENCES, batch_size
    )
    record_property("difference", difference := float(np.abs(vectors.numpy() - expected).max()))
    assert difference < 1e-4


def test_compiled_and_exported_embeddings_match(folder, expected, tmp_path):
    model, tokenizer, path = (
        minilm.load(folder),
        minilm.load_tokenizer(folder),
        tmp_path / "m.tplug",
    )
    example = tp.ones((1, 8), dtype=tp.int64), tp.ones((1, 8), dtype=tp.bool)
    tp.export(model, example, path, dynamic={"tokens": {1: "length"}, "mask": {1: "length"}})
    for each in (tp.compile(model), tp.runtime.load(path)):
        assert np.abs(minilm.embed(each, tokenizer, SENTENCES, 4).numpy() - expected).max() < 1e-4
    path.unlink()


def test_shards_that_transformers_wrote_load(folder, reference, expected, in_shards):
    model = minilm.load(in_shards(reference))
    vectors = minilm.embed(model, minilm.load_tokenizer(folder), SENTENCES[:3])
    assert np.abs(vectors.numpy() - expected[:3]).max() < 1e-4


def test_loading_by_name_takes_little_more_than_the_weights(check_loading):
    check_loading("minilm", minilm.NAME)


def test_the_program_ranks_sentences(run, expected):
    lines = [line.split(maxsplit=1) for line in run("minilm.py", *SENTENCES[:3]).splitlines()]
    assert [(float(score), sentence) for score, sentence in lines] == [
        (pytest.approx(expected[0] @ expected[i], abs=1e-3), SENTENCES[i]) for i in (2, 1)
    ]


def test_another_architecture_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert", "hidden_act": "relu"}')
    with pytest.raises(ValueError, match="implements hidden_act='gelu', not 'relu'"):
        minilm.load(tmp_path)
