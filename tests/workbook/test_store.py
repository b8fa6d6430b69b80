import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from returnscan import workbook as wb
from returnscan.machine import device
from returnscan.workbook import curves
from returnscan.workbook.context import places, provenance
from returnscan.workbook.timing import contention, store, timing_file

FROZEN = (Path(__file__).parent / "timings_version_1.json").read_text()


def table(seconds):
    return lambda: pd.DataFrame({"seconds": [seconds]})


@pytest.fixture
def headless(home, monkeypatch):
    """As in a notebook that a program runs, whose cells do not change."""
    monkeypatch.setattr(provenance, "caller", lambda: "the same cells")


def never():
    raise AssertionError("measured again")


def test_a_version_1_file_opens(home):
    (home / "data/timings/old.json").write_text(FROZEN)
    found = wb.timings("gae")
    assert found[["T", "method", "seconds"]].to_numpy().tolist() == [
        [10, "serial", 1.0],
        [10, "native", 0.25],
        [4, "serial", 2.0],
    ]
    assert found.loc[0, list(store.DEVICE_COLUMNS)].tolist() == [
        *("Test fixture, 4 cores, AVX2 kernel", "committed", "old.json", "cpu", "Test fixture", 4, "avx2"),
        *("full", "0.10.2", "0123456789"),
    ]


def test_a_table_is_measured_once_and_comes_back_the_same(home, headless, capsys):
    frame = pd.DataFrame(
        {"n": [1, 2**60], "x": [0.1 + 0.2, np.nan], "name": ["é", "b"], "ok": [True, False], "y": [np.inf, 1]}
    )
    pd.testing.assert_frame_equal(wb.stored("t", lambda: frame, sizes=(1, 2), name="a"), frame)
    pd.testing.assert_frame_equal(wb.stored("t", never, name="a", sizes=np.array([1, 2])), frame)
    [path] = (home / "build/timings").iterdir()
    [entry] = json.loads(path.read_text())["tables"]
    assert entry["versions"]["numpy"] == np.__version__ and entry["code"]["library"] == provenance.LIBRARY
    assert abs(pd.Timestamp(entry["measured_at"]) - pd.Timestamp.now("UTC")) < pd.Timedelta(hours=1)
    first, second = capsys.readouterr().err.splitlines()
    assert (
        first.startswith("Measured") and second.startswith("Reused") and entry["measured_at"][:10] in second
    )


def test_a_plain_program_always_measures(home):
    assert [wb.stored("t", table(seconds)).seconds[0] for seconds in (1.0, 2.0)] == [1.0, 2.0]


@pytest.mark.parametrize("change", ["library", "flags", "data", "package"])
def test_a_table_is_not_served_for_other_code(home, headless, monkeypatch, change):
    wb.stored("t", table(1.0))
    if change == "library":
        monkeypatch.setattr(provenance, "LIBRARY", "edited")
        assert wb.timings("t").device[0].endswith("(this machine, earlier code)")
    elif change == "flags":
        monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false")
    elif change == "data":
        (home / "data/episodes.csv").touch()
    else:
        (home / "site/mine-1.0.dist-info").mkdir(parents=True)
        (home / "site/mine-1.0.dist-info/RECORD").write_text("mine.py,sha256=abc,3")
        monkeypatch.syspath_prepend(home / "site")
    assert wb.stored("t", table(2.0)).seconds[0] == 2.0


def test_other_cells_keep_their_own_table_until_the_library_changes(home, monkeypatch):
    for cells, measure, seconds in [("A", table(1.0), 1), ("B", table(2.0), 2), ("A", never, 1)]:
        monkeypatch.setattr(provenance, "caller", lambda cells=cells: cells)
        assert wb.stored("t", measure).seconds[0] == wb.timings("t").seconds[0] == seconds
    monkeypatch.setattr(provenance, "LIBRARY", "edited")
    wb.stored("t", table(3.0))
    assert len(timing_file.read(next((home / "build/timings").iterdir()))[1]) == 1


