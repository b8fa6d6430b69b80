"""The runner, through the command line, on small notebooks and real kernels."""

import json
from pathlib import Path

import nbformat
import pytest

from returnscan.cli import main
from returnscan.runner import execution

DRAW = """
import time, matplotlib.pyplot as plt, pandas as pd
from returnscan import workbook as wb
wb.start(device)
table = wb.stored("clock", lambda: pd.DataFrame({"seconds": [time.time() % 1]}))
plt.plot([0, table.seconds[0]])
wb.show(plt.gcf(), "line", alt="A line")
wb.answer("It rises by 1.5 steps. It is straight.")
"""
# Writes where wb.output would, without the cost of importing JAX.
WRITE = """
import json, os, pathlib
pathlib.Path(json.loads(os.environ["RETURNSCAN_RUN"])[1], name).write_text(str(x))
assert x > 0, "x must be positive"
"""


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_second_run_gives_the_same_bytes_and_publishes(home, write_notebook, capsys, monkeypatch):
    shadow = home / "jupyter/kernels/python3"
    shadow.mkdir(parents=True)
    (shadow / "kernel.json").write_text(
        json.dumps({"argv": ["false"], "display_name": "", "language": "python"})
    )
    monkeypatch.setenv("JUPYTER_PATH", str(home / "jupyter"))
    write_notebook("01_line", 'device = "cpu"', DRAW, prose="# A line\n[on](02_other.ipynb)")
    write_notebook("02_other", "")

    assert main(["figures", "1"]) == 0
    first = contents(home / "build")
    made = {path.name for path in first if path.parts[0] == "figures"}
    assert made == {"line.png", "line.svg", "line.pdf", "line.txt"}
    index = (home / "build/html/index.html").read_text()
    assert "It rises by 1.5 steps." in index and "straight" not in index and 'alt="A line"' in index
    assert main(["figures", "1"]) == 0 and "up to date" in capsys.readouterr().out

    # Stored timings are an input, even if a file that holds none of them is not.
    (home / "data/timings/damaged.json").write_text("{")
    assert main(["figures", "1"]) == 0 and "reusing clock of 20" in capsys.readouterr().out
    assert "Reused <code>clock</code>" in (home / "build/html/01_line.html").read_text()
    second = contents(home / "build")
    assert [
        path for path in first if first[path] != second[path] and path.parts[0] in ("figures", "timings")
    ] == []

    (home / "README.md").write_text("![A line](docs/figures/line.png)")
    assert main(["publish", "1"]) == 0
    assert (home / "docs/figures/line.png").read_bytes() == (home / "build/figures/line.png").read_bytes()
    text = (home / "docs/notebooks/01_line.ipynb").read_text()
    assert "(../../notebooks/02_other.ipynb)" in text
    assert not any(word in text for word in ("papermill", "iopub", "start_time", str(home)))
    assert main(["publish", "2"]) == 1 and "02_other must be run first" in capsys.readouterr().err


def test_a_failure_is_short_and_spoils_nothing(home, write_notebook, capsys):
    write_notebook("01_a", 'x = 1\nname = "x.txt"', WRITE)
    assert main(["figures"]) == 0
    before = contents(home / "build")

    assert main(["figures", "-p", "x=-1"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "01_a, cell [3]: AssertionError: x must be positive" in line
    assert nbformat.read(home / "build/failed/01_a.ipynb", 4).cells[-1].outputs[0].ename == "AssertionError"
    assert before.items() <= contents(home / "build").items()

    assert main(["figures", "-p", "x=2", "-p", "name=y.txt"]) == 0
    assert (home / "build/y.txt").read_text() == "2"
    assert not (home / "build/x.txt").exists() and not (home / "build/failed/01_a.ipynb").exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data/episodes.csv", ""),
        ("build/html/01_a.html", None),
        ("build/html/01_a.html", "edited"),
        *(("build/notebooks/01_a.ipynb", text) for text in (None, "", '{"cells": [', "{}", "[]", "unsealed")),
        ("notebooks/01_a.ipynb", "longer"),
    ],
)
def test_what_makes_a_notebook_stale(home, write_notebook, capsys, monkeypatch, name, text):
    monkeypatch.setattr(execution.papermill, "execute_notebook", lambda notebook, *_, **__: notebook)
    write_notebook("01_a", "x = 1")
    main(["figures"])
    (home / "data/timings/unread.json").write_text("{")
    main(["figures"])
    assert "up to date" in capsys.readouterr().out
    if text is None:
        (home / name).unlink()
    elif text in ("longer", "unsealed"):
        (home / name).write_text((home / name).read_text().replace("x = 1", "x = 1 "))
    else:
        (home / name).write_text(text)
    assert main(["figures"]) == 0 and "01_a: done" in capsys.readouterr().out


@pytest.mark.parametrize("runs", [[[]], [["01_a-Copy1"], ["01_a"], []]], ids=["together", "the copy first"])
def test_a_copy_leaves_the_files_of_its_original_alone(home, write_notebook, monkeypatch, capsys, runs):
    def draw(notebook, saved, *_, **__):
        Path(saved.format()).with_name("x.png").write_text(notebook.cells[1].source)
        return notebook

    monkeypatch.setattr(execution.papermill, "execute_notebook", draw)
    write_notebook("01_a", "x = 1"), write_notebook("01_a-Copy1", "x = 2")
    assert [main(["figures", *names]) for names in runs] == [0] * len(runs)
    write_notebook("02_b", "x = 3")
    assert main(["figures"]) == 1 and "02_b and 01_a both make x.png" in capsys.readouterr().err
    assert (home / "build/x.png").read_text() == "x = 1"
    assert (home / "build/copies/01_a-Copy1/x.png").read_text() == "x = 2"


