"""Two measurements that explain GAE's speed: on which shapes it gains, and from what."""

import ctypes
import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import numpy as np
import pandas as pd

from returnscan.backend import cpu
from returnscan.backend.kernel_call import describe
from returnscan.machine import device
from returnscan.workbook import grid
from returnscan.workbook.peers import jobs, measure
from returnscan.workbook.peers.jobs import GAMMA, LAM, OURS
from returnscan.workbook.timing import schedule
from returnscan.workbook.timing.harness import Call, Race

__all__ = ["by_cause", "by_shape"]

MOST_STEPS = 2**22
_LANES = {"portable": 4, "avx2": 8, "avx512": 16}
Arrays = dict[str, np.ndarray]


def by_shape(lengths: Sequence[int], widths: Sequence[int], repeats: int) -> pd.DataFrame:
    """Stored timings of GAE and of its gradient on each [T, B] of up to 2**22 steps, beside a compiled loop.

    The loop is rlax, in both layouts, or a `lax.scan` if rlax is not installed.
    """
    shapes = [[t, b] for t, b in itertools.product(lengths, widths) if t * b <= MOST_STEPS]
    if not shapes or min(*lengths, *widths) < 1:
        raise ValueError(
            f"the map has the lengths {lengths} and the widths {widths}. Each must be at least 1, "
            f"and at least one pair must make a batch of {MOST_STEPS:,} steps or fewer"
        )
    cells = [
        {"job": job, "T": t, "B": b, "steps": t * b} for job in ("gae", "gae gradient") for t, b in shapes
    ]
    loop = [*jobs.installed("rlax"), "lax.scan"][0]
    settings = {"shapes": shapes, "loop": loop, "repeats": repeats}
    # The map has many cells and shows two digits, so it spends little on extra samples.
    plan = schedule.Plan("gae_by_shape", partial(_against_loop, loop), cells, repeats, settings, patience=0.2)
    return schedule.measure(plan)[0]


def _against_loop(loop: str, job: str, T: int, B: int, steps: int) -> Race:
    entries = jobs.entries(job, [T, B] if B > 1 else [T], [loop])
    return measure.as_race([entry for entry in entries if entry.contender in (OURS, loop)])


def by_cause(shapes: Sequence[Sequence[int]], repeats: int) -> pd.DataFrame:
    """Stored timings of GAE as it is improved in one way after another; `method` names each stage.

    The stages inside the kernel need a CPU that has it, and are left out on any other device.
    """
    return schedule.benchmark("gae_by_cause", _stages, grid.cells_of(shapes), repeats)


def _has_kernel() -> bool:
    return jax.default_backend() == "cpu" and cpu.status().available


def _stages(T: int, B: int, steps: int) -> Race:
    shape = [T, B] if B > 1 else [T]
    data = jobs.rollout(shape)
    arrays = {name: data[name] for name in ("rewards", "values", "terminated")}
    compiled = {entry.contender: entry.call for entry in jobs.entries("gae", shape, ["lax.scan"])}
    stages: dict[str, Call] = {"Python loop": partial(_in_python, **arrays)}
    stages["compiled loop"] = compiled["lax.scan"]
    if _has_kernel():
        stages["fused loop"] = partial(_in_one_lane, **arrays)
        for isa, lanes in _LANES.items():
            if isa in cpu.status().isas and lanes <= _LANES[str(cpu.status().isa)]:
                stages[f"{lanes} lanes"] = _without_jax(arrays, isa, threads=1)
        stages["all threads"] = _without_jax(arrays, str(cpu.status().isa), device.host().cores or 1)
    return Race(stages | {OURS: compiled[OURS]}, grid.advantages_in_float64(data))


def _in_python(rewards: np.ndarray, values: np.ndarray, terminated: np.ndarray) -> np.ndarray:
    """NumPy builds `a` and `b` for all steps, so the loop has only the recurrence left to do."""
    discounts = np.float32(GAMMA) * ~terminated
    a, b = np.float32(LAM) * discounts, rewards + discounts * values[1:] - values[:-1]
    for t in range(len(b) - 2, -1, -1):
        b[t] += a[t] * b[t + 1]
    return b


def _in_one_lane(rewards: np.ndarray, values: np.ndarray, terminated: np.ndarray) -> np.ndarray:
    columns = math.prod(rewards.shape[1:])
    carry, advantages = np.zeros(columns, np.float32), np.empty_like(rewards)
    cpu.library().returnscan_gae_in_one_lane(
        *(x.ctypes for x in (rewards, values, terminated)),
        *map(ctypes.c_float, (GAMMA, LAM)),
        *map(ctypes.c_int64, (len(rewards), columns)),
        *(x.ctypes for x in (carry, advantages)),
    )
    return advantages


def _without_jax(arrays: Arrays, isa: str, threads: int) -> Callable[[], np.ndarray]:
    rewards = arrays["rewards"]
    factors = {
        name: np.full([1] * rewards.ndim, x, np.float32) for name, x in [("gamma", GAMMA), ("lam", LAM)]
    }
    operands: dict = arrays | factors
    fields, inputs = describe(cpu.library(), "advantage", operands, {0: rewards.shape}, axis=0)

    def call() -> np.ndarray:
        advantages = np.empty_like(rewards)
        cpu.run(fields, [np.asarray(x).ctypes.data for x in (*inputs, advantages)], threads=threads, isa=isa)
        return advantages

    return call
