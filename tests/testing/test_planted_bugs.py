"""The kit bites: each bug that is planted in a plugin is caught, and pinned on the right op."""

import re

import pytest

# The bug, the op that has it, and what the report must say.
KERNEL_BUGS = [
    ("ignored strides", "sin", r"sin\(float32 \(3, 67\) with strides \(1, 3\)\): `out` is"),
    ("ignored output strides", "tanh", "bytes beside the elements of .* were overwritten"),
    ("assumed alignment", "erf", r"erf\(float32 .* unaligned\)"),
    ("lost nan", "min", "not nan"),
    ("overrun", "cos", "12 bytes were written past a buffer of 4 bytes"),
    ("underrun", "round", "4 bytes were written before a buffer"),
    ("unwritten tail", "expm1", "wrong in 1 of 120 elements; at .* it is nan"),
    ("unwritten true", "bitwise_or", "it is 255, not 1"),
    ("clobbered input", "log1p", "bytes of an input were overwritten"),
    ("lost sign of zero", "negative", r"it is 0\.0, not -0\.0"),
    ("integers through doubles", "bitwise_xor", r"bitwise_xor\(int64"),
    ("division towards zero", "floor_divide", r"floor_divide\(int"),
    ("tf32 unasked", "matmul", r"matmul\(float32"),
    ("half accumulation", "sum", r"sum\(float16"),
    ("lost carry between blocks", "cumulative_sum", r"at \((\d+, )?1024\b"),
    ("last of ties", "argmax", r"argmax\(float32"),
    ("unchecked index", "scatter", "Index 10 of 10 raised no IndexError"),
    ("wrong gradient", "relu_backward", r"relu_backward\(float32"),
    ("wrong statistic", "rms_norm", "`rstd` is wrong"),
    ("segmentation fault", "atan2", "crashed with SIGSEGV.\nabout to read address 0"),
    ("exit in a kernel", "remainder", "exited with status 0"),
    ("ruined context", "bitwise_left_shift", "RuntimeError: an illegal address was met"),
]

# The bug, its section, and words in the name of a scenario that must catch it.
OTHER_BUGS = [
    ("view rounds its offset", "hal", "views read and write"),
    ("upload reads its source late", "hal", "as it is at the call"),
    ("upload jumps the queue", "streams", "waits its turn"),
    ("missing wait", "streams", "wait event holds later work"),
    ("events complete at once", "streams", "too soon"),
    ("leak", "memory", "statistics follow allocations"),
    ("ignored limit", "memory", "the limit holds"),
    ("replay keeps its first buffers", "graphs", "chains of elementwise ops"),
    ("TF32 stays on", "modes", "only while it is asked for"),
    ("atomics in any order", "modes", "the same bits"),
    ("lend does not wait", "sharing", "lend makes the consumer wait"),
    ("owner dropped", "sharing", "an owner lives"),
    ("batch cut short", "batches", "any launches"),
]

INNOCENT = ["floor", "bitwise_right_shift", "prod", "gather"]


def culprits(report):
    return {failure["culprit"] for failure in report["failures"]}


@pytest.fixture(scope="module")
def with_kernel_bugs(kit):
    bugs, ops, _ = zip(*KERNEL_BUGS, strict=True)
    return kit.report("planted", "--op", ",".join([*ops, *INNOCENT]), bugs=bugs)


@pytest.mark.parametrize(("bug", "op", "message"), KERNEL_BUGS, ids=[b[0] for b in KERNEL_BUGS])
def test_a_kernel_bug_is_pinned_on_its_op(with_kernel_bugs, bug, op, message):
    assert with_kernel_bugs["ops"][op]["status"] == "wrong"
    said = [each["message"] for each in with_kernel_bugs["failures"] if each["culprit"] == op]
    assert any(re.search(message, each) for each in said), said


def test_no_other_op_is_blamed_not_even_after_a_crash_or_a_ruined_context(with_kernel_bugs):
    assert culprits(with_kernel_bugs) == {op for _, op, _ in KERNEL_BUGS}
    assert {with_kernel_bugs["ops"][op]["status"] for op in INNOCENT} == {"native"}


@pytest.mark.parametrize(
    "bug", ["overrun", "wrong gradient", "unchecked index", "segmentation fault"]
)
def test_a_reproducer_fails_with_the_bug_and_passes_without(kit, with_kernel_bugs, bug):
    op = next(op for name, op, _ in KERNEL_BUGS if name == bug)
    failure = next(each for each in with_kernel_bugs["failures"] if each["culprit"] == op)
    again = kit.python("-c", failure["reproducer"], bugs=[bug])
    if bug == "segmentation fault":
        assert again.returncode == -11
    else:
        assert f"AssertionError: {op} is wrong on planted:0: {failure['message']}" in again.stderr
    mended = kit.python("-c", failure["reproducer"])
    assert (mended.returncode, mended.stderr) == (0, "")


@pytest.mark.parametrize(
    ("bug", "op", "users"),
    [("fast exp", "exp", "softmax,sigmoid"), ("copy drops a row", "copy", "concat")],
)
def test_a_bug_inside_a_decomposition_is_pinned_on_the_primitive(kit, bug, op, users):
    report = kit.report("planted", "--quick", "--op", users, bugs=[bug])
    assert culprits(report) == {op}
    assert [name for name, entry in report["ops"].items() if entry["status"] == "wrong"] == [op]


def test_bugs_that_only_tiny_or_huge_values_show_are_caught(kit):
    cases = {
        "cut off near zero": "sqrt with tiny inputs",
        "whole numbers through int64": "floor far from 0",
        "rounding by adding a half": "round far from 0",
        "remainder by its formula": "remainder far from 0",
    }
    report = kit.report("planted", "--quick", "--op=sqrt,floor,round,remainder", bugs=list(cases))
    found = {failure["case"]: failure["culprit"] for failure in report["failures"]}
    assert found == {case: case.split()[0] for case in cases.values()}


def test_a_hanging_kernel_is_ended_and_the_rest_still_runs(kit):
    options = "--quick", "--timeout", "5", "--op", "nextafter,argmin"
    report = kit.report("planted", *options, bugs=["hang"])
    (failure,) = report["failures"]
    assert failure["culprit"] == "nextafter"
    assert failure["message"].startswith("The process hung for 5 s.")
    assert report["ops"]["argmin"]["status"] == "decomposed"


@pytest.mark.parametrize(("bug", "section", "words"), OTHER_BUGS, ids=[b[0] for b in OTHER_BUGS])
def test_a_bug_outside_the_kernels_is_pinned_on_its_section(kit, bug, section, words):
    report = kit.report("planted", "--section", section, bugs=[bug])
    assert report["sections"][section]["status"] == "wrong"
    culprit = "matmul" if bug == "TF32 stays on" else section
    assert [each["culprit"] for each in report["failures"] if words in each["case"]] == [culprit]


def test_without_bugs_the_plugin_passes_every_section(kit):
    sections = {section for _, section, _ in OTHER_BUGS}
    ops = ",".join(op for _, op, _ in KERNEL_BUGS)
    report = kit.report("planted", "--quick", "--section", ",".join(sections), "--op", ops)
    assert report["failures"] == []
    assert {name: entry["status"] for name, entry in report["sections"].items()} == dict.fromkeys(
        [*sections, "ops"], "passed"
    )
