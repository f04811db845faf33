"""Seeded random programs of views, writes, random numbers and gradients: compiled against eager."""

import random

import pytest

import tenplug as tp
import tenplug.nn.functional as F

SIZE = 4

VIEWS = [
    lambda x: x.T,
    lambda x: tp.flip(x, axis=0),
    lambda x: x.reshape(-1).reshape(SIZE, SIZE),
    lambda x: x.reshape(2, 2, SIZE).permute(1, 0, 2).reshape(SIZE, SIZE),
    lambda x: x[1].expand(SIZE, SIZE),
    lambda x: x.detach(),
    lambda x: x.contiguous(),
    lambda x: x.unfold(0, SIZE, 1)[0],
    lambda x: x[2, 1].expand(SIZE, SIZE),
]
REGIONS = [
    lambda x: x,
    lambda x: x[1:3],
    lambda x: x[:, ::2],
    lambda x: x.T[2],
    lambda x: x.diagonal(),
    lambda x: x.reshape(-1)[3:11],
    lambda x: x.T.reshape(-1)[::-2],
]
OPS = [
    lambda a, b: a + b,
    lambda a, b: (a * b).tanh(),
    lambda a, b: a.clone(),
    lambda a, b: (a @ b * 0.25 + b[0]).sin(),
    lambda a, b: F.linear(a[None], b, b[1]).sigmoid()[0] + a,
    lambda a, b: F.conv2d(a[None, None], b[None, None, :3, :3], padding=1)[0, 0].tanh() * b[2, 2],
    lambda a, b: a.softmax(-1) - b.mean(0),
    lambda a, b: tp.where(tp.eye(SIZE) > 0, a, -b),
    lambda a, b: a + tp.random.uniform(a.shape),
    lambda a, b: F.dropout(a, 0.3) * 0.5,
    lambda a, b: tp.concat([a[:1], b[1:]]),
    lambda a, b: a[tp.asarray([0, 0, 3, 1])],
    lambda a, b: tp.zeros_like(a),
    lambda a, b: tp.ones(SIZE) * a * 1,
    lambda a, b: a.to(tp.float64).cos().to(tp.float32),
    lambda a, b: tp.concat([a, b[:0]]) * b.sum().tanh() + b[:0].sum(),
    lambda a, b: a + (tp.arange(SIZE).to(tp.int8) * 100 + 27) / 128,
    lambda a, b: a * (tp.eye(SIZE).half() * 0.1 + tp.full((), 0.3, dtype=tp.float16)),
    lambda a, b: ((F.linear(a, b, b[2]) - b[1]) * b[0].tanh()).sin(),
    lambda a, b: (a.reshape(2, 2, SIZE) @ b + a.reshape(2, 2, SIZE)).tanh().reshape(SIZE, SIZE),
]
WRITES = [
    lambda a, b: a.copy_(b),
    lambda a, b: a.copy_((a + b).tanh()),
    lambda a, b: a.add_(b).mul_(0.5),
    lambda a, b: a.fill_(0.5),
    lambda a, b: a.index_copy_(0, tp.asarray([1]), b[:1]),
    lambda a, b: a.index_add_(0, tp.asarray([0, 0]), b[:2]).sin_(),
    lambda a, b: a.add_(b.double()).mul_(0.5),
    lambda a, b: a[1:].sub_(b[:-1]).tanh_(),
    lambda a, b: a.copy_(b.mean()),
]


def program(seed, named, mode):
    """Return a function of two matrices that also reads and writes the matrices in `named`."""

    def run(*arguments):
        choose = random.Random(seed)
        outside = [*arguments, *named]
        # With gradients, a write to a leaf or to a saved value would only be an error.
        pool = outside if mode == "plain" else [x * 1.5 for x in outside]
        for _ in range(choose.randrange(4, 24)):
            a, b, kind = choose.choice(pool), choose.choice(pool), choose.random()
            if kind < 0.25:
                pool.append(choose.choice(VIEWS)(a))
            elif kind < 0.65:
                pool.append(choose.choice(OPS)(a, b))
            else:
                if mode != "plain" or 0 in a.stride():
                    pool.append(a := a.clone())
                region = choose.choice(REGIONS)
                choose.choice(WRITES)(region(a), region(b))
        results = [*choose.sample(pool, 2), pool[-1]]
        if mode == "inside":
            sum(x.sum() for x in (*results, pool[0])).backward()
        return results

    return run


@pytest.mark.parametrize("mode", ["plain", "inside", "outside"])
@pytest.mark.parametrize("seed", range(40))
def test_compiled_equals_eager(seed, mode, agree):
    def three_calls(wrap):
        tp.random.seed(seed)
        named = [tp.random.normal((SIZE, SIZE), requires_grad=mode != "plain") for _ in range(2)]
        function, seen = wrap(program(seed, named, mode)), []
        for _ in range(3):
            given = [
                tp.random.normal((SIZE, SIZE), requires_grad=mode != "plain") for _ in range(2)
            ]
            results = function(given[0], given[1].T)
            if mode == "outside":
                sum((x * x).sum() for x in (*results, given[0])).backward()
            grads = [tp.zeros_like(x) if x.grad is None else x.grad for x in (*given, *named)]
            seen += [x.detach().clone() for x in (*results, *given, *named, *grads)]
            with tp.no_grad():
                named[0].mul_(0.5)
        return function, seen

    compiled, seen = three_calls(tp.compile)
    agree(seen, three_calls(lambda function: function)[1], 1e-4)
    assert compiled.cache_info().traces == 1
