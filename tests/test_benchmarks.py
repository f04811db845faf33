"""The benchmark's own logic. Nothing here is timed."""

import math

import numpy as np
import pytest
from benchmarks import catalog, report, timing
from benchmarks.results import Result, Results
from benchmarks.rows import Row, Work


def test_cases_are_chosen_by_name_or_group_and_once():
    assert catalog.select(["add-new", "adds"]) == ["add-new", "add", "add-grad"]
    with pytest.raises(ValueError, match="no case or group ads"):
        catalog.select(["add", "ads"])


@pytest.mark.parametrize("wrong", [[1, 100.02], [1, math.nan]])
def test_a_wrong_result_in_any_setting_stops_a_case(wrong):
    right = np.array([1.0, 100.0])
    timing.check_agreement({"tenplug": [right + 0.005], "peer": [right]}, 1e-4)
    with pytest.raises(AssertionError, match="tenplug, in setting 1, differs from peer"):
        timing.check_agreement({"tenplug": [right, np.array(wrong)], "peer": [right]}, 1e-4)


def test_a_library_counts_with_the_median_of_its_best_setting():
    noisy = iter([1.0, 9.0, 3.0, 3.0, 2.0])
    timers = {("a", 0): lambda: 4.0, ("a", 1): noisy.__next__, ("b", 0): lambda: 7.0}
    assert timing.measure(timers, 5) == {"a": 3.0, "b": 7.0}


def test_the_table_has_the_last_figures_the_best_peer_and_the_failures(tmp_path):
    def saved(seconds, busy, failures):
        row = Row.of("add", {"tenplug": seconds, "x": 4.0, "y": 2.0}, 0.5, work=Work(30e9))
        Results("Here.", busy, [Result("add", row, 80e9)], failures).save(tmp_path / "run.json")
        return Results.load(tmp_path / "run.json")

    runs = [saved(1.0, False, {"exp": "why"}), saved(3.0, True, {}), saved(1.5, False, {})]
    *_, row, _, failed = report.table(runs).splitlines()
    assert row == "| add | 1.5 s | y | 2 s | 0.75 | 0.5, missed | 25% of 80 GFLOP/s | 1.50 |"
    assert failed == "Failed: exp"
