"""Time and peak memory of `add_returns` on a Parquet file, beside a pandas group-by with a loop.

    python benchmarks/trajectories.py [--rows 1000000 10000000] [--shuffled]

The workbook's harness checks and times the two, and stores the samples in build/timings. Reading, the first
call and peak memory are measured in a new process for each, so that they are its own.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

GAMMA, LAM = 0.99, 0.95
LOOP = "group-by and loop"
NEW = ["return_to_go", "advantage", "lambda_return"]


def write_log(path: Path, rows: int, shuffled: bool) -> None:
    """Episodes of 200 steps on average, half of them truncated."""
    rng = np.random.default_rng(0)
    ends = rng.random(rows) < 1 / 200
    episode = np.cumsum(ends) - ends
    terminated = ends & (rng.random(rows) < 0.5)
    values = rng.normal(size=rows + 1)
    frame = pd.DataFrame(
        {
            "episode": episode,
            "step": np.arange(rows) - np.searchsorted(episode, episode),
            "reward": rng.normal(size=rows),
            "value": values[:-1],
            "next_value": values[1:],
            "terminated": terminated,
            "truncated": ends & ~terminated,
        }
    )
    (frame.iloc[rng.permutation(rows)] if shuffled else frame).to_parquet(path, index=False)


def group_by_loop(frame: pd.DataFrame, shuffled: bool) -> pd.DataFrame:
    """The usual way at its best: rows found by group-by, then a loop over plain Python floats."""
    steps, terminated = frame["step"].to_numpy(), frame["terminated"].to_numpy()
    rewards, values, next_values = (frame[name].to_numpy() for name in ("reward", "value", "next_value"))
    deltas = rewards + GAMMA * np.where(terminated, 0, next_values) - values
    returns, advantages = np.empty((2, len(frame)))
    gamma, decay = GAMMA, GAMMA * LAM
    for rows in frame.groupby("episode", sort=False).indices.values():
        back = (rows[np.argsort(steps[rows])] if shuffled else rows)[::-1]
        total, advantage = 0.0 if terminated[back[0]] else float(next_values[back[0]]), 0.0
        returns[back] = [total := reward + gamma * total for reward in rewards[back].tolist()]
        advantages[back] = [advantage := delta + decay * advantage for delta in deltas[back].tolist()]
    return frame.assign(return_to_go=returns, advantage=advantages, lambda_return=advantages + values)


def way(name: str, shuffled: bool) -> tuple[Callable[..., pd.DataFrame], Callable[..., pd.DataFrame]]:
    """How one contender reads and computes. The loop's process never imports JAX."""
    if name == LOOP:
        return pd.read_parquet, partial(group_by_loop, shuffled=shuffled)
    from returnscan.trajectories import add_returns, read

    return read, partial(add_returns, gamma=GAMMA, lam=LAM, method="native")


def single_use(name: str, path: Path, shuffled: bool) -> dict[str, float]:
    """What one read and one call cost a new process."""
    read, compute = way(name, shuffled)
    began = time.perf_counter()
    frame = read(path)
    has_read = time.perf_counter()
    compute(frame)
    return {
        "read s": has_read - began,
        "cold call s": time.perf_counter() - has_read,
        "peak MB": peak() / 1e6,
    }


def peak() -> int:
    if sys.platform == "linux":  # where ru_maxrss starts at the peak of the parent process
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    from returnscan import workbook as wb
    from returnscan.workbook.curves import spread

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--shuffled", action="store_true", help="rows in random order")
    parser.add_argument("--repeats", type=int, default=5, help="the least number of samples")
    args = parser.parse_args()

    def race(rows: int, shuffled: bool) -> wb.Race:
        write_log(path, rows, shuffled)
        contenders = {}
        for name in (LOOP, "add_returns"):
            read, compute = way(name, shuffled)
            facts = partial(alone, single_use, name, path, shuffled)
            contenders[name] = wb.Contender(partial(compute, read(path)), lambda frame: frame[NEW], facts)
        return wb.Race(contenders, tolerance=1e-12)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.parquet")
        cells = [{"rows": rows, "shuffled": args.shuffled} for rows in args.rows]
        samples = wb.benchmark("trajectories", race, cells, args.repeats).groupby(["rows", "method"])
    table = samples[["read s", "cold call s", "peak MB", "seconds"]].median()
    table["spread"] = samples.seconds.agg(lambda seconds: "{:.3f} to {:.3f}".format(*spread(seconds)))
    table["speed-up"] = table.seconds.rdiv(table.seconds.xs(LOOP, level="method"), level="rows")
    print(table.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