def test_a_figure_can_move_to_an_earlier_notebook(home, write_notebook, monkeypatch):
    def draw(notebook, saved, *_, **__):
        if "draws" in (source := notebook.cells[1].source):
            Path(saved.format()).with_name("x.png").write_text(source)
        return notebook

    monkeypatch.setattr(execution.papermill, "execute_notebook", draw)
    write_notebook("01_a", "x = 1"), write_notebook("02_b", "draws = 2")
    assert main(["figures"]) == 0
    write_notebook("01_a", "draws = 1"), write_notebook("02_b", "x = 2")
    assert main(["figures"]) == 0 and (home / "build/x.png").read_text() == "draws = 1"


def test_a_damaged_result_of_another_notebook_is_left_off_the_index(home, write_notebook):
    write_notebook("01_a", ""), write_notebook("02_b", "")
    (home / "build/notebooks").mkdir(parents=True)
    (home / "build/notebooks/02_b.ipynb").write_text("{")
    assert main(["figures", "1"]) == 0
    assert "02_b" not in (home / "build/html/index.html").read_text()


def test_a_notebook_without_its_packages_is_shown_as_skipped(home, write_notebook, capsys):
    write_notebook(
        "13_training_loop",
        "",
        "from returnscan import workbook as wb\nwb.require('numpy', 'absent')",
        "env_step = 1",
    )
    for _ in range(2):
        assert main(["figures"]) == 0
        assert "13_training_loop: skipped: it needs `absent`" in capsys.readouterr().out
    index, page = ((home / f"build/html/{name}.html").read_text() for name in ("index", "13_training_loop"))
    assert all("Skipped:" in text and "pip install numpy absent" in text for text in (index, page))
    assert "env_step" in page and "NotebookSkipped" not in page and "An Exception" not in page
    assert main(["publish", "13"]) == 1


def test_no_local_folder_reaches_a_page(home, write_notebook):
    code = """
import logging, os, sys, warnings
message = "see /srv/secret one/cache/a.bin and https://example.org/a/b"
warnings.warn_explicit(message, UserWarning, "/srv/secret two/lib.py", 3)
logging.warning("cannot open '%s'", os.path.abspath("data/secret/b.csv"))
print("loaded", os.__file__.join(["(", ")"]), "at 1/2 GB/s, file:///srv/secret/c.txt", file=sys.stderr)
print(os.path.abspath("build/d.txt"))
print("read", chr(92).join(["C:", "Users", "A secret", "e.csv"]), file=sys.stderr)
"""
    write_notebook("01_a", "", code)
    assert main(["figures"]) == 0
    printed = "".join(
        o.text for o in execution.outputs(nbformat.read(home / "build/notebooks/01_a.ipynb", 4))
    )
    assert "secret" not in printed and home.name not in printed
    for kept in (
        "lib.py:3: UserWarning: see a.bin and https://example.org/a/b",
        "'b.csv'",
        "(os.py)",
        "1/2 GB/s",
        "read e.csv",
    ):
        assert kept in printed


def test_a_cell_that_overruns_is_stopped(write_notebook, capsys):
    write_notebook("01_a", "", "import time; time.sleep(600)")
    assert main(["figures", "--timeout", "2"]) == 1
    assert "more than 2 s; see --timeout" in capsys.readouterr().err


def test_an_absent_device_is_refused_before_anything_runs(home, write_notebook, capsys, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    write_notebook("01_a", 'device = "cpu"')
    assert main(["figures", "--device", "gpu"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("error: device is 'gpu', but JAX runs on cpu")
    assert not (home / "build").exists()


def test_init_copies_the_workbook_and_overwrites_nothing(tmp_path, capsys):
    assert main(["init", str(tmp_path / "copy")]) == 0
    assert (tmp_path / "copy/data/profiles/full/04_measurement.yaml").exists()
    mine = tmp_path / "copy/notebooks/04_measurement.ipynb"
    mine.write_text("edited")
    assert main(["init", str(tmp_path / "copy")]) == 1
    assert "exists already" in capsys.readouterr().err and mine.read_text() == "edited"


def test_a_report_is_never_written_over_its_input(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("reward\n1\n")
    (tmp_path / "a.html").symlink_to(tmp_path / "a.csv")
    assert main(["report", str(tmp_path / "a.csv"), "-o", str(tmp_path / "a.html")]) == 1
    assert "is the input" in capsys.readouterr().err


def test_a_report_is_one_page_or_the_readers_one_line(tmp_path, capsys):
    (tmp_path / "good.csv").write_text("reward,done\n1,0\n2,1\n3,1\n")
    (tmp_path / "bad.csv").write_text("colour,done\nred,1\n")
    page = tmp_path / "page.html"
    assert main(["report", str(tmp_path / "good.csv"), "-o", str(page), "--gamma", "0.5"]) == 0
    written = page.read_text()
    assert "2 episodes" in written and "gamma=0.5" in written and '.html"' not in written
    assert "good.csv" in written and tmp_path.name not in written

    capsys.readouterr()
    assert main(["report", str(tmp_path / "bad.csv"), "-o", str(page)]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "reward" in line and "cell" not in line and page.read_text() == written


def test_info_says_why_there_is_no_kernel(monkeypatch, capsys):
    from returnscan.backend import cpu, kernel_call

    monkeypatch.setattr(cpu, "status", lambda: kernel_call.Status(False, "it was not built"))
    assert main(["info"]) == 0
    assert "not available: it was not built" in capsys.readouterr().out
