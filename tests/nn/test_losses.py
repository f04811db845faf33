import numpy as np
import pytest
from nn.twins import check, refused, table

import tenplug as tp
import tenplug.nn.functional as F

ROWS = (3, 4)
CLASSES = np.array([[0, 2, -100], [1, 1, 3]])
SIGNS = np.array([[1.0, -1, -1, 1], [1, 1, -1, -1], [-1, 1, 1, 1]])
SHARES = np.array([[0, 0.2, 0.3, 0.5], [1, 0, 0, 0], [0.1, 0.1, 0.4, 0.4]])
LABELS = np.array([[1, 1, 2], [3, 2, 99], [99, 99, 99]])


@table(
    ("CrossEntropyLoss()", (2, 4, 3), CLASSES),
    ("CrossEntropyLoss(reduction='none', label_smoothing=0.1)", (2, 4, 3), CLASSES),
    ("CrossEntropyLoss(WEIGHT, label_smoothing=0.2)", ROWS, CLASSES[0]),
    ("CrossEntropyLoss(reduction='sum', ignore_index=1)", ROWS, CLASSES[1]),
    ("CrossEntropyLoss(WEIGHT, label_smoothing=0.1)", (2, 4, 3), (2, 4, 3)),
    ("CrossEntropyLoss()", (4,), np.array(2)),
    ("NLLLoss(WEIGHT)", (2, 4, 3), CLASSES),
    ("NLLLoss(reduction='none', ignore_index=1)", ROWS, CLASSES[1]),
    ("NLLLoss()", (4,), np.array(2)),
    ("MultiMarginLoss()", ROWS, CLASSES[1]),
    ("MultiMarginLoss(2, 0.5, WEIGHT, reduction='none')", ROWS, CLASSES[1]),
    ("MSELoss()", ROWS, ROWS),
    ("F.mse_loss", ROWS, ROWS, {"weight": SHARES}),
    ("L1Loss(reduction='sum')", ROWS, ROWS),
    ("F.l1_loss", ROWS, ROWS, {"weight": SHARES}),
    ("HuberLoss('none', 0.7)", ROWS, ROWS),
    ("F.huber_loss", ROWS, ROWS, {"weight": SHARES}),
    ("SmoothL1Loss(beta=0.7)", ROWS, ROWS),
    ("SmoothL1Loss(beta=0.0)", ROWS, ROWS),
    ("lambda x, y: BCELoss(WEIGHT)(x.sigmoid(), y.sigmoid())", ROWS, ROWS),
    ("lambda x, y: BCELoss(reduction='none')(x.sigmoid(), y)", ROWS, SHARES),
    ("BCEWithLogitsLoss()", ROWS, ROWS),
    ("BCEWithLogitsLoss(WEIGHT, pos_weight=1 / WEIGHT, reduction='sum')", ROWS, SHARES),
    ("SoftMarginLoss()", ROWS, SIGNS),
    ("MultiLabelSoftMarginLoss(WEIGHT, reduction='none')", ROWS, SHARES),
    ("KLDivLoss(reduction='batchmean')", ROWS, SHARES),
    ("KLDivLoss(reduction='none', log_target=True)", ROWS, ROWS),
    ("PoissonNLLLoss(full=True)", ROWS, SHARES * 10),
    ("lambda x, y: PoissonNLLLoss(False, eps=0.1)(x.exp(), y)", ROWS, ROWS),
    ("lambda x, y, v: GaussianNLLLoss(full=True)(x, y, v.exp())", ROWS, ROWS, (3,)),
    ("GaussianNLLLoss(eps=0.25)", ROWS, ROWS, SHARES),
    ("GaussianNLLLoss(reduction='sum')", ROWS, ROWS, 0.5),
    ("MarginRankingLoss(0.3)", ROWS, ROWS, SIGNS),
    ("HingeEmbeddingLoss(0.3)", ROWS, SIGNS),
    ("CosineEmbeddingLoss(-0.2, reduction='none')", (4, 9), (4, 9), SIGNS[0]),
    ("TripletMarginLoss(0.5, 3, swap=True)", (9, 4), (9, 4), (9, 4)),
    ("TripletMarginWithDistanceLoss(distance_function=F.cosine_similarity)", ROWS, ROWS, ROWS),
)
def test_loss_follows_pytorch(row):
    check(*row)


