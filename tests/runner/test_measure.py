"""`returnscan measure`, through the command line."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import returnscan
from returnscan.cli import main
from returnscan.machine import device
from returnscan.runner import measure
from returnscan.workbook.context import places

GRID = 'device = "cpu"\nepisodes = [1]\nmax_lengths = [3]\nshapes = [[4]]\nrepeats = 1\nseed = 0'
STORE = """
import time, pandas as pd
from returnscan import workbook as wb
wb.stored("mine", lambda: pd.DataFrame({"stamp": [time.time()]}))
"""


def tables(home):
    [path] = (home / "data/timings").iterdir()
    return {table["name"]: table for table in json.loads(path.read_text())["tables"]}


def test_a_budget_adds_to_what_is_there_and_one_table_can_be_measured_alone(home, write_notebook, capsys):
    write_notebook("04_measurement", GRID)
    write_notebook("20_mine", "", (STORE, "measures"), "raise SystemError('a cell that does not measure')")
    write_notebook("21_other", "", ("raise SystemError('nor does this notebook')", "folded"))
    assert main(["measure", "20", "--profile", "tiny"]) == 0
    first = tables(home)
    assert main(["measure", "--profile", "tiny", "--budget", "3000"]) == 0
    second = tables(home)
    assert second["mine"] == first["mine"] and set(second) == {"mine", "gae", "accumulated_return"}
    assert main(["measure", "--profile", "tiny", "--remeasure", "mine"]) == 0
    assert [name for name, table in tables(home).items() if table != second[name]] == ["mine"]
    assert main(["measure", "4", "--profile", "tiny"]) == 0
    assert tables(home)["gae"]["measured_at"] > second["gae"]["measured_at"]
    assert "Left out" not in capsys.readouterr().out


def test_a_notebook_is_stopped_at_the_deadline_and_named(home, write_notebook, capsys):
    write_notebook("20_endless", "", ("import time; time.sleep(3000)", "measures"))
    plan = {home / "notebooks/20_endless.ipynb": {}}
    with pytest.raises(ValueError, match="no cell fits"):
        measure.measure(plan, places.current()._replace(deadline=measure.time.time() + 20), "cpu", None)
    assert "20_endless" in capsys.readouterr().out


def test_a_budget_too_short_for_anything_says_so(home, write_notebook, capsys):
    write_notebook("04_measurement", GRID)
    other_code = (Path(__file__).parents[1] / "workbook/timings_version_1.json").read_text()
    (home / f"data/timings/{device.configuration().slug}.json").write_text(other_code)
    assert main(["measure", "--budget", "0.5"]) == 1
    assert "no cell fits the time allowed" in capsys.readouterr().err


def test_measure_has_the_timeout_that_its_error_suggests(write_notebook, capsys):
    write_notebook("20_endless", "", "import time; time.sleep(3000)")
    assert main(["measure", "--timeout", "2"]) == 1
    assert "more than 2 s; see --timeout" in capsys.readouterr().err


def test_a_profiler_that_kills_its_process_loses_no_timing(home, write_notebook, monkeypatch, capsys):
    """The first trace works, and the next ends the process as a fault in a driver would."""
    (home / "sitecustomize.py").write_text(
        "import os, sys\nsys.modules.update(torch=None, rlax=None)\nfrom returnscan.workbook.timing import "
        "device_time\nseen = []\ndevice_time.measure = lambda call, _: seen.append(call) or (1e-6 if "
        "len(seen) < 8 else os._exit(11))\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(home), prepend=os.pathsep)
    monkeypatch.setenv("RETURNSCAN_PROFILE", "1")
    monkeypatch.setattr(measure.jobs, "installed", lambda *_: [])
    write_notebook("04_measurement", GRID)
    assert main(["measure", "--grid-only", "--time-last", "--profile", "tiny"]) == 0
    assert "The profiler crashed on gae_time_last" in capsys.readouterr().out
    found = {name: pd.DataFrame(one["rows"], columns=one["columns"]) for name, one in tables(home).items()}
    plain, masked = found["gae_time_last"], found["masked_gae_time_last"]
    assert set(plain.method) == set(masked.method) == {*device.methods(), "copy"}
    assert plain.groupby("shape").device_seconds.count().to_dict() == {"2 x 300": 0, "40 x 8": len(plain) / 2}
    assert "device_seconds" not in masked and found["gae"].device_seconds.notna().all()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_grid_is_recorded_with_only_jax_numpy_and_pandas(tmp_path):
    absent = [
        "IPython",
        "matplotlib",
        "nbformat",
        "papermill",
        "rlax",
        "seaborn",
        "tqdm",
        "yaml",
        "pyarrow",
        "h5py",
        "psutil",
    ]
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({absent}))")
    library = Path(returnscan.__file__).parents[1]
    options = "--grid-only --profile tiny --cores 1 -p episodes=[2] -p shapes=[[3,2]]"
    subprocess.run(
        [sys.executable, "-m", "returnscan", "measure", *options.split()],
        env=os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{library}"},
        cwd=tmp_path,
        check=True,
    )
    [path] = (tmp_path / "build/timings").iterdir()
    stored = json.loads(path.read_text())
    assert stored["device"]["cores"] == 1
    tapes, batches = (pd.DataFrame(table["rows"], columns=table["columns"]) for table in stored["tables"])
    assert set(tapes.method) >= {"loop", "serial", "associative", "chunked"}
    assert set(batches.method) - set(tapes.method) == {"auto", "lax.scan", "elementwise"}
    assert set(batches.steps) == {6} and set(batches.repeat) == {0, 1}
