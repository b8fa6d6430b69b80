"""The recorder, and the episodes that it left in data/trajectories."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from returnscan.cli import main
from returnscan.commands import record

COMMITTED = Path(__file__).parents[2] / "data" / "trajectories"


def check_layout(steps, time_limit):
    assert list(steps) == ["episode", "step", "reward", "terminated", "truncated", "value", "next_value"]
    last = steps.episode != steps.episode.shift(-1)
    assert (steps.step == steps.groupby("episode").cumcount()).all()
    assert ((steps.terminated | steps.truncated) == last).all()
    assert (steps.truncated == (steps.step == time_limit - 1)).all()
    np.testing.assert_allclose(steps.next_value[~last], steps.value.shift(-1)[~last], atol=2e-4)


@pytest.mark.parametrize("name", record.TASKS)
def test_committed_episodes_are_whole_and_end_in_both_ways(name):
    steps = pd.read_csv(COMMITTED / f"{name}.csv")
    check_layout(steps, record.TASKS[name].time_limit)
    assert steps.truncated.any()
    assert steps.terminated.any() == (name != "pendulum")


def test_a_seed_decides_the_recording(tmp_path, monkeypatch):
    importlib.import_module("gymnasium")
    short = {name: task._replace(episodes=3, time_limit=20) for name, task in record.TASKS.items()}
    monkeypatch.setattr(record, "TASKS", short)
    monkeypatch.setattr(record, "CRITIC_EPISODES", 3)
    for folder, seed in ("a", "0"), ("b", "0"), ("c", "1"):
        assert main(["record", "--out", str(tmp_path / folder), "--seed", seed]) == 0
    for name in short:
        first, again, other = ((tmp_path / folder / f"{name}.csv").read_text() for folder in "abc")
        assert first == again != other
        check_layout(pd.read_csv(tmp_path / "a" / f"{name}.csv"), 20)


def test_the_recorder_keeps_its_other_name():
    command = [sys.executable, "-m", "returnscan.workbook.record", "--seed", "-1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode and "--seed is -1" in done.stderr
