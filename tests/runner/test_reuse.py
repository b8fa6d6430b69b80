"""Which timings a real kernel is given: live, under plain papermill, and under the runner."""

import json
import os
import shutil
import subprocess
import sys

import nbformat
import pandas as pd
from jupyter_client.manager import run_kernel

from returnscan.cli import main
from returnscan.machine import installation
from returnscan.runner import execution
from returnscan.workbook.context import places

SETUP = """
import time, matplotlib.pyplot as plt, pandas as pd
from returnscan import workbook as wb
def measure():
    return pd.DataFrame({"stamp": [time.time()], "work": [work()]})
"""
STORE = 'first, second = wb.stored("first", measure), wb.stored("second", measure)'
DRAW = 'plt.plot([0, first.stamp[0] % 1]); wb.show(plt.gcf(), "line", alt="A line", timings=first)'


def stored(home):
    [path] = (home / "build/timings").iterdir()
    return {table["name"]: table["rows"][0] for table in json.loads(path.read_text())["tables"]}


def run(*arguments, **environment):
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, env=os.environ | environment)


def test_an_edit_to_what_is_timed_measures_again_and_one_to_the_drawing_does_not(
    home, write_notebook, capsys
):
    (home / "imported.py").write_text("def one(): return 1")
    (home / "script.py").write_text("class Ten: value = 10")
    work = "from imported import one\n%run script.py\ndef work(): return one() + Ten.value"
    write_notebook("01_a", "", SETUP, work, STORE)
    assert main(["figures"]) == 0
    before = stored(home)

    write_notebook("01_a", "", SETUP, work, STORE, DRAW)
    assert main(["figures", "--remeasure", "second"]) == 0
    assert stored(home)["first"] == before["first"] and stored(home)["second"] != before["second"]
    assert (
        main(["figures", "--remeasure", "frist"]) == 1
        and "there are first, second" in capsys.readouterr().err
    )

    write_notebook("01_a", "", SETUP, work + " + 100", STORE)
    assert main(["figures"]) == 0 and stored(home)["first"][1] == 111
    (home / "imported.py").write_text("def one(): return 1 + 1")
    assert main(["figures"]) == 0 and stored(home)["first"][1] == 112
    (home / "script.py").write_text("class Ten: value = 20")
    assert main(["figures"]) == 0 and stored(home)["first"][1] == 122


def test_two_measurements_under_one_name_in_one_cell_are_told_apart(home, write_notebook):
    both = 'found = [wb.stored("t", lambda: pd.DataFrame({"x": [x]})).x[0] for x in (1, 2)]'
    write_notebook("01_a", "", SETUP, both, "assert found == [1, 2]")
    assert main(["figures"]) == 0


def test_a_module_saved_during_its_measurement_is_measured_again(home, write_notebook):
    (home / "imported.py").write_text("VALUE = 1")
    work = "import imported\ndef work(): open('imported.py', 'w').write('VALUE = 22'); return imported.VALUE"
    write_notebook("01_a", "", SETUP, work, STORE)
    assert main(["figures"]) == 0 and stored(home)["first"][1] == 1
    assert main(["figures"]) == 0 and stored(home)["first"][1] == 22


def test_an_edit_to_the_library_measures_again(home, write_notebook, tmp_path):
    shutil.copytree(installation.PACKAGE, tmp_path / "lib/returnscan")
    # An editable install is found before the path is searched, so its finder is taken out.
    finder = (
        "import sys; sys.meta_path[:] = [f for f in sys.meta_path if 'ScikitBuild' not in type(f).__name__]"
    )
    (tmp_path / "lib/sitecustomize.py").write_text(finder)
    work = "import returnscan\ndef work(): return getattr(returnscan, 'EDITED', 0)"
    write_notebook("01_a", "", SETUP, work, STORE)
    run("returnscan", "figures", PYTHONPATH=str(tmp_path / "lib"))
    with (tmp_path / "lib/returnscan/__init__.py").open("a") as file:
        file.write("EDITED = 1\n")
    run("returnscan", "figures", PYTHONPATH=str(tmp_path / "lib"))
    assert stored(home)["first"][1] == 1


def test_a_live_kernel_always_measures_and_writes_no_figure(home):
    stamps = set()
    for _ in range(2):
        with run_kernel(kernel_name="python3", cwd=home) as kernel:
            for cell in (SETUP, "def work(): return 1", STORE, DRAW):
                assert kernel.execute_interactive(cell, timeout=300)["content"]["status"] == "ok"
        stamps.add(stored(home)["first"][0])
    assert len(stamps) == 2 and not (home / "build/figures").exists()


def test_plain_papermill_writes_figures_and_the_same_ones_twice(home, write_notebook, tmp_path):
    source = shutil.copy(write_notebook("01_a", "", SETUP, "def work(): return 1", STORE, DRAW), tmp_path)
    files = []
    for _ in range(2):
        run("papermill", source, "out.ipynb")
        files.append((home / "build/figures/line.png").read_bytes())
        assert {path.name for path in (home / "build/figures").iterdir()} == {
            "line.csv",
            "line.txt",
            "line.png",
            "line.svg",
            "line.pdf",
        }
        shutil.rmtree(home / "build/figures")
    assert files[0] == files[1] and "Reused `first`" in (home / "out.ipynb").read_text()


def test_the_curves_follow_the_grid_last_run_or_the_device_asked_for(home):
    for name in ("notebooks/04_measurement.ipynb", "notebooks/05_timing_curves.ipynb"):
        shutil.copy(places.shipped() / name, home / name)
    shutil.copytree(places.shipped() / "data/profiles", home / "data/profiles", dirs_exist_ok=True)
    shutil.copy(
        places.shipped() / "data/timings/amd-epyc-f26m2-1-core-avx-512-kernel.json", home / "data/timings"
    )

    def answer(*options):
        assert main(["figures", "05", "--profile", "tiny", *options]) == 0
        outputs = execution.outputs(nbformat.read(home / "build/notebooks/05_timing_curves.ipynb", 4))
        said = [o.data["text/markdown"] for o in outputs if "text/markdown" in o.get("data", {})]
        return " ".join(text for text in said if "times the speed of" in text)

    for shapes in ("[[8]]", "[[4], [2]]", "[[8]]"):
        grid = ["-p", f"shapes={shapes}", "-p", "episodes=[1]", "-p", "max_lengths=[3]", "-p", "repeats=2"]
        assert main(["figures", "04", "--profile", "tiny", *grid]) == 0
    assert "the 1 shape timed there" in (here := answer()) and "(this machine" in here
    assert set(pd.read_csv(home / "build/figures/gae_predicted.csv").source) == {"fresh"}
    there = answer("-p", "describe=family 26 1 core")
    assert "On large arrays" in there and "on AMD EPYC Zen 5, 1 core" in there
