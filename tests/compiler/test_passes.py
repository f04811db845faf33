"""Each pass alone: what it does to a small graph, what it leaves, and that the values stay."""

import pytest

import tenplug as tp
import tenplug.nn.functional as F
from tenplug.compiler._tracer import Tracer
from tenplug.compiler.passes.batch_norms import fold_batch_norms
from tenplug.compiler.passes.chains import MAX_INPUTS, fuse_chains
from tenplug.compiler.passes.concats import permute_before_concats
from tenplug.compiler.passes.constants import fold_constants
from tenplug.compiler.passes.dead import remove_dead
from tenplug.compiler.passes.epilogues import fuse_epilogues
from tenplug.compiler.passes.repeats import remove_repeats
from tenplug.compiler.passes.reshapes import sink_reshapes
from tenplug.runtime._nodes import evaluate, steady


def normal(*shape):
    return tp.random.normal(shape)


@pytest.fixture
def after(agree):
    """Trace `function`, apply a pass, check its values, and return the ops of each call."""

    def run(step, function, *inputs):
        tracer = Tracer()
        with tp.no_grad(), tracer.active():
            outputs = list(map(tracer.read, function(*map(tracer.placeholder, inputs))))
        first = tracer.recording.first
        graph = tracer.recording.graph(outputs, [cell for cell in first if cell.position is None])
        graph = step(graph) if step is remove_dead else remove_dead(step(graph))
        tensors = {value: cell.tensor for cell, value in first.items()}
        evaluate(graph.nodes, tensors, tp.device())
        agree([tensors[value] for value in graph.outputs], function(*inputs))
        constant = steady(graph)
        nodes = [node for node in graph.nodes if node.out not in constant]
        return " ".join("+".join(each.op for each in node.body or [node]) for node in nodes)

    return run


def test_dead_work_goes_but_not_a_write_to_an_input(after):
    def work(x, y):
        x.exp().sin()
        y.add_(1)
        return [x.cos()]

    assert after(remove_dead, work, normal(2), normal(2)) == "add cos"


def test_repeated_work_is_done_once(after):
    def work(x):
        return [x.exp().T + 1, x.exp().T + 1, 1 / (x * 0.0), 1 / (x * -0.0), x.sum(0), x.sum(1)]

    ops = "exp permute add multiply divide multiply divide sum sum"
    assert after(remove_repeats, work, normal(2, 2)) == ops


def test_work_is_not_repeated_across_a_write(after):
    def work(x):
        y = x.clone()
        before = y.exp()
        y[0] = 5
        return [before, y.exp()]

    assert after(remove_repeats, work, normal(2)).count("exp") == 2


def test_fills_become_numbers_and_idle_ops_go(after):
    def work(x):
        return [(x.clone() * tp.ones(3)).T.T.reshape(-1).reshape(2, 3) + tp.full((2, 1), 2.0)]

    assert after(fold_constants, work, normal(2, 3)) == "add"


def test_a_fill_stays_where_it_gives_the_shape_or_the_rounding(after):
    def work(x, half):
        return [x * tp.ones((4, 1)), half + tp.full((), 0.1, dtype=tp.bfloat16), x + 0.0]

    assert after(fold_constants, work, normal(3), normal(3).bfloat16()) == "multiply add add"


@pytest.mark.parametrize("bias", [True, False])
def test_batch_norms_move_into_the_weights(bias, after):
    filters, matrix, *vectors = normal(3, 2, 2, 2), normal(3, 4), *normal(4, 3)
    statistics = vectors[0], vectors[1].abs() + 1, vectors[2], vectors[3]
    bias = normal(3) if bias else None

    def work(image, rows):
        layers = F.conv2d(image, filters, bias), F.linear(rows, matrix, bias)
        return [F.batch_norm(each, *statistics) for each in layers]

    assert after(fold_batch_norms, work, normal(2, 2, 4, 4), normal(5, 4)) == "conv2d linear"


def test_scaling_stays_unless_it_is_constant_per_channel_and_the_only_use(after):
    filters, scale = normal(3, 2, 2, 2), normal(3)

    def work(x, given):
        used = F.conv2d(x, filters)
        others = F.conv2d(x, filters) * given, F.conv2d(x, filters) * scale
        return [used, used * scale[:, None, None], *others]

    assert after(fold_batch_norms, work, normal(2, 2, 4, 4), normal(3, 1, 1)).count("multiply") == 3


def test_reshapes_move_behind_the_work_on_a_product(after):
    weight, gain = normal(4, 4), normal(4)

    def work(x, per_row):
        return [(F.linear(x, weight) * gain).tanh() + x, F.linear(x, weight) * per_row]

    def sunk(graph):
        return fold_constants(sink_reshapes(graph))  # It joins the reshapes that now meet.

    ops = "reshape linear multiply tanh reshape add reshape reshape linear reshape multiply"
    assert after(sunk, work, normal(2, 3, 4), normal(3, 1)) == ops


def test_chains_end_where_a_value_is_shared_or_broadcast(after):
    def work(x, row):
        shared = (x * x + x).tanh()
        return [tp.where(shared > 0, shared, row.exp()), shared.sum()]

    ops = "multiply+add+tanh exp less+where sum"
    assert after(fuse_chains, work, normal(2, 3), normal(3)) == ops


def test_a_chain_has_a_bounded_number_of_inputs(after):
    chains = after(fuse_chains, lambda *xs: [sum(xs[1:], xs[0])], *normal(20, 3)).split()
    assert [chain.count("add") for chain in chains] == [20 - MAX_INPUTS, MAX_INPUTS - 1]


def test_a_product_takes_its_epilogue_unless_its_result_is_needed(after):
    def work(x, weight):
        kept = x @ x
        return [(x @ weight + x[0]).relu() + x, F.linear(x, weight).tanh(), kept, kept + 1]

    ops = "matmul select matmul+add+relu+add linear+tanh add"
    assert after(lambda graph: fuse_epilogues(fuse_chains(graph)), work, *normal(2, 3, 3)) == ops
    assert after(fuse_epilogues, lambda x: [(x @ x).exp().sin()], normal(2, 2)) == "matmul+exp sin"


def test_dividing_a_layer_by_zero_gives_infinities():
    weight, divisor = tp.ones((2, 2)), tp.asarray([0.0, 1.0])
    divided = tp.compile(lambda x: F.linear(x, weight) / divisor)
    assert divided(tp.asarray([[1.0, -3.0]])).tolist() == [[-float("inf"), -2]]


def test_parts_are_permuted_if_their_concat_is_only_permuted_and_reshaped(after):
    def work(x, y):
        read_once, read_twice = tp.concat([x, y], axis=1), tp.concat([y, x], axis=1)
        return [read_once.permute(1, 2, 0).flatten(), read_twice.mT.flatten(), read_twice]

    def step(graph):
        return permute_before_concats(remove_dead(fold_constants(graph)))

    ops = after(step, work, normal(2, 3, 4), normal(2, 5, 4))
    assert ops == "concat permute permute concat permute reshape reshape"
