import shutil

import numpy as np
import pandas as pd
import pytest

from returnscan.machine import device
from returnscan.workbook import curves
from returnscan.workbook.context import places


def test_crossovers_on_differing_grids():
    flat = pd.Series(30.0, [1, 1000])
    rising = pd.Series([2.0, 20, 200, 2e5], [2, 20, 200, 2e5])
    assert curves.crossovers(rising, flat) == [pytest.approx((30, 30))]
    assert curves.crossovers(rising, flat[:1]) == []  # nothing is extrapolated
    assert curves.crossovers(pd.Series([29.0, 31, 29], [1, 10, 100]), flat) == []  # noise


@pytest.mark.parametrize(("slowest", "rings"), [(1.5, 1), (2.5, 0)])
def test_a_crossover_is_ringed_only_where_the_spreads_separate(slowest, rings):
    x = [1, 1, 1, 100, 100, 100]
    seconds = {"serial": [2.0] * 6, "native": [0.9, 1, slowest, 3.9, 4, 4.1]}
    samples = pd.concat(pd.DataFrame({"x": x, "y": y, "method": m, "by": ""}) for m, y in seconds.items())
    figure = curves.panels(samples, x="x", y="y", by="by", xlabel="", ylabel="", versus="serial")
    found = [line.get_xydata()[0] for line in figure.axes[0].lines if line.get_label() == "crossover"]
    assert [tuple(point) for point in found] == [pytest.approx((10, 2))] * rings


@pytest.mark.parametrize(
    ("a", "b", "leader"),
    [([1, 2], [3, 4], "a"), ([5, 6], [3, 4], "b"), ([1, 1, 3.5], [3, 4, 4], None), ([1], [3], None)],
)
def test_a_lead_needs_spreads_that_separate(a, b, leader):
    assert (
        curves.leader(pd.DataFrame({"method": ["a"] * len(a) + ["b"] * len(b), "seconds": a + b})) == leader
    )


def test_the_spread_is_the_range_of_few_samples_and_drops_the_tails_of_many():
    assert curves.spread(np.arange(10)) == (0, 9) and curves.spread(np.arange(101)) == (10, 90)


def test_speedup_compares_within_a_cell():
    samples = pd.DataFrame({"n": [1, 1, 2, 2, 3], "method": list("ababb"), "seconds": [4, 2, 3, 6, 1]})
    assert curves.speedup(samples, "a", ["n"]).speedup.tolist() == [1, 2, 1, 0.5]
    assert curves.speedup(samples[:0], "a", ["n"]).groupby("n").speedup.median().empty


def test_real_devices_of_a_table_without_its_processors(home):
    shutil.copytree(places.shipped() / "data/timings", home / "data/timings", dirs_exist_ok=True)
    samples = curves.load("gae")
    chosen = curves.real_devices(samples)
    assert 1 < chosen.device.nunique() < samples.device.nunique()
    assert curves.real_devices(samples[["device", "seconds"]]).equals(chosen[["device", "seconds"]])


def test_the_device_to_describe():
    rows = [
        ("X, 1 core", "x-1.json", "committed", "", 1),
        *(("X, 12 cores", "x-12.json", "committed", "", steps) for steps in (1, 2)),
        ("Y (this machine)", "y.json", "fresh", "2026-02", 1),
        ("Z (this machine)", "z.json", "fresh", "2026-01", 1),
    ]
    samples = pd.DataFrame(rows, columns=["device", "file", "source", "used_at", "steps"])
    assert curves.describe(samples) == "Y (this machine)" and curves.describe(samples[:3]) == "X, 12 cores"
    samples.loc[5] = ["Recorded here", f"{device.configuration().slug}.json", "committed", "2026-03", 1]
    assert curves.describe(samples) == "Recorded here"
    assert curves.describe(samples, "x 1") == curves.describe(samples, "x-1.json") == "X, 1 core"
    for wanted, message in {"X": "fits 2 devices", "H100": "fits 0 devices.*Z"}.items():
        with pytest.raises(ValueError, match=message):
            curves.describe(samples, wanted)


def test_a_curve_joins_only_shapes_that_differ_in_one_dimension():
    shapes = [(9, 1), (99, 1), (128, 8), (2048, 64), (128, 4096), (256, 8), (256, 8)]
    parts = curves.curves_of(pd.DataFrame(shapes, columns=["T", "B"]))
    assert {label: rows["size"].tolist() for label, rows in parts.items()} == {
        "steps on a tape, T": [9, 99],
        "columns of 128 steps, B": [8, 4096],
    }


def test_the_newest_run_leads_and_names_its_version(home):
    shutil.copytree(places.shipped() / "data/timings", home / "data/timings", dirs_exist_ok=True)
    runs = curves.newest_first(curves.load("gae")).drop_duplicates("device")
    dates = runs.measured_at.tolist()
    assert dates == sorted(dates, reverse=True) and dates[0] and not dates[-1]
    newer, older = runs[runs.processor == "Intel Xeon Ice Lake"].itertuples()
    assert newer.library_version == "0.3.0"
    assert older.provenance.endswith("returnscan 0.1.0, commit d9843ad314")


def test_each_new_contender_keeps_a_colour_and_a_marker_of_its_own():
    names = [*curves.MARKERS, *(f"mine {number}" for number in range(12))]
    styles = [curves.style(name) for name in names]
    assert (
        len({style["color"] for style in styles}) == len({style["marker"] for style in styles}) == len(names)
    )
    assert curves.style("mine 3") == styles[-9]


def test_standings_name_the_faster_side_only_where_the_spreads_separate():
    seconds = {
        1: {"loop": [1, 1], "a": [4, 4], "b": [2, 2]},
        2: {"loop": [5, 7], "a": [2, 2], "b": [9, 9]},
        3: {"loop": [1, 3], "a": [2, 2]},
        4: {"loop": [1, 1]},
    }
    rows = [(n, method, x) for n, cell in seconds.items() for method, own in cell.items() for x in own]
    found = curves.standings(pd.DataFrame(rows, columns=["n", "method", "seconds"]), ["loop"], "n")
    assert found.values.tolist() == [[1, "b", 0.5, "loop"], [6, "a", 3, "a"], [2, "a", 1, ""]]
