"""Exported models at other sizes than the example's, against eager code."""

import pytest

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import nn


@pytest.fixture
def exported(tmp_path):
    def export(model, *inputs, **options):
        tp.export(model, inputs, tmp_path / "model.tplug", **options)
        return tp.runtime.load(tmp_path / "model.tplug")

    return export


def cnn():
    norm = nn.BatchNorm2d(4)
    norm.running_mean.add_(tp.random.normal(4))
    front = nn.Conv2d(3, 4, 3, 2, 1), norm, nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.GroupNorm(2, 4)
    return nn.Sequential(*front, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)).eval()


def decoder():
    upward = nn.ConvTranspose2d(3, 4, 3, 2, 1), nn.PixelShuffle(2), nn.ReflectionPad2d(1)
    return nn.Sequential(
        *upward, nn.Upsample(scale_factor=2, mode="bilinear"), nn.Upsample(scale_factor=2)
    )


@pytest.mark.parametrize("make", [cnn, decoder])
def test_images_of_any_number_and_size(make, exported, agree):
    model = make()
    loaded = exported(model, tp.ones((1, 3, 8, 8)), dynamic={0: {2: "height", 3: "width"}})
    for shape in ((1, 3, 8, 8), (3, 3, 9, 6), (2, 3, 5, 13)):
        agree(loaded(x := tp.random.normal(shape)), model(x), 1e-4)


def with_positions():
    table = tp.random.normal((16, 8))
    return lambda x: x + table[: x.shape[1]] * table[tp.arange(x.shape[1])]


