"""The report: its notebook's cells, run in this process, and the page that the command makes of them."""

import copy
import importlib
import json
import re
from fractions import Fraction
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from returnscan import workbook as wb
from returnscan.arrays.jax_versions import enable_x64
from returnscan.cli import main
from returnscan.trajectories.report import exact_ranks

ROOT = Path(__file__).parents[2]
NOTEBOOK = json.loads((ROOT / "notebooks" / "15_report.ipynb").read_text(encoding="utf-8"))
CELLS = ["".join(cell["source"]) for cell in NOTEBOOK["cells"] if cell["cell_type"] == "code"]
pytestmark = pytest.mark.standard_promotion


@pytest.fixture
def run(monkeypatch):
    """Run the cells up to the one that holds `until`. Gives their names, and a way to run one again."""
    plt, display = importlib.import_module("matplotlib.pyplot"), importlib.import_module("IPython.display")
    shown = []

    def show(draw, name, *, alt, caption, data):
        assert len(data)
        for ax in (figure := draw()).axes:
            lines, bars = (
                [line.get_xydata().tolist() for line in ax.lines],
                [p.get_bbox() for p in ax.patches],
            )
            shown.append(repr((caption, ax.get_title("right"), ax.get_xlim(), ax.get_ylim(), lines, bars)))
        plt.close(figure)

    for name, stand_in in {"say": shown.append, "answer": shown.append, "show": show, "start": str}.items():
        monkeypatch.setattr(wb, name, stand_in)
    monkeypatch.setattr(display, "display", lambda markup, metadata: shown.append(markup.data))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)

    def run(until="THEORY", **parameters):
        def again(cell):
            shown.clear()
            exec(cell, names)
            return "\n".join(shown)

        names, last = {}, next(at for at, cell in enumerate(CELLS) if until in cell)
        exec(CELLS[0], names)
        names |= parameters
        return names, {cell: again(cell) for cell in CELLS[1 : last + 1]}, again

    with enable_x64(True):
        yield run


def test_a_cell_run_again_shows_the_same_and_rounding_is_no_finding(run):
    names, outputs, again = run(path=str(ROOT / "data" / "trajectories" / "mountaincar.csv"), gamma=0.9)
    assert {cell: again(cell) for cell in reversed(outputs)} == outputs
    np.testing.assert_allclose(names["agreement"].iloc[1:], 1)
    said = "".join(outputs.values())
    assert "rank correlation of 1.00" in said and "a constant would do better" in said
    assert "off the scale" not in said


@pytest.mark.parametrize("gamma", [0.0, 0.5, -0.5, 0.9, 1.0])
def test_ranks_are_those_of_exact_sums(gamma):
    rng = np.random.default_rng(0)
    logged = [[-1] * rng.integers(1, 900) + [int(rng.choice([-1, 0, 7]))] for _ in range(20)]
    logged += [*logged[:3], [0] * 1100 + [1], [0] * 1200 + [1]]
    factor, lengths = Fraction(str(gamma)), np.array(list(map(len, logged)))
    sums = [sum(reward * factor**step for step, reward in enumerate(rewards)) for rewards in logged]
    rewards, starts = np.concatenate(logged).astype(float), np.cumsum(lengths) - lengths
    ends = np.isin(np.arange(len(rewards)), starts + lengths - 1)
    expected = pd.Series([sorted(sums).index(total) for total in sums]).rank()
    with enable_x64(True):
        assert exact_ranks(rewards, ends, starts, lengths, gamma).tolist() == expected.tolist()


def test_a_path_from_the_file_browser_and_hints_that_name_the_parameter(run, tmp_path, monkeypatch):
    for folder in ("notebooks", "logs"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    table = pd.DataFrame({"pay": 0, "done": 0, "<b>over": [0, 0, 1] * 3})
    table.to_csv(tmp_path / "logs" / "a.csv", index=False)
    with pytest.raises(ValueError, match=re.escape("name it with options = {'reward': 'NAME'}")):
        run(path="logs/a.csv")
    with pytest.raises(ValueError, match=r"b\.csv does not exist"):
        run(path="b.csv")
    said = "".join(run(path="logs/a.csv", options={"reward": "pay"})[1].values())
    assert "&lt;b&gt;over" in said and "options = {&#x27;done&#x27;: " in said and "--" not in said
    assert "Every reward is 0" in said and "variance" not in said and "bootstraps" not in said


def test_time_limits_are_counted_apart_from_an_unfinished_episode(run, tmp_path):
    table = {
        "reward": 1,
        "value": 10,
        "terminated": [0, 1, 0, 0, 0, 0, 0],
        "truncated": [0, 0, 0, 1, 0, 1, 0],
    }
    pd.DataFrame(table).to_csv(tmp_path / "a.csv")
    said = "".join(run("findings = [", path=str(tmp_path / "a.csv"), gamma=0.5)[1].values())
    assert "2 episodes reached a time limit. The log stops in the middle of 1 episode." in said
    assert "For 3 episodes that did not terminate" in said and "would be about 5 if" in said


def test_the_figure_and_the_table_give_one_median(run, tmp_path):
    pd.DataFrame({"reward": [1, 2, 4, 8], "done": 1}).to_csv(tmp_path / "a.csv")
    names, outputs, _ = run('"report_gamma"', path=str(tmp_path / "a.csv"))
    assert "(median 3," in "".join(outputs.values())
    assert set(names["draw"]().axes[0].lines[0].get_ydata()) == {3}


def test_an_outlier_is_named_and_left_off_the_scale(run, tmp_path):
    pd.DataFrame({"reward": [*np.linspace(0, 1, 30), 1e6], "done": 1}).to_csv(tmp_path / "a.csv")
    names, outputs, _ = run('"report_episodes"', path=str(tmp_path / "a.csv"))
    assert "off the scale: 1 episode,\\nat 1,000,000" in "".join(outputs.values())
    assert names["draw"]().axes[1].get_xlim()[1] < 2


def test_two_logs_of_one_name_get_a_page_each(tmp_path, monkeypatch, capsys):
    execution = importlib.import_module("returnscan.runner.execution")
    execute, executed = execution.execute, []

    def once(*arguments, **options):
        executed.append(executed[0] if executed else execute(*arguments, **options))
        return copy.deepcopy(executed[0])

    monkeypatch.setattr(execution, "execute", once)
    monkeypatch.chdir(tmp_path)
    for folder in ("first", "second", "first"):
        (log := Path(folder, "<i>_a_$x$.csv")).parent.mkdir(exist_ok=True)
        log.write_text("reward,done,game_over\n17,0,0\n0,0,1\n")
        assert main(["report", str(log)]) == 0
    out, err = capsys.readouterr()
    first, second, first_again = out.splitlines()
    assert first == first_again != second and len(list(Path("build", "reports").iterdir())) == 2
    assert err.count("pass --done game_over: 1 episode of 2 steps\n") == 3
    text = Path("build", "reports", f"{log.name}.html").read_text(encoding="utf-8")
    assert "<title>Report on &lt;i&gt;_a_$x$.csv</title>" in text and "<i>_" not in text
    assert text.index("total reward of 17") < text.index("no end flag is ever set") < text.index("<img")
