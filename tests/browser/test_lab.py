"""JupyterLab on loopback: the exploring notebook after Run All, on a reader's file."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import time

import nbformat
import pytest
from playwright.sync_api import expect

from returnscan.machine import files
from returnscan.workbook.context import places

NOTEBOOK = "notebooks/14_explore.ipynb"
PATIENCE = 240  # seconds
# Shorter than the default step, with no values, and a reward that must be named.
LOG = "gain,terminated,truncated\n1,0,0\n2,1,0\n1,0,0\n1,0,0\n5,0,1\n3,1,0\n"
PARAMETERS = '\npath, options = "logs/mine.csv", {"reward": "gain"}'


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """The address of the notebook in a server of its own, which works on a copy."""
    tmp_path, notebook = tmp_path_factory.mktemp("lab"), nbformat.read(places.shipped() / NOTEBOOK, 4)
    notebook.cells[1].source += PARAMETERS
    files.write_whole(tmp_path / NOTEBOOK, nbformat.writes(notebook))
    files.write_whole(tmp_path / "logs/mine.csv", LOG)
    folders = {f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    token = secrets.token_hex()
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"),
        *("--LabApp.news_url=", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    server = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options],
        cwd=tmp_path,
        env=os.environ | folders | {"JUPYTER_TOKEN": token},
    )
    try:
        deadline = time.monotonic() + PATIENCE
        while not (tmp_path / "RUNTIME" / f"jpserver-{server.pid}-open.html").exists():
            assert server.poll() is None and time.monotonic() < deadline, "JupyterLab did not start"
            time.sleep(0.2)
        running = json.loads((tmp_path / "RUNTIME" / f"jpserver-{server.pid}.json").read_text())
        yield f"{running['url']}lab/tree/{NOTEBOOK}?token={token}"
    finally:
        server.terminate()
        server.wait(60)


@pytest.fixture(scope="module")
def page(browser, lab):
    """The notebook after Run All. A test leaves the controls that other tests read as it found them."""
    with browser.new_context(viewport={"width": 1300, "height": 9000}) as context:
        context.set_default_timeout(PATIENCE * 1000)
        expect.set_options(timeout=PATIENCE * 1000 / 4)
        page = context.new_page()
        page.goto(lab)
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")
        expect(page.locator(".jp-OutputArea-output", has_text="caused 0 compilations")).to_be_visible()
        yield page
        assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']").all_inner_texts() == []


def control(page, name):
    return page.locator(".widget-inline-hbox", has=page.get_by_text(name, exact=True))


def readout(page, name):
    return control(page, name).locator(".widget-readout")


def slide(page, name, share):
    track = control(page, name).locator(".noUi-base")
    track.click(position={"x": (track.bounding_box()["width"] - 1) * share, "y": 1})


@contextlib.contextmanager
def redrawing(page):
    """The block must change the picture of the credit."""
    plot = page.locator(".jp-OutputArea-output", has=control(page, "gamma")).locator("img")
    before = plot.evaluate("image => image.decode().then(() => image.src)")
    yield
    expect(plot).not_to_have_attribute("src", before)


def test_the_controls_stand_where_the_parameters_say(page):
    page.wait_for_timeout(1000)  # a value that the browser sends back comes late
    found = {name: readout(page, name).inner_text() for name in ("gamma", "lam", "n", "step")}
    assert found == {"gamma": "0.990", "lam": "0.95", "n": "10", "step": "2"}


def test_a_readers_file_opens_with_its_own_episodes_and_endings(page):
    expect(page.locator(".jp-OutputArea-output", has_text="3 episodes, 6 steps")).to_be_visible()
    files, episode = control(page, "trajectory").locator("select"), control(page, "episode").locator("input")
    expect(files).to_have_value("mine.csv")
    expect(episode).to_have_value("1")
    expect(page.get_by_label("as logged")).to_be_checked()
    with redrawing(page):
        page.get_by_label("terminated", exact=True).check()
    with redrawing(page):
        episode.fill("2")
        episode.press("Enter")
    with redrawing(page):
        files.select_option("cartpole")
    expect(episode).not_to_have_attribute("max", "2")
    with redrawing(page):
        files.select_option("mine.csv")
    expect(episode).to_have_value("1")


def test_the_rounds_end_with_the_schedule(page):
    slide(page, "rounds", 1)
    expect(readout(page, "rounds")).to_have_text("4")
    control(page, "schedule").locator("select").select_option("serial")
    expect(control(page, "rounds").get_by_role("slider")).to_have_attribute("aria-valuemax", "11.0")


def test_moving_a_slider_changes_the_plot(page):
    with redrawing(page):
        slide(page, "gamma", 1 / 4)
    expect(readout(page, "gamma")).not_to_have_text("0.990")
    readout(page, "gamma").fill("0.99")
    readout(page, "gamma").press("Enter")
