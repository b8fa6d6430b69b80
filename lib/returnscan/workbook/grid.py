"""The two timing grids. They need JAX, NumPy and pandas alone, so they run on a bare cluster node."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd

import returnscan as rs
from returnscan.machine.device import methods
from returnscan.workbook.peers import jobs
from returnscan.workbook.peers.jobs import GAMMA, LAM
from returnscan.workbook.timing.harness import Contender, Race
from returnscan.workbook.timing.schedule import Plan, measure

__all__ = ["accumulated", "gae", "random_tape", "return_perf"]


def accumulated(episodes: Sequence[int], max_lengths: Sequence[int], repeats: int, seed: int) -> pd.DataFrame:
    """Stored timings of `accumulated_return` on tapes: the per-episode loop and every method."""
    return measure(accumulated_plan(episodes, max_lengths, repeats, seed))[0]


def gae(shapes: Sequence[Sequence[int]], repeats: int, seed: int) -> pd.DataFrame:
    """Stored timings of `gae` on [T, B] batches and [T] tapes: every method, and the baselines."""
    return measure(gae_plan(shapes, repeats, seed))[0]


def accumulated_plan(episodes: Sequence[int], max_lengths: Sequence[int], repeats: int, seed: int) -> Plan:
    """What `accumulated` measures."""
    if not episodes or not max_lengths or min(episodes) < 1 or min(max_lengths) < 2:
        raise ValueError("episodes needs counts of at least 1, and max_lengths lengths of at least 2")
    cells = [
        {"episodes": count, "max_length": length, "steps": len(random_tape(count, length, seed)[0])}
        for count, length in itertools.product(episodes, max_lengths)
    ]
    settings = {"episodes": episodes, "max_lengths": max_lengths, "repeats": repeats, "seed": seed}
    return Plan("accumulated_return", partial(_tape_race, seed), cells, repeats, settings)


def gae_plan(shapes: Sequence[Sequence[int]], repeats: int, seed: int) -> Plan:
    """What `gae` measures."""
    settings = {"shapes": shapes, "peers": jobs.installed("rlax"), "repeats": repeats, "seed": seed}
    return Plan("gae", partial(_gae_race, seed), cells_of(shapes), repeats, settings, is_profiled=True)


def cells_of(shapes: Sequence[Sequence[int]]) -> list[dict[str, int]]:
    """A cell for each [T, B] batch or [T] tape."""
    if not shapes or not all(np.shape(shape) in ((1,), (2,)) and min(shape) > 0 for shape in shapes):
        raise ValueError(f"shapes is {shapes}; it must list [T, B] batches and [T] tapes")
    return [{"T": shape[0], "B": math.prod(shape[1:]), "steps": math.prod(shape)} for shape in shapes]


def random_tape(episodes: int, max_length: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rewards and last-step flags of episodes with random lengths below `max_length`, end to end."""
    random = np.random.default_rng([seed, episodes, max_length])
    ends = np.cumsum(random.integers(1, max_length, episodes))
    terminated = np.zeros(ends[-1], bool)
    terminated[ends - 1] = True
    return random.standard_normal(ends[-1], np.float32), terminated


def return_perf(table: pd.DataFrame) -> pd.DataFrame:
    """The `accumulated_return` table in the layout of return_perf.csv."""
    mode = table["method"].map({"loop": "Serial", "associative": "Parallel"})
    columns = (mode, table["episodes"], table["max_length"], (table["seconds"] * 1e3).round(9))
    return pd.concat(columns, axis=1, keys=["Mode", "Batch Size", "Max Ep. Length", "Time (ms)"]).dropna()


@jax.jit
def _one_episode(rewards: jax.Array) -> jax.Array:
    return rs.accumulated_return(rewards, gamma=GAMMA, method="serial")


def _tape_race(seed: int, episodes: int, max_length: int, steps: int) -> Race:
    rewards, terminated = random_tape(episodes, max_length, seed)
    pieces = np.split(rewards, np.flatnonzero(terminated)[:-1] + 1)
    # Padding to powers of two leaves the loop a few shapes to compile, instead of one for each length.
    padded = jax.device_put([np.pad(p, (0, (1 << (len(p) - 1).bit_length()) - len(p))) for p in pieces])

    def joined(results: list[jax.Array]) -> np.ndarray:
        return np.concatenate([np.asarray(r)[: len(p)] for r, p in zip(results, pieces, strict=True)])

    contenders = {"loop": Contender(lambda: [_one_episode(episode) for episode in padded], joined)}
    for method in methods():
        estimate = partial(rs.accumulated_return, gamma=GAMMA, method=method)
        contenders[method] = Contender(_compiled(estimate, rewards=rewards, terminated=terminated))
    return Race(contenders, np.concatenate([np.cumsum(GAMMA ** np.arange(len(p)) * p) for p in pieces]))


def _compiled(estimate: Callable[..., Any], **arrays: Any) -> Callable[[], jax.Array]:
    """A call that computes the estimate's first result, from inputs that are on the device."""
    return jobs.jitted("", lambda arrays: jax.tree.leaves(estimate(**arrays))[0], arrays).call


def _gae_race(seed: int, T: int, B: int, steps: int) -> Race:
    shape = (T, B) if B > 1 else (T,)
    data, contenders = jobs.rollout(shape, seed), {}
    inputs = jax.device_put({name: data[name] for name in ("rewards", "values", "terminated")})
    for method in ["auto", *methods()]:
        estimate = partial(rs.gae, gamma=GAMMA, lam=LAM, method=method)
        contenders[method] = Contender(_compiled(estimate, **inputs))
    for entry in jobs.entries("gae", shape, ["lax.scan", *jobs.installed("rlax")], seed=seed):
        if entry.contender != jobs.OURS and not entry.time_last:
            answer = None if entry.contender == jobs.ELEMENTWISE else np.asarray
            contenders[entry.contender] = Contender(entry.call, answer)
    return Race(contenders, advantages_in_float64(data))


def advantages_in_float64(data: dict[str, np.ndarray]) -> np.ndarray:
    """GAE of a `rollout`, by doubling in NumPy: a Python loop over millions of steps would take too long."""
    discounts = GAMMA * ~data["terminated"]
    a, b, reach = LAM * discounts, data["rewards"] + discounts * data["values"][1:] - data["values"][:-1], 1
    while reach < len(b) and a[:-reach].any():
        b[:-reach] += a[:-reach] * b[reach:]
        a[:-reach] *= a[reach:]
        reach *= 2
    return b
