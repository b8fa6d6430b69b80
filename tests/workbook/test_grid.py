import pandas as pd
import pytest

import returnscan
from returnscan.workbook import grid
from returnscan.workbook.peers import jobs, measure


def test_a_wrong_method_is_not_timed(home, monkeypatch):
    right = returnscan.gae
    monkeypatch.setattr(returnscan, "gae", lambda *a, terminated, **k: right(*a, **k))
    monkeypatch.setattr(jobs, "installed", lambda *_: [])
    with pytest.raises(ValueError, match=r"auto is wrong at .*: row \d+ is"):
        grid.gae([[1000]], 1, 0)


def test_return_perf_names_the_loop_and_the_tree():
    samples = {"method": ["loop", "serial", "associative"], "seconds": [0.003, 0.002, 0.001]}
    table = grid.return_perf(pd.DataFrame(samples).assign(episodes=50, max_length=10))
    assert table.to_csv(index=False).split() == [
        *("Mode,Batch", "Size,Max", "Ep.", "Length,Time", "(ms)"),
        *("Serial,50,10,3.0", "Parallel,50,10,1.0"),
    ]


def test_no_second_process_is_started_beside_a_tpu(monkeypatch):
    monkeypatch.setattr(measure.jax, "default_backend", lambda: "tpu")
    monkeypatch.setattr("subprocess.Popen", lambda *_, **__: pytest.fail("a process was started"))
    assert measure.peak_memory(1000).empty
