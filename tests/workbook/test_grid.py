import pandas as pd
import pytest

import returnscan
from returnscan.workbook import grid, time_last
from returnscan.workbook.peers import jobs, measure
from returnscan.workbook.timing import harness


def test_a_wrong_method_is_not_timed(home, monkeypatch):
    right = returnscan.gae
    monkeypatch.setattr(returnscan, "gae", lambda *a, terminated, **k: right(*a, **k))
    monkeypatch.setattr(jobs, "installed", lambda *_: [])
    with pytest.raises(ValueError, match=r"auto is wrong at .*: row \d+ is"):
        grid.gae([[1000]], 1, 0)


def test_the_copy_moves_the_bytes_of_masked_gae_and_a_wrong_mask_is_not_timed(monkeypatch):
    monkeypatch.setattr(time_last, "methods", lambda: ["serial"])
    race = time_last.plans("tiny", 1, 0)[1].race(shape="40 x 8", steps=320)
    copy = race.contenders["copy"].call
    assert 2 * copy().nbytes == 320 * 14 + 40 * 4
    assert copy().unsafe_buffer_pointer() != copy.args[0].unsafe_buffer_pointer()
    right = returnscan.gae
    monkeypatch.setattr(returnscan, "gae", lambda *a, mask, **k: right(*a, **k))
    with pytest.raises(ValueError, match="serial is wrong"):
        harness.run(race, 1)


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
