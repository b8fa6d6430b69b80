"""Returns and advantages of a table's rows, in float64."""

import contextlib
import functools
import numbers
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd

from returnscan import discounted_return, gae
from returnscan.arrays.jax_versions import enable_x64
from returnscan.trajectories.frames import naming, to_tape
from returnscan.trajectories.tape import Tape
from returnscan.trajectories.wording import listing, option

LAM = 0.95
# Steps per call. Blocks of one size share a compiled program and stay in the cache.
_BLOCK = 1 << 16


def check_factors(gamma: float, lam: float) -> None:
    for name, factor, lowest in (("gamma", gamma, -1), ("lam", lam, 0)):
        if not isinstance(factor, numbers.Real):
            raise TypeError(f"{name} must be a number, got {type(factor).__name__}")
        if not lowest <= float(factor) <= 1:
            raise ValueError(f"{name} must lie in [{lowest}, 1], got {factor}")


@functools.partial(jax.jit, static_argnames="method")
def _estimate(steps: dict[str, Any], gamma: float, lam: float, method: Any) -> tuple[jax.Array, ...]:
    steps = dict(steps)
    rewards, values = steps.pop("rewards"), steps.pop("values", None)
    returns = discounted_return(rewards, gamma=gamma, method=method, **steps)
    if values is None:
        return (returns,)
    return returns, *gae(rewards, values, gamma=gamma, lam=lam, method=method, **steps)


def _blocks(tape: Tape) -> Iterator[tuple[int, int, dict[str, np.ndarray]]]:
    """Blocks of one size, each with the tape's rows `start:stop` that it answers for."""
    fields = ("rewards", "values", "next_values", "terminated", "truncated")
    arrays = {name: array for name in fields if (array := getattr(tape, name)) is not None}
    total = len(tape.rewards)
    edges = np.append(tape.episodes["start"], total)
    longest = int(tape.episodes["steps"].max())
    size = max(_BLOCK, 2 * longest) if total > _BLOCK else max(1024, 1 << (total - 1).bit_length())
    size = min(size, max(total, _BLOCK))
    start = 0
    while start < total:
        # A block is used up to its last whole episode; what follows an episode's end cannot reach it.
        stop = edges[np.searchsorted(edges, start + size, side="right") - 1]
        block = {name: array[start : start + size] for name, array in arrays.items()}
        if start + size > total:
            block = {name: np.pad(array, (0, start + size - total)) for name, array in block.items()}
        yield start, stop, block
        start = stop


def estimates(tape: Tape, gamma: float, lam: float, method: str = "auto") -> dict[str, np.ndarray]:
    """The new columns, in the tape's order."""
    names = ["return_to_go"] if tape.values is None else ["return_to_go", "advantage", "lambda_return"]
    results = {name: np.empty(len(tape.rewards)) for name in names}

    def store(start: int, stop: int, outputs: tuple[jax.Array, ...]) -> None:
        for name, output in zip(names, outputs, strict=True):
            results[name][start:stop] = np.asarray(output)[: stop - start]

    running = []
    with enable_x64(True), contextlib.ExitStack() as stack:
        with contextlib.suppress(RuntimeError):  # raised if JAX_PLATFORMS leaves the CPU out
            stack.enter_context(jax.default_device(jax.local_devices(backend="cpu")[0]))
        for start, stop, block in _blocks(tape):
            running.append((start, stop, _estimate(block, float(gamma), float(lam), method)))
            if len(running) > 1:  # JAX computes this block while the one before is copied.
                store(*running.pop(0))
    store(*running.pop())
    return results


def with_returns(
    frame: pd.DataFrame, tape: Tape, gamma: float, lam: float, method: str, prefix: str
) -> pd.DataFrame:
    columns = {prefix + name: column for name, column in estimates(tape, gamma, lam, method).items()}
    with naming(frame.attrs.get("returnscan", {}).get("source")):
        if taken := [name for name in columns if name in frame.columns]:
            raise ValueError(
                f"there is already a column {listing(taken)}; "
                f"give the new columns other names with {option('prefix', 'TEXT')}"
            )
    new = {}
    for name, column in columns.items():
        by_row = column
        if tape._order is not None:
            by_row = np.full(len(frame), np.nan)
            by_row[tape._order] = column
        new[name] = pd.Series(by_row, index=frame.index, copy=False)
    with warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):  # for many columns
        return frame.assign(**new)


def add_returns(
    frame: pd.DataFrame,
    *,
    gamma: float,
    lam: float = LAM,
    prefix: str = "",
    method: str = "auto",
    rewards_on_arrival: bool = False,
    single_episode: bool = False,
    episode_per_row: bool = False,
    autoreset: str | None = None,
    **names: Any,
) -> pd.DataFrame:
    """A copy of `frame` with `return_to_go` and, if it has values, `advantage` and `lambda_return`.

    Rows keep their order and index, and sums are in float64, on the CPU. An episode that was cut short
    bootstraps from the value after its last step, or from 0 if there is none. A row that is no step gets NaN.

    Args:
        frame: a row per step. Named index levels count as columns.
        gamma: the discount.
        lam: the lambda of `advantage` (GAE) and `lambda_return`.
        prefix: goes before the new columns' names. An existing column is never replaced.
        method: how the scan runs, as for the estimators.
        rewards_on_arrival: a row holds the reward for reaching it, not for leaving it.
        single_episode: all rows are one episode.
        episode_per_row: each row is a whole episode, as in a bandit's log.
        autoreset: "next-step" if the row after each episode's end is a dummy, as Gymnasium's are.
        **names: the column for a role, such as `reward="r_ext"`, or "" to use none.
    """
    check_factors(gamma, lam)
    names |= {"rewards_on_arrival": rewards_on_arrival, "single_episode": single_episode}
    tape = to_tape(frame, episode_per_row=episode_per_row, autoreset=autoreset, **names)
    for doubt in tape.doubts:
        warnings.warn(doubt, stacklevel=2)
    return with_returns(frame, tape, gamma, lam, method, prefix)
