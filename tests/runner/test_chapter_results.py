"""What two notebooks say when they are given unusual files."""

import pytest

from returnscan.machine.device import Configuration
from returnscan.runner import execution
from returnscan.workbook.context import places
from returnscan.workbook.timing import timing_file


def said_by(stem, home, **values):
    source = places.shipped() / "notebooks" / f"{stem}.ipynb"
    notebook = execution.execute(source, values, places.current()._replace(output=home))
    texts = (output.get("data", {}).get("text/markdown", "") for output in execution.outputs(notebook))
    return " ".join(" ".join(texts).split())


@pytest.mark.parametrize(
    ("seconds", "finding"),
    [
        ({"auto": 1, "lax.scan": 3}, "runs at 3 times the speed of `lax.scan` on Card, on the 1 shape timed"),
        ({"chunked": 1}, "The run on Card did not time returnscan's default method"),
    ],
)
def test_the_curves_draw_a_lone_gae_table_that_a_budget_cut_short(home, seconds, finding):
    rows = [[8, 4, 32, method, time] for method, time in seconds.items()]
    table = timing_file.Table("gae", "full", {}, {}, None, ["T", "B", "steps", "method", "seconds"], rows)
    timing_file.write(home / "data/timings/short.json", Configuration("gpu", "Card"), [table])
    small = {"map_lengths": [4], "map_widths": [2], "cause_shapes": [[8]], "repeats": 1}
    said = said_by("05_timing_curves", home, **small)
    assert finding in said and "No stored run has timed this job" in said


def test_the_explorer_computes_on_the_whole_of_a_long_episode(home):
    (home / "data/trajectories").mkdir()
    lines = ["1,1", *["1,0"] * 399, "1,1"]
    (home / "long.csv").write_text("\n".join(["reward,terminated", *lines]))
    said = said_by("14_explore", home, path=str(home / "long.csv"), episode=1, step=20, gamma=0.999)
    assert "380 steps left" in said and f"{(1 - 0.999**380) / 0.001:.1f} at $\\lambda = 1$" in said
    assert "nothing to bootstrap from" in said
