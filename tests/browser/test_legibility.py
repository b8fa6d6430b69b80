"""Figures at the sizes of a paper, and pages on a phone, on a desk and in print."""

import re

import nbformat
import pandas as pd
import pytest

from returnscan.runner import execution, parameters
from returnscan.workbook.context import places

BUILD = places.build()
STEMS = [source.stem for source in parameters.notebooks()]
# These draw a schedule, and hold no data.
DIAGRAMS = {"start_doubling", "operator_tree", "operator_schedules", "family_window"}
OF_ERRORS = ("verification_", "precision_errors")
# Each element that hides some of its contents, and the cue that it shows.
TOO_WIDE = """() => [...document.querySelectorAll("main *")]
    .filter(x => x.checkVisibility() && getComputedStyle(x).overflowX != "visible" && x.tagName != "IMG")
    .filter(x => x.scrollWidth > x.clientWidth + 1)
    .map(x => ({kind: x.className, text: x.textContent.slice(0, 60),
                cue: getComputedStyle(x, "::before").content}))"""
# A column's version has 220 pixels to the inch, and a page's 150.
PIXELS_PER_POINT = """all => all.filter(x => x.checkVisibility())
    .map(x => x.width / x.naturalWidth * (x.currentSrc == x.src ? 150 : 220) / 72)"""


def figures(stem):
    notebook = nbformat.read(BUILD / "notebooks" / f"{stem}.ipynb", 4)
    facts = (output.get("metadata", {}).get("returnscan", {}) for output in execution.outputs(notebook))
    return [one["figure"] for one in facts if "figure" in one]


@pytest.mark.parametrize("stem", STEMS)
@pytest.mark.parametrize(("folder", "inches"), [("figures", 6.75), ("figures/column", 3.25)])
def test_every_figure_fits_a_paper_with_text_of_seven_points(stem, folder, inches):
    assert figures(stem)
    for name in figures(stem):
        drawing = (BUILD / folder / f"{name}.svg").read_text()
        assert 0.8 * inches < float(re.search(r'width="([\d.]+)pt"', drawing)[1]) / 72 <= inches, name
        # matplotlib draws each text at 100 points, and scales it.
        sizes = re.findall(r"<!-- .*? -->\s*<g [^>]*scale\(([\d.]+) -", drawing, re.DOTALL)
        assert 100 * min(map(float, sizes)) >= 7, name
        assert (BUILD / folder / f"{name}.pdf").stat().st_size
        assert not re.search("this machine|not recorded|commit ", drawing), name
        assert name in DIAGRAMS or len(pd.read_csv(BUILD / folder / f"{name}.csv")), name
        if name.startswith(OF_ERRORS):
            small_print = " ".join(re.findall(r"<!-- (.*?) -->", drawing))
            assert re.search(r"relative to .* float(32|64).* cores?", small_print), name
        caption = (BUILD / folder / f"{name}.txt").read_text()
        if re.search(r"profile, .*commit", caption):
            assert "float32" in caption, f"{name} names no workload"
            assert re.search(r"returnscan \d", drawing), f"{name} names no version"
            assert "seconds" in pd.read_csv(BUILD / folder / f"{name}.csv"), name


@pytest.mark.parametrize("stem", STEMS)
@pytest.mark.parametrize("width", [390, 768, 1024, 1280])
def test_nothing_is_too_small_or_cut_off_without_a_cue(offline_page, stem, width):
    page = offline_page
    page.set_viewport_size({"width": width, "height": 800})
    page.goto((BUILD / "html" / f"{stem}.html").as_uri())
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert 7 * min(page.eval_on_selector_all("picture img", PIXELS_PER_POINT)) >= 9.5
    too_wide = page.evaluate(TOO_WIDE)
    assert [x for x in too_wide if "scroll" not in x["cue"]] == []
    assert [x for x in too_wide if x["kind"] == "equation" and width > 390] == []
    # Chromium stretches a brace wrongly at some widths, so that it misses a term.
    assert not re.search("[\N{TOP CURLY BRACKET}\N{BOTTOM CURLY BRACKET}]", page.inner_text("main"))


@pytest.mark.parametrize("stem", STEMS)
def test_nothing_is_cut_off_in_print(offline_page, stem):
    offline_page.set_viewport_size({"width": 700, "height": 1000})  # A4, less its margins
    offline_page.emulate_media(media="print")
    offline_page.goto((BUILD / "html" / f"{stem}.html").as_uri())
    assert offline_page.evaluate(TOO_WIDE) == []