@table(
    ("CTCLoss()", (6, 3, 4), LABELS, [6, 4, 5], [3, 2, 0]),
    ("CTCLoss(3, 'sum')", (5, 2, 4), np.array([0, 1, 2, 2]), np.array([3, 5]), np.array([1, 3])),
    ("CTCLoss(0, 'none', True)", (3, 3, 4), LABELS, [3, 3, 1], [3, 2, 0]),
    ("CTCLoss(zero_infinity=True)", (2, 2, 4), np.array([1, 2, 3, 1, 2, 3]), [2, 2], [5, 1]),
    ("CTCLoss(reduction='none')", (5, 4), LABELS[0], np.array(5), np.array(3)),
)
def test_ctc_follows_pytorch(row):
    # PyTorch's gradient is right only after a log_softmax.
    check(*row, call=lambda loss, x, *rest: loss(x.log_softmax(-1), *rest))


def test_certain_predictions_give_finite_losses_and_gradients():
    p = tp.asarray([0.0, 1, 0, 1], requires_grad=True)
    target = tp.asarray([0.0, 1, 1, 0])
    losses = F.binary_cross_entropy(p, target, reduction="none")
    losses.sum().backward()
    assert losses.tolist() == [0, 0, 100, 100]
    assert p.grad.tolist() == pytest.approx([1, -1, -1e12, 1e12])
    logits = (2 * p.detach() - 1) * 1e4
    assert F.binary_cross_entropy_with_logits(logits, target).item() == 5e3


def test_a_class_that_neither_side_expects_adds_nothing_to_the_divergence():
    shares = tp.asarray([[0.0, 1]])
    assert F.kl_div(shares.log(), shares, reduction="batchmean").item() == 0


@pytest.mark.parametrize(
    "source",
    [
        "F.nll_loss(z(1, 2), tp.asarray([2])).item()",
        "F.nll_loss(z(1, 2), tp.asarray([-1])).item()",
        "F.ctc_loss(z(2, 1, 3), tp.asarray([[1]]), [3], [1]).item()",
        "F.ctc_loss(z(4, 1, 3), tp.asarray([[1]]), [4], [2]).item()",
        "F.ctc_loss(z(4, 1, 3), tp.asarray([1]), [4], [2]).item()",
    ],
)
def test_a_class_or_a_length_out_of_range_is_refused(source):
    refused(source, IndexError, source[2 : source.index("(")])


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("L1Loss(reduction='all')", ValueError, "L1Loss: reduction must be 'none', 'mean' or"),
        ("F.l1_loss(z(3), z(3, 1))", tp.ShapeError, "l1_loss: the input has shape (3,), but"),
        ("BCELoss(z(2))(z(3), z(3))", tp.ShapeError, "binary_cross_entropy: a weight of shape"),
        ("F.nll_loss(z(1, 2), z(1))", tp.DTypeError, "nll_loss: the index must hold integers"),
        (
            "F.margin_ranking_loss(z(3), z(3, 1), z(3))",
            tp.ShapeError,
            "margin_ranking_loss: input1",
        ),
        ("F.ctc_loss(z(2, 2, 3), z(2, 1).int(), [2], [1])", tp.ShapeError, "ctc_loss: there are 1"),
    ],
)
def test_bad_input_is_refused(source, error, message):
    refused(source, error, message)


def test_a_batch_mean_of_halves_does_not_overflow_on_the_way():
    ones = tp.ones((70_000, 1), dtype=tp.float16)
    assert tp.nn.functional.kl_div(-ones, ones, reduction="batchmean").item() == 1