def test_a_version_1_table_is_kept_whole_but_not_served(home, headless):
    configuration, [old] = timing_file.read(Path(__file__).parent / "timings_version_1.json")
    path = home / f"build/timings/{device.configuration().slug}.json"
    timing_file.write(path, configuration, [old._replace(profile="quick"), old._replace(name="other")])
    assert wb.stored("gae", table(7.0), **old.settings).seconds.tolist() == [7.0]
    assert timing_file.read(path)[1][1][:7] == old._replace(name="other")[:7]


@pytest.mark.parametrize(
    "path", sorted((places.shipped() / "data/timings").glob("*.json")), ids=lambda p: p.stem
)
def test_a_committed_file_opens_whole_under_its_own_name(path):
    configuration, tables = timing_file.read(path)
    assert configuration.slug == path.stem.partition("_")[0]  # An older run is kept under a suffix.
    assert [t.frame().shape[0] for t in tables] == [
        len(t["rows"]) for t in json.loads(path.read_text())["tables"]
    ]


def test_a_tables_own_columns_are_not_written_over(home):
    wb.stored("t", lambda: pd.DataFrame({"disturbed": ["mine"]}))
    assert wb.timings("t").disturbed.tolist() == ["mine"]


def test_labels_tell_processors_apart():
    labels = [device.Configuration("cpu", "AMD EPYC", model, 2, "avx2").label for model in ("f25m1", "f27m3")]
    assert labels == [f"AMD EPYC {name}, 2 cores, AVX2 kernel" for name in ("Zen 3", "family 27 model 3")]


def test_an_unknown_name_is_pointed_out(home):
    (home / "data/timings/old.json").write_text(FROZEN)
    with pytest.warns(UserWarning, match="no device has a table 'gea'; there are gae"):
        assert wb.timings("gea").empty


@pytest.mark.parametrize(("steal", "others", "marked"), [(0, 0.2, False), (3, 0, True), (0, 3, True)])
def test_a_disturbed_table_is_marked_wherever_it_is_drawn(home, monkeypatch, capsys, steal, others, marked):
    import matplotlib.pyplot as plt

    monkeypatch.setattr(contention, "_counters", iter([(0, 0, 0), (10, steal, others)]).__next__)
    samples = wb.stored("t", table(1.0))
    everywhere = wb.timings("t")
    assert everywhere.disturbed[0] == everywhere.device[0].endswith("disturbed)") == marked
    for drawn in (samples, everywhere, [samples, everywhere], None):
        figure = plt.figure()
        wb.show(figure, "figure", alt="Nothing", timings=drawn)
        words = " ".join(" ".join(text.get_text() for text in figure.texts).split())
        assert ("DISTURBED: other work" in words) == marked
        assert drawn is None or wb.hardware().removesuffix(" kernel") in words
    with pytest.raises(ValueError, match="or a list of them"):
        wb.show(plt.figure(), "figure", alt="Nothing", timings=pd.concat([samples, everywhere]))
    capsys.readouterr()
    wb.answer("Fast.")
    assert ("DISTURBED" in capsys.readouterr().out) == marked


@pytest.mark.skipif(not Path("/proc/stat").exists(), reason="only Linux counts")
def test_contention_counts_other_processes_and_the_host_but_not_this_one(monkeypatch):
    def read(busy, steal, own, clock):
        ticks = os.sysconf("SC_CLK_TCK")
        cores = "".join(f"cpu{n} {busy * ticks} 0 0 5 0 0 0 {steal * ticks} 0 0\n" for n in (0, 1))
        monkeypatch.setattr(
            Path, "read_text", lambda _: f"cpu 1 1\n{cores}cpu2 {99 * clock} 0 0 0 0 0 0 0\nintr 1"
        )
        monkeypatch.setattr(os, "times", lambda: (own, 0, 0, 0, 0))
        monkeypatch.setattr(contention.time, "monotonic", lambda: clock)

    with contention.watch(real := {}):
        pass
    assert set(real) == {"steal", "others"}
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    read(busy=100, steal=7, own=50, clock=1)
    with contention.watch(shares := {}):
        read(busy=108, steal=8, own=60, clock=11)
    assert shares == {"steal": 0.1, "others": 0.3}


