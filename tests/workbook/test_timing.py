"""The harness and its schedule, on a clock that only the contenders move."""

import itertools
import json
import types

import numpy as np
import pytest

from returnscan import workbook as wb
from returnscan.workbook.context import provenance
from returnscan.workbook.timing import harness, schedule


@pytest.fixture
def clock(home, monkeypatch):
    """`clock.costing(seconds)` is a call that takes that long: a number, or the next of an iterator."""
    clock = types.SimpleNamespace(now=0.0, order=[])

    def costing(seconds, label=None, first=0):
        def call():
            clock.now += first * (label not in clock.order)
            clock.now += next(seconds) if hasattr(seconds, "__next__") else seconds
            clock.order.append(label)
            return 1.0

        return call

    clock.costing, clock.time = costing, lambda: clock.now
    clock.perf_counter = clock.time
    monkeypatch.setattr(harness, "time", clock)
    monkeypatch.setattr(schedule, "time", clock)
    monkeypatch.setattr(provenance, "caller", lambda: "the same cells")
    return clock


def test_calls_take_turns_and_compiling_is_left_out(clock):
    calls = {"slow": clock.costing(2, "slow", first=100), "fast": clock.costing(0.001, "fast", first=100)}
    samples = wb.time_calls(calls, repeats=2).to_numpy().tolist()
    assert samples == [["slow", 0, 2], ["fast", 0, 0.001], ["slow", 1, 2], ["fast", 1, 0.001]]
    assert clock.order.count("fast") > 10


def test_no_contender_always_follows_the_same_one(clock):
    wb.time_calls({name: clock.costing(1, name) for name in "abc"}, repeats=12)
    assert set(itertools.pairwise(clock.order)) >= set(itertools.permutations("abc", 2))


def test_a_cost_that_falls_on_some_calls_is_averaged_into_every_sample(clock, handed):
    handed(profile="full")
    calls = {
        name: clock.costing(itertools.cycle([0.005, 0.005, 0.005, 0.015])) for name in ("auto", "native")
    }
    assert set(wb.time_calls(calls).seconds) == {0.0075}


