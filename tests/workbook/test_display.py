"""Numbers in prose, and what `show` makes of a function that draws."""

import base64
import io
import re

import matplotlib.image
import numpy as np
import pandas as pd
import pytest

from returnscan import workbook as wb
from returnscan.machine import device
from returnscan.workbook import curves
from returnscan.workbook.context import places, shell
from returnscan.workbook.timing import timing_file


@pytest.mark.parametrize(
    ("value", "digits", "text"),
    [
        (0.0, 2, "0"),
        (-0.0, 2, "0"),
        (0.25, 2, "0.25"),
        (-0.00123, 2, "-0.0012"),
        (9.96, 2, "10"),
        (1260, 2, "1,300"),
        (np.float32(100), 3, "100"),
        (1e-5, 2, "10⁻⁵"),
        (9.96e-8, 2, "10⁻⁷"),
        (-3.14e-12, 2, "-3.1\xa0\N{MULTIPLICATION SIGN}\xa010⁻¹²"),
        (2e9, 1, "2\xa0\N{MULTIPLICATION SIGN}\xa010⁹"),
        (-np.inf, 2, "-∞"),
        (np.nan, 2, "NaN"),
    ],
)
def test_numbers(value, digits, text):
    assert wb.number(value, digits) == text.replace("-", "\N{MINUS SIGN}")


def draw(level=2):
    figure, (first, _) = wb.subplots(1, 2, height=2)
    first.axhline(level)
    first.set_ylim(0, 4)
    return figure


@pytest.fixture
def shown(home, monkeypatch):
    outputs = []
    monkeypatch.setattr(
        "IPython.display.display", lambda data, metadata, raw: outputs.append((data, metadata))
    )
    with matplotlib.rc_context():
        wb.start(device.configuration().platform)
        yield outputs


def test_a_function_is_drawn_for_a_page_and_a_column_with_its_frames_and_data(shown):
    samples = pd.DataFrame({"seconds": [0.5, 0.25], "provenance": "Some CPU: quick profile"})
    wb.show(draw, "level", alt="A line.", timings=samples, workload="Sums.", slider={"level": [1, 2, 3]})
    [(data, metadata), (caption, _)] = shown
    assert caption["text/markdown"] == "Sums."
    facts, folder = metadata["returnscan"], places.build() / "figures"
    assert (facts["labels"], facts["start"]) == (["1", "2", "3"], 1)
    assert facts["frames"][1] == data["image/png"] and len(set(facts["frames"] + facts["column"])) == 6

    height, width, _ = matplotlib.image.imread(io.BytesIO(base64.b64decode(facts["column"][0]))).shape
    assert 3.1 < width / 220 <= 3.25 and height / 220 > 3  # The panels are stacked.
    for one in (folder, folder / "column"):
        assert (one / "level.txt").read_text() == "A line.\n\nSums.\n\nSome CPU: quick profile.\n"
        assert pd.read_csv(one / "level.csv").equals(samples)


def test_a_picture_names_the_machine_and_the_version_and_its_caption_file_the_rest(shown):
    wb.stored("t", lambda: pd.DataFrame({"seconds": [0.5]}))
    wb.show(draw, "timed", alt="A line.", timings=wb.timings("t"))
    wb.show(draw, "other", alt="A line.", data=pd.DataFrame({"x": [1]}), workload="In float32.")
    folder = places.build() / "figures"
    picture, caption = ((folder / f"timed.{kind}").read_text() for kind in ("svg", "txt"))
    assert re.sub(r"(AVX\S+) kernel", r"\1", wb.hardware()) + "; returnscan " in picture
    assert all(detail in caption and detail not in picture for detail in ("this machine", "commit"))
    assert "In float32." in (folder / "other.svg").read_text()
    assert (folder / "other.csv").read_text().split() == ["x", "1"]


def test_a_live_kernel_says_how_to_get_the_files(shown, monkeypatch):
    remarks = []
    monkeypatch.setattr(shell, "is_live", lambda: True)
    monkeypatch.setattr(shell, "remark", remarks.append)
    wb.show(draw, "level", alt="A line.")
    assert "`make figures`" in remarks[0] and "build/figures/level.pdf" in remarks[0]
    assert not (places.build() / "figures").exists()


@pytest.mark.parametrize("slider", [{"height": [2]}, {"level": [1, 3]}, {"level": [2], "other": [2]}])
def test_a_slider_that_does_not_fit_the_function_is_refused(shown, slider):
    with pytest.raises(ValueError, match="one argument of the drawing function"):
        wb.show(draw, "level", alt="A line.", slider=slider)


def test_a_function_that_returns_no_figure_is_refused(shown):
    with pytest.raises(TypeError, match="a function that returns one, not NoneType"):
        wb.show(lambda: None, "level", alt="A line.")


def test_each_piece_of_hardware_is_drawn_once(home):
    columns, rows = ["T", "B", "steps", "method", "seconds"], [[8, 1, 8, "auto", 1.0]]
    table = timing_file.Table("gae", "quick", {}, {}, None, columns, rows)
    files = {
        "data/timings/a": device.Configuration("cpu", "Chip", "f1m1", 1, "avx2"),
        "data/timings/b": device.Configuration("cpu", "Chip", "f1m1", 2, "avx2"),
        "data/timings/c": device.Configuration("gpu", "Card (40 GB)"),
        "data/timings/copy": device.Configuration("gpu", "Card (40 GB)"),
        "data/timings/d": device.Configuration("gpu", "Card (80 GB)"),
        "build/timings/e": device.Configuration("cpu", "Chip", "f1m1", 2, "avx2"),
        "build/timings/f": device.Configuration("cpu", "Chip", "f1m2", 8),
    }
    for name, configuration in files.items():
        timing_file.write(home / f"{name}.json", configuration, [table])
    found = curves.real_devices(curves.load("gae"))
    assert found["file"].tolist() == [
        "b.json",
        "c.json",
        "d.json",
        "f.json",
    ]


def test_of_two_runs_on_one_configuration_the_newer_is_drawn(home):
    columns, rows = ["T", "B", "steps", "method", "seconds"], [[8, 1, 8, "auto", 1.0]]
    for name, day in {"a": "2026-01-01", "b": "2026-03-01", "c": "2026-02-01"}.items():
        table = timing_file.Table("gae", "quick", {}, {}, None, columns, rows, measured_at=day)
        timing_file.write(home / f"data/timings/{name}.json", device.Configuration("gpu", "Card"), [table])
    assert curves.real_devices(curves.load("gae"))["file"].tolist() == ["b.json"]


def test_every_known_contender_has_a_marker_of_its_own():
    markers = [curves.style(name)["marker"] for name in wb.COLOURS]
    assert len(set(markers)) == len(markers)