def test_settings_and_profiles_keep_tables_apart_and_the_last_used_is_drawn(headless, handed):
    wb.stored("t", table(1.0), size=1)
    assert wb.stored("t", table(2.0), size=2).seconds[0] == 2.0
    handed(profile="tiny")
    assert wb.stored("t", table(3.0), size=1).seconds[0] == 3.0
    assert wb.timings("t").seconds.tolist() == [3.0]
    handed(profile="quick")
    assert wb.timings("t").seconds.tolist() == [2.0]
    assert wb.stored("t", never, size=1).seconds[0] == 1.0
    assert wb.timings("t").seconds.tolist() == [1.0]


def test_a_tiny_table_is_never_drawn_in_another_profile(home):
    (home / "data/timings/tiny.json").write_text(FROZEN.replace('"full"', '"tiny"'))
    assert wb.timings("gae").empty


def test_devices_stand_side_by_side_under_their_own_labels(home):
    for name in ("a", "b"):
        (home / f"data/timings/{name}.json").write_text(FROZEN)
    wb.stored("gae", table(9.0))
    label = "Test fixture, 4 cores, AVX2 kernel"
    assert wb.timings("gae").device.unique().tolist() == [
        label,
        f"{label} [b]",
        f"{wb.hardware()} (this machine)",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (FROZEN[:300], "line"),
        ("", "Expecting value"),
        ("[]", "not a returnscan timing file"),
        (FROZEN.replace('"version": 1', '"version": 2'), "version is 2"),
        (FROZEN.replace('"columns"', '"cols"'), "'columns' is missing"),
        (FROZEN.replace("0,0.25,", "0,"), "row 2"),
        (FROZEN.replace("0.25", '"fast"'), "'fast' for seconds"),
        (FROZEN.replace("0.25", "-1"), "-1 for seconds"),
        (FROZEN.replace('"commit"', '"contention": 3, "commit"'), "cannot be read"),
        (FROZEN.replace('"commit"', '"used_at": 3, "commit"'), "text for its name and dates"),
        (FROZEN.replace('"steps"', '"size"'), "positive T, B, steps"),
    ],
    ids=range(11),
)
def test_a_damaged_file_is_named_and_the_rest_are_read(home, capsys, text, cause):
    (home / "data/timings/bad.json").write_text(text)
    (home / "data/timings/good.json").write_bytes(b"\xef\xbb\xbf" + FROZEN.replace("\n", "\r\n").encode())
    assert set(curves.load("gae").file) == {"good.json"}
    message = capsys.readouterr().err
    assert "bad.json" in message and cause in message


def test_a_damaged_store_is_not_written_over(home):
    wb.stored("t", table(1.0))
    [path] = (home / "build/timings").iterdir()
    path.write_text("{")
    with pytest.raises(ValueError, match=path.name):
        wb.stored("u", table(1.0))
    assert path.read_text() == "{"


def test_a_bad_measurement_is_refused_and_not_stored(home):
    with pytest.raises(TypeError, match="DataFrame"):
        wb.stored("t", lambda: [1.0])
    with pytest.raises(TypeError, match="measure is a DataFrame; pass the function"):
        wb.stored("t", table(1.0)())
    with pytest.raises(ValueError, match="rename"):
        wb.stored("t", lambda: pd.DataFrame({"device": [1]}))
    assert not (home / "build").exists()


def test_timings_in_another_folder_leave_this_machines_alone(home):
    wb.stored("t", table(1.0))
    with wb.timings_in(home / "apart"):
        wb.stored("t", table(2.0))
        assert wb.timings("t").seconds.tolist() == [2.0]
    assert wb.timings("t").seconds.tolist() == [1.0] and len(list(home.glob("apart/*.json"))) == 1

    with wb.timings_in(home / "apart", budget=1e-9):
        assert wb.benchmark("late", lambda: pytest.fail("a cell was begun after the budget")).empty
    with pytest.raises(ValueError, match="budget is 0"), wb.timings_in(home, budget=0):
        pass
