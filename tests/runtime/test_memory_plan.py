import itertools
import random

import pytest

import tenplug as tp
from tenplug import nn
from tenplug.runtime._memory_plan import ALIGNMENT, in_arena, in_buffers
from tenplug.runtime._shadow import Block, Command, Spot


def command(reads, written):
    return Command("op", None, tuple(map(Spot, (*reads, written))), len(reads), None)


@pytest.mark.parametrize("plan", [in_arena, in_buffers])
@pytest.mark.parametrize("seed", range(10))
def test_blocks_that_are_alive_together_never_overlap(plan, seed):
    choose, blocks, commands, last = random.Random(seed), [], [], {}
    for position in range(60):
        reads = choose.sample(blocks[-12:], min(len(blocks), 2))
        blocks.append(Block(choose.choice([0, 4, 64, 100, 640, 1000])))
        commands.append(command(reads, blocks[-1]))
        last.update(dict.fromkeys([*reads, blocks[-1]], position))
    buffers, places = plan(commands, ())
    for block, (buffer, offset) in places.items():
        assert (offset % ALIGNMENT, offset + block.nbytes <= buffers[buffer]) == (0, True)
    for (_, a), (born, b) in itertools.combinations(enumerate(blocks), 2):
        if born <= last[a] and places[a].buffer == places[b].buffer and a.nbytes and b.nbytes:
            start, other = places[a].offset, places[b].offset
            assert start + a.nbytes <= other or other + b.nbytes <= start
    assert sum(buffers) < sum(block.nbytes for block in blocks) * 0.6


@pytest.mark.parametrize("plan", [in_arena, in_buffers])
def test_a_chain_needs_two_blocks_however_long_it_is(plan):
    blocks = [Block(1024) for _ in range(50)]
    assert sum(plan([command([a], b) for a, b in itertools.pairwise(blocks)], ()).buffers) == 2048


def test_traces_of_several_shapes_share_their_folded_weights():
    model = tp.compile(nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4)).eval().to("reference"))
    folded = []
    for batch in (2, 3):
        with tp.no_grad():
            model(tp.ones((batch, 4, 5, 5), device="reference"))
        preludes = model._compiled._latest[1]._executable._preludes
        folded.append({prelude for prelude in preludes if prelude.sources})
    assert folded[0] == folded[1] != set()