def test_sampling_goes_on_until_the_median_is_steady_or_the_time_is_spent(clock):
    def noisy(width):
        return clock.costing(iter(np.random.default_rng(0).uniform(0.006, 0.006 + width, 10**4)))

    assert len(wb.time_calls({"steady": noisy(0)}, None)) == 5
    began = clock.now
    assert len(wb.time_calls({"settles": noisy(0.002)}, None)) > 5 and clock.now - began < 1
    began = clock.now
    counts = wb.time_calls({"never": noisy(0.02), "slow": clock.costing(1)}, None).label.value_counts()
    assert counts["never"] > 10 and counts["slow"] == 5 and 7.5 < clock.now - began < 8.5
    assert len(wb.time_calls({"never": noisy(0.02)})) == 5 and wb.time_calls({}).empty


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: wb.time_calls({"mine": np.ones(3)}), "'mine' is a ndarray, not a function"),
        (lambda: wb.time_calls(lambda: 1), "a dict of names and functions"),
        (lambda: wb.benchmark("t", dict, [{"n": 1, "k": 2}, {"n": 1}]), "the same keys"),
        (lambda: wb.time_calls({"a": int}, 2.5), "repeats is 2.5"),
        (lambda: wb.benchmark("t", {"a": int}), "a function that gives the contenders"),
        (lambda: wb.benchmark("t", dict, [10, 20]), "must list dicts"),
        (lambda: wb.benchmark("t", dict, [{"shape": [1, 2]}]), "must list dicts"),
        (lambda: wb.benchmark("t", lambda seconds: {"a": int}, [{"seconds": 1}]), "seconds"),
        (
            lambda: wb.benchmark("t", lambda: {"a": lambda: [1, 2], "b": lambda: [1, 3]}),
            "b is wrong: row 1 is 3",
        ),
        (lambda: wb.benchmark("t", lambda n: wb.Race({"a": int}, n), [{"n": 1}]), "a is wrong at {'n': 1}"),
    ],
)
def test_what_cannot_be_timed_is_named_and_not_stored(home, attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()
    assert not (home / "build").exists()


def test_a_contender_may_put_its_answer_in_form_and_add_columns(clock):
    contenders = {
        "plain": lambda: np.arange(3),
        "reversed": wb.Contender(lambda: np.arange(3)[::-1], np.flip, lambda: {"layout": "back"}),
        "baseline": wb.Contender(lambda: "other work", None),
    }
    for name, one in harness.contenders(wb.Race(contenders)).items():
        contenders[name] = one._replace(call=lambda one=one: clock.costing(1)() and one.call())
    samples = wb.benchmark("t", lambda: contenders, repeats=1)
    assert samples.set_index("method").layout.fillna("").to_dict() == {
        "plain": "",
        "reversed": "back",
        "baseline": "",
    }


SIZES = [10, 20, 40, 80, 160, 320, 640]


def growing(clock, seen):
    def race(steps):
        seen.append(steps)
        return {"scan": clock.costing(0.2), "loop": clock.costing(steps / 50)}

    return lambda: wb.benchmark("t", race, [{"steps": steps} for steps in SIZES], repeats=1)


def in_file(home):
    [path] = (home / "build/timings").iterdir()
    return json.loads(path.read_text())["tables"]


def test_the_outline_of_a_curve_comes_first_and_the_table_keeps_the_given_order(clock):
    samples = growing(clock, seen := [])()
    assert seen[:3] == [10, 80, 640] and sorted(seen) == SIZES
    assert samples.steps.unique().tolist() == SIZES and len(samples) == 14


def test_every_cell_is_saved_and_a_stopped_run_resumes(clock, home):
    class Stopping(list):
        def append(self, steps):
            if len(self) == 3:
                raise KeyboardInterrupt
            super().append(steps)

    with pytest.raises(KeyboardInterrupt):
        growing(clock, Stopping())()
    assert set(wb.timings("t").steps) == {10, 80, 640} and "Unfinished" in wb.timings("t").provenance[0]
    samples = growing(clock, seen := [])()
    assert sorted(seen) == [20, 40, 160, 320] and len(samples) == 14
    assert [table["missing"] for table in in_file(home)] == [[]]


@pytest.mark.parametrize("budget", [3, 10, 30, 60])
def test_a_budget_is_kept_by_leaving_out_what_would_not_fit(clock, handed, home, budget):
    handed(deadline=budget)
    samples = growing(clock, [])()
    assert clock.now <= budget
    [table] = in_file(home)
    lacking = {
        (cell["steps"], name) for cell, names in table["missing"] for name in names or ["scan", "loop"]
    }
    measured = set(zip(samples.steps, samples.method, strict=True))
    assert (640, "loop") in lacking and ((640, "scan") in measured or budget < 30)
    assert lacking == set(itertools.product(SIZES, ["scan", "loop"])) - measured

    handed(deadline=clock.now + 1000)
    assert len(growing(clock, [])()) == 14 and in_file(home)[0]["missing"] == []


def test_a_whole_table_is_kept_until_its_successor_is_whole(clock, handed, home):
    growing(clock, [])()
    handed(deadline=clock.now + 5, remeasure=["t"])
    growing(clock, [])()
    assert [bool(table["missing"]) for table in in_file(home)] == [False, True]
    handed(deadline=clock.now + 1000, remeasure=[])
    growing(clock, seen := [])()
    assert 10 not in seen and [table["missing"] for table in in_file(home)] == [[]]


def test_without_a_budget_no_forecast_leaves_a_cell_out(clock, handed):
    handed(timeout=1800)
    cells = [{"n": 1, "chunk": "auto"}, {"n": 10**9, "chunk": 64}]
    samples = wb.benchmark("t", lambda **_: {"flat": clock.costing(1)}, cells, repeats=1)
    assert samples.n.tolist() == [1, 10**9]


def test_a_timeout_leaves_out_a_contender_that_would_pass_it(clock):
    def race(steps):
        return {"scan": clock.costing(0.2), "loop": clock.costing(steps)}

    [samples] = schedule.measure(schedule.Plan("t", race, [{"steps": 1}, {"steps": 10}], 1, {}), timeout=30)
    assert samples[["steps", "method"]].to_numpy().tolist() == [[1, "scan"], [1, "loop"], [10, "scan"]]
