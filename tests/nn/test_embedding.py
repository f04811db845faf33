import numpy as np
import pytest
import torch
from nn.twins import assert_same, check, refused, table, twins

import tenplug as tp
from tenplug import nn

WORDS, STARTS = np.array([0, 4, 4, 1, 2, 2, 3]), np.array([0, 3, 3, 4])


@table(
    ("Embedding(5, 3)", np.array([[0, 4, 4]])),
    ("Embedding(5, 3, padding_idx=-1)", WORDS),
    ("EmbeddingBag(5, 3)", WORDS, STARTS),
    ("EmbeddingBag(5, 3, mode='max')", WORDS, STARTS),
    ("EmbeddingBag(5, 3, mode='sum')", WORDS, STARTS, (7,)),
    ("EmbeddingBag(5, 3, padding_idx=4)", WORDS[1:].reshape(3, 2)),
    ("EmbeddingBag(5, 3, include_last_offset=True)", WORDS, np.array([0, 2, 7])),
    ("F.embedding_bag", WORDS[1:].reshape(2, 3), (5, 3), {"mode": "max", "padding_idx": 2}),
)
def test_layer_follows_pytorch(row):
    check(*row)


@pytest.mark.parametrize("options", ["max_norm=0.8", "None, 1.0, 1.0", "scale_grad_by_freq=True"])
def test_options_that_change_the_table_or_its_gradient_follow_pytorch(options):
    def outcome(xp, layer):
        out = layer(xp.asarray(WORDS[1:].reshape(2, 3)))
        out.sin().sum().backward()
        return out, layer.weight, layer.weight.grad

    assert_same(*map(outcome, (tp, torch), twins(f"Embedding(5, 3, {options})")))


def test_a_pretrained_table_is_shared_and_frozen():
    vectors = tp.ones((3, 2))
    layer = nn.Embedding.from_pretrained(vectors, padding_idx=0)
    vectors += 1
    assert layer(tp.asarray([0])).tolist() == [[2, 2]]
    assert not layer.weight.requires_grad
    assert nn.EmbeddingBag.from_pretrained(vectors, freeze=False).weight.requires_grad


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("Embedding(2, 2, sparse=True)", ValueError, "Embedding: there are no sparse gradients"),
        ("Embedding(2, 2, 2)", IndexError, "Embedding: padding_idx 2 is out of range"),
        ("EmbeddingBag(2, 2)(z(3).long())", tp.ShapeError, "embedding_bag: expected a 2-d input"),
        ("EmbeddingBag(2, 2)(z(1, 3).long(), None, z(1, 3))", ValueError, "embedding_bag: per_sam"),
    ],
)
def test_bad_input_is_refused(source, error, message):
    refused(source, error, message)
