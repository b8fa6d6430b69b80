"""However a log is stored, its returns stay the same, or else the reader says that they may not."""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest

from returnscan.trajectories import add_returns, read
from trajectories.random_logs import FORMATS, has_order, random_log, save, save_episodes, save_in_shards

ROOT = Path(__file__).parents[2]
SEEDS = range(40)


def outcome(path):
    """Whether the returns are "right", "wrong" or "refused", and whether there was a warning."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.filterwarnings("always", category=UserWarning)
        warnings.filterwarnings("ignore", ".* episodes end at the longest length")
        try:
            frame = add_returns(read(path), gamma=0.5)
        except ValueError:
            return "refused", False
    return "right" if np.allclose(frame["return_to_go"], frame["truth"]) else "wrong", bool(warned)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_format_and_an_unrelated_column_change_nothing(tmp_path, seed):
    table = random_log(rng := np.random.default_rng(seed))
    name = rng.choice(
        ["action", "is_weekend", "turnover", "success", "step_type", "mask", "discount", "user_id"]
    )
    unrelated = table.assign(**{name: rng.integers(2, size=len(table)) * (7 if name == "discount" else 1)})
    plain = outcome(save(table, tmp_path / "log.parquet"))
    assert plain[0] == "right"
    assert outcome(save(table, tmp_path / f"log.{rng.choice(FORMATS)}")) == plain
    result, warned = outcome(save(unrelated, tmp_path / "more.parquet"))
    assert (result, warned) == plain or (name == "mask" and warned)


@pytest.mark.parametrize("seed", SEEDS)
def test_shards_under_any_names(tmp_path, seed):
    table = random_log(rng := np.random.default_rng(seed))
    result = outcome(save_in_shards(table, tmp_path, rng, rng.choice(FORMATS)))
    assert result == ("right", False) if has_order(table) else result != ("wrong", False)


@pytest.mark.parametrize("seed", SEEDS)
def test_ids_and_steps_survive_a_shuffle(tmp_path, seed):
    rng = np.random.default_rng(seed)
    while not has_order(table := random_log(rng)):
        pass
    shuffled = table.sample(frac=1, random_state=seed)
    assert outcome(save_in_shards(shuffled, tmp_path, rng, rng.choice(FORMATS))) == ("right", False)


RELEASED_READER = """
import json, sys, warnings
sys.meta_path = [finder for finder in sys.meta_path if "editable" not in type(finder).__module__]
sys.path.insert(0, sys.argv[1])
import jax
import numpy as np
from returnscan import trajectories
assert trajectories.__file__.startswith(sys.argv[1])
warnings.simplefilter("ignore")

def is_right(path):
    try:
        frame = trajectories.add_returns(trajectories.read(path), gamma=0.5)
    except ValueError:
        return False
    return bool(np.allclose(frame["return_to_go"], frame["truth"]))

print(json.dumps([path for path in sys.argv[2:] if is_right(path)]))
"""


@pytest.mark.skipif(not hasattr(jax, "enable_x64"), reason="the releases need a newer JAX")
@pytest.mark.parametrize("release", ["01d9446", "d9843ad"])
def test_what_a_release_read_rightly_is_read_rightly_or_with_a_warning(tmp_path, release):
    archive = subprocess.run(["git", "archive", release, "lib"], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip("needs the git history")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    paths = []
    for seed in SEEDS:
        table, folder = random_log(rng := np.random.default_rng(seed)), tmp_path / str(seed)
        shuffled = table.sample(frac=1, random_state=seed) if has_order(table) else table
        paths.append(save_in_shards(shuffled, folder / "shards", rng, "parquet"))
        paths.append(save_episodes(table, folder / "episodes", rng, "parquet"))
    command = [sys.executable, "-c", RELEASED_READER, tmp_path / "lib", *paths]
    read_rightly = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    results = {path: outcome(path) for path in read_rightly}
    assert {path: result for path, result in results.items() if result[0] != "right" and not result[1]} == {}
    # Shards that are named as episodes can be read in two ways, and the releases disagree on those.
    assert sum(result == "right" for result, _ in results.values()) > 0.85 * len(results) > 30