SEQUENCES = {
    "encoder": lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(),
    "positions": with_positions,
    "slices": lambda: lambda x: (x[:, -1], x[:, 1:] - x[:, :-1], x[:, ::2], tp.flip(x, axis=1)),
    "arrays": lambda: lambda x: (x[tp.arange(x.shape[0]), 0], x[:, x.shape[1] - 1, [0, 2]]),
    "statistics": lambda: lambda x: (x.mean(1), tp.var(x, axis=(0, 1)), x / x.shape[1] ** 0.5),
    "new": lambda: lambda x: (tp.tril(x @ x.mT), tp.eye(x.shape[0]), tp.asarray(x.shape[1])),
    "joins": lambda: lambda x: (tp.concat([x, x], 1), x.chunk(2, -1), x.flatten(0, 1).repeat(2, 1)),
    "causal": lambda: lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "writes": lambda: lambda x: F.pad(x, (0, 0, 1, 2)).index_add_(1, tp.asarray([0]), x[:, :1]),
    "gradient": lambda: tp.grad(lambda x: (x.tanh() @ x.mT).mean()),
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_sequences_of_any_number_and_length(name, exported, agree):
    model = SEQUENCES[name]()
    loaded = exported(model, tp.ones((4, 4, 8)), dynamic={0: {1: "length"}})
    for shape in ((1, 1, 8), (3, 7, 8), (8, 8, 8)):
        agree(loaded(x := tp.random.normal(shape)), model(x), 1e-4)


def test_a_recurrent_layer_takes_any_batch(exported, agree):
    model = nn.LSTM(3, 4, batch_first=True, bidirectional=True)
    agree(exported(model, tp.ones((2, 3, 3)))(x := tp.random.normal((5, 3, 3))), model(x))


def test_inputs_and_outputs_have_names(exported):
    def model(tokens, scale, pair):
        return {"sum": tokens * scale + pair[0], "rest": [pair[1] + 1]}

    one = tp.ones(2)
    loaded = exported(model, one, 3, (one, tp.ones(5)))
    out = loaded(pair_1=tp.zeros(5), tokens=tp.ones(1), pair_0=tp.ones(1))
    assert {name: x.tolist() for name, x in out.items()} == {"sum": [4], "rest_0": [1] * 5}
    renamed = exported(lambda x: {"y": -x}, one, input_names=["a"], output_names=["b"])
    assert renamed(a=one)["b"].tolist() == [-1, -1]


def test_a_cache_among_the_inputs_is_written_in_place(exported):
    def step(x, position, cache):
        return cache.index_copy_(1, position, x[:, None]).sum(1)

    fixed = {"position": {0: None}}
    loaded = exported(step, tp.ones(1), tp.asarray([0]), tp.zeros((1, 4)), dynamic=fixed)
    cache = tp.zeros((2, 4))
    assert [loaded(tp.ones(2), tp.asarray([i]), cache).tolist()[0] for i in range(3)] == [1, 2, 3]


def test_random_numbers_come_from_the_default_generator(exported, agree):
    def noisy(x):
        return x + tp.random.normal(x.shape)

    def twice(model):
        tp.random.seed(5)
        return model(tp.ones(3)), model(tp.ones(3))

    agree(twice(exported(noisy, tp.ones(2))), twice(noisy))


def test_the_file_holds_folded_weights_and_tied_ones_once(tmp_path):
    class Tied(nn.Module):
        def __init__(self):
            self.table, self.norm = nn.Embedding(512, 64), nn.BatchNorm1d(64).eval()
            self.layer = nn.Linear(64, 64)

        def forward(self, ids):
            return self.norm(self.layer(self.table(ids))) @ self.table.weight.T

    tp.export(Tied(), tp.asarray([1, 2]), path := tmp_path / "model.tplug")
    assert 0 < path.stat().st_size - 4 * (512 + 64 + 1) * 64 < 8192
    assert b"rsqrt" not in path.read_bytes()


@pytest.mark.parametrize(
    "line",
    ["x.reshape(4, 3)", "x / len(x)", "x + tp.ones((4, 3))", "[*x]", "x if x.shape[0] == 4 else 0"],
)
def test_where_the_model_fixes_a_size_export_names_the_line(line, tmp_path):
    (file := tmp_path / "source.py").write_text(
        f"def model(x):\n    x = x + 1\n    return {line}\n"
    )
    exec(compile(file.read_text(), str(file), "exec"), space := {"tp": tp})
    path, x = tmp_path / "model.tplug", tp.ones((4, 3))
    with pytest.raises(tp.CompileError, match=r"fixes .*batch.*source\.py, line 3:") as caught:
        tp.export(space["model"], x, path)
    assert (line in str(caught.value), path.exists()) == (True, False)
    tp.export(space["model"], x, path, dynamic={"x": {0: None}})
    assert tp.runtime.load(path)(x) is not None


def test_a_branch_on_a_size_is_checked_at_run_time(exported):
    loaded = exported(lambda x: x if x.shape[0] > 2 else -x, tp.ones(4))
    assert loaded(tp.ones(3)).tolist() == [1, 1, 1]
    with pytest.raises(tp.ShapeError, match=r"(?s)2 < batch.*test_export\.py, line"):
        loaded(tp.ones(2))


def test_bad_requests_are_refused_and_change_nothing(exported):
    norm, x = nn.BatchNorm1d(3), tp.random.normal((4, 3))
    with pytest.raises(tp.CompileError, match=r"changes running_mean .* model\.eval"):
        exported(norm, x)
    assert norm.running_mean.tolist() == [0, 0, 0]
    with pytest.raises(tp.ShapeError, match="inner sizes"):
        exported(lambda x: x @ x, x)
    with pytest.raises(ValueError, match="Did you mean 'input'"):
        exported(norm, x, dynamic={"inptu": {1: "n"}})
    with pytest.raises(tp.ShapeError, match="the size batch is 3 in input, but 4"):
        exported(norm, x, dynamic={0: {1: "batch"}})
    with pytest.raises(TypeError, match="must be a Tensor, not ndarray"):
        exported(norm, x.numpy())
    with pytest.raises(TypeError, match="do not fit the model"):
        exported(norm, x, x)
    with pytest.raises(tp.CompileError, match="returns no tensor"):
        exported(lambda x: None, x)


def test_squeezing_a_named_size_is_never_silently_skipped(exported):
    with pytest.raises(tp.CompileError, match="fixes the size batch, since it needs it to be 1"):
        exported(lambda x: x.squeeze(0), tp.ones((1, 2)))
    loaded = exported(lambda x: x.squeeze(0), tp.ones((3, 2)))
    assert loaded(tp.ones((2, 2))).shape == (2, 2)
    with pytest.raises(tp.ShapeError, match="batch != 1"):
        loaded(tp.ones((1, 2)))


def test_sizes_that_would_give_fewer_chunks_are_refused(exported):
    loaded = exported(lambda x: x.chunk(2)[-1] * divmod(x.shape[0], 2)[1], tp.ones(4))
    assert loaded(tp.arange(3.0)).tolist() == [2]
    with pytest.raises(tp.ShapeError, match="the model needs"):
        loaded(tp.ones(1))


def test_a_slice_may_be_longer_than_the_example(exported):
    assert exported(lambda x: x[:2] + 1, tp.ones(1))(tp.ones(1)).tolist() == [2]


def test_a_fused_layer_takes_an_empty_batch(exported):
    loaded = exported(nn.Sequential(nn.Linear(2, 3), nn.ReLU()), tp.ones((2, 2)))
    assert loaded(tp.ones((0, 2))).shape == (0, 3)
