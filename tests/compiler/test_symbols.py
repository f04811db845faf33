import itertools
import operator
import random

import pytest

import tenplug as tp
from tenplug.compiler._symbols import Symbols, formula_of
from tenplug.ops.spans import sliced
from tenplug.plugin import Span


def value(size, **sizes):
    formula = formula_of(size)
    return formula if isinstance(formula, int) else formula.value(sizes)


@pytest.mark.parametrize("seed", range(30))
def test_arithmetic_is_that_of_integers(seed):
    def expression(n, m):
        choose, pool = random.Random(seed), [n, m, n * m, n + 1, m + 2]
        for _ in range(6):
            op = choose.choice(
                [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
            )
            a, b = choose.choice(pool), choose.choice([*pool[:5], 2, 3, -4, 2 * n + 1])
            pool.append(op(a, b))
        return pool[5:]

    symbols = Symbols()
    symbolic = expression(symbols.named("n", 5), symbols.named("m", 7))
    for n, m in itertools.product(range(1, 7), repeat=2):
        assert [value(each, n=n, m=m) for each in symbolic] == expression(n, m)


def test_equal_sizes_cancel():
    symbols = Symbols()
    n, m = symbols.named("n", 5), symbols.named("m", 7)
    assert (n + 2 - 3) // 2 + 1 - (n + 1) // 2 == 0
    assert (n + 1) * (m + 1) * 64 // (n + 1) - 64 * m == 64
    assert not symbols.conditions


def test_what_the_users_code_asks_becomes_a_condition_or_an_error():
    symbols = Symbols()
    n = symbols.named("n", 6)
    assert (n > 3, n % 2 == 0, n == 7, min(n, 4)) == (True, True, False, 4)
    assert list(map(str, symbols.conditions)) == [
        "3 < n",
        "((-2 * (n // 2)) + n) == 0",
        "n != 7",
        "4 < n",
    ]
    for fix in (lambda: n == 6, lambda: range(n), lambda: float(n / 2)):
        with pytest.raises(tp.CompileError, match=r"fixes the size n.*test_symbols\.py"):
            fix()


@pytest.mark.parametrize("step", [None, 2, -1, -3])
def test_a_symbolic_slice_is_right_wherever_its_conditions_hold(step):
    for start, stop in itertools.product([None, 0, 1, 3, -1, -2, 20, -20], repeat=2):
        symbols, item = Symbols(), slice(start, stop, step)
        run = sliced(symbols.named("n", 8), item)
        sizes = [n for n in range(1, 25) if all(c.value({"n": n}) for c in symbols.conditions)]
        assert 8 in sizes
        for n in sizes:
            first, length, by = (value(x, n=n) for x in run) if type(run) is Span else (0, 0, 1)
            assert [first + i * by for i in range(length)] == list(range(n)[item])
