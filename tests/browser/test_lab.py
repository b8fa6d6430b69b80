"""JupyterLab on loopback: the sliders of the exploring notebook are live."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect

from returnscan.workbook import places

NOTEBOOK = "14_explore.ipynb"
PATIENCE = 240  # seconds


@pytest.fixture
def lab(tmp_path):
    """The address of the notebook in a server of its own, which works on a copy."""
    shutil.copy(places.shipped() / "notebooks" / NOTEBOOK, tmp_path)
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


def test_moving_a_slider_changes_the_plot(browser, lab):
    with browser.new_context(viewport={"width": 1300, "height": 6000}) as context:
        context.set_default_timeout(PATIENCE * 1000)
        page = context.new_page()
        page.goto(lab)
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")

        slider = page.locator(".widget-slider", has=page.get_by_text("gamma", exact=True)).first
        plot = page.locator(".jp-OutputArea-output", has=slider).locator("img").first
        expect(plot).to_be_visible(timeout=PATIENCE * 1000)
        before = plot.evaluate("image => image.decode().then(() => image.src)")
        value = slider.locator(".widget-readout").inner_text()

        track = slider.locator(".noUi-base")
        track.click(position={"x": track.bounding_box()["width"] / 4, "y": 1})
        expect(slider.locator(".widget-readout")).not_to_have_text(value)
        page.wait_for_function(
            "([area, before]) => (area.querySelector('img')?.src ?? before) !== before",
            arg=[page.locator(".jp-OutputArea-output", has=slider).first.element_handle(), before],
        )
        assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']").all_inner_texts() == []
