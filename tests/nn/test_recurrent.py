import numpy as np
import pytest
import torch
from nn.twins import check, refused, table

import tenplug as tp
from tenplug import nn

STEPS = (3, 2, 3)


def with_pair(layer, x, hidden, cell):
    return layer(x, (hidden, cell))


@table(
    ("RNNCell(3, 4)", (2, 3), (2, 4)),
    ("RNNCell(3, 4, False, 'relu')", (3,), (4,)),
    ("GRUCell(3, 4)", (2, 3), (2, 4)),
    ("LSTMCell(3, 4)", (2, 3)),
    ("RNN(3, 4)", (19, 2, 3)),
    ("RNN(3, 4, 2, 'relu', False, True, bidirectional=True)", (2, 3, 3), (4, 2, 4)),
    ("GRU(3, 4, 2, bidirectional=True)", STEPS, (4, 2, 4)),
    ("GRU(3, 4, bias=False, batch_first=True)", (5, 3), (1, 4)),
    ("LSTM(3, 4, batch_first=True)", STEPS),
    ("LSTM(3, 4, 2, dropout=1.0)", STEPS),
)
def test_layer_follows_pytorch(row):
    check(*row)


@table(
    ("LSTMCell(3, 4, False)", (3,), (4,), (4,)),
    ("LSTM(3, 4, 2, bidirectional=True, proj_size=2)", STEPS, (4, 2, 2), (4, 2, 4)),
    ("LSTM(3, 4)", (5, 3), (1, 4), (1, 4)),
)
def test_an_lstm_continues_from_its_state(row):
    check(*row, call=with_pair)


@pytest.mark.parametrize(("lengths", "in_order"), [([2, 4, 1], False), ([3, 3, 1], True)])
def test_packed_sequences_follow_pytorch(lengths, in_order):
    def call(layer, x, *state):
        rnn = (tp if isinstance(x, tp.Tensor) else torch).nn.utils.rnn
        packed, final = layer(rnn.pack_padded_sequence(x, lengths, True, in_order), state)
        return packed, final, rnn.pad_packed_sequence(packed, in_order, 0.5, 5)

    check("LSTM(3, 2, bidirectional=True)", (3, 4, 3), (2, 3, 2), (2, 3, 2), call=call)


@table(
    ("lambda *x: utils.rnn.pad_sequence(x)", (2, 3), (4, 3), (1, 3)),
    ("lambda *x: utils.rnn.pad_sequence(x, True, -1.0, 'left')", (2,), (4,)),
    ("lambda *x: utils.rnn.unpack_sequence(utils.rnn.pack_sequence(x, False))", (2, 3), (4, 3)),
)
def test_padding_follows_pytorch(row):
    check(*row)


def test_the_backward_pass_of_a_long_sequence_is_not_quadratic():
    def bytes_added(steps):
        out, _ = nn.RNN(1, 1)(tp.ones((steps, 1)))
        with tp.profile() as profile:
            out.sum().backward()
        return sum(event.nbytes for event in profile.events if event.name == "add")

    assert bytes_added(256) < 8 * bytes_added(64)


def test_dropout_with_one_layer_is_pointed_out():
    with pytest.warns(UserWarning, match="GRU: dropout acts between layers"):
        nn.GRU(1, 1, dropout=0.5)


def test_initial_weights_lie_within_the_bound():
    weights = np.concat([x.detach().numpy().ravel() for x in nn.LSTM(8, 25).parameters()])
    assert (weights.min(), weights.max()) == pytest.approx((-0.2, 0.2), abs=0.002)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("GRU(3, 4)(z(5, 2, 2))", tp.ShapeError, "GRU: expected an input of (L, N, E) or (L, E)"),
        ("GRU(3, 4)(z(0, 2, 3))", tp.ShapeError, "GRU: an input of shape (0, 2, 3) has no steps"),
        (
            "RNN(3, 4)(z(5, 2, 3), z(2, 4))",
            tp.ShapeError,
            "RNN: expected a state of shape (1, 2, 4)",
        ),
        ("LSTMCell(3, 4)(z(2, 3), z(2, 4))", TypeError, "LSTMCell: hx must be a pair"),
        ("LSTM(3, 4, proj_size=4)", ValueError, "LSTM: proj_size 4 must be below"),
        ("RNN(3, 4, 1, 'gelu')", ValueError, "RNN: nonlinearity must be 'tanh' or 'relu'"),
        (
            "utils.rnn.pack_padded_sequence(z(3, 2), [1, 2])",
            ValueError,
            "pack_padded_sequence: the",
        ),
        ("utils.rnn.pack_padded_sequence(z(3, 2), [4, 2])", tp.ShapeError, "pack_padded_sequence"),
    ],
)
def test_bad_input_is_refused(source, error, message):
    refused(source, error, message)
