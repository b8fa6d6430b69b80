"""The harness: contenders are checked, warmed and timed in turns, until their medians are steady."""

import gc
import math
import numbers
import random
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from returnscan.workbook import checks
from returnscan.workbook.context import places

Call = Callable[[], Any]

# For each profile, in seconds: the least that one sample lasts, and the most spent on further samples.
EFFORT = {"tiny": (0.005, 0.0), "quick": (0.005, 0.5), "full": (0.02, 4.0)}
_STEADY = 0.02  # A median is steady once its 95% interval is within this share of it.
_LONG_CALL = 0.1  # A call that takes this many seconds gains nothing from warming the caches first.


class Contender(NamedTuple):
    """A call to time, where the bare callable does not say enough.

    `answer` turns its result into the form that is checked; None, for a baseline that does other work,
    leaves it unchecked. `facts` is called after the timing, and gives more columns for its rows.
    """

    call: Call
    answer: Callable[[Any], Any] | None = lambda result: result
    facts: Callable[[], Mapping[str, Any]] = dict


class Race(NamedTuple):
    """Named contenders and the answer that they must give: by default the first one's.

    `tolerance` is a share of its largest value.
    """

    contenders: Mapping[str, Contender | Call]
    expected: Any = None
    tolerance: float = 1e-5


def run(race: Race, repeats: int = 5, patience: float | None = None, /, **cell: Any) -> pd.DataFrame:
    """Check and time a race: rows of `cell`, `method`, `repeat`, `seconds` and `first_call_seconds`.

    Each contender gets `repeats` samples. More follow until every median is steady, for up to `patience`
    seconds (by default the profile's); a contender that is too slow to be timed 20 more times in that
    time is left out of these extra rounds.
    """
    if not isinstance(repeats, numbers.Integral) or repeats < 1:
        raise ValueError(f"repeats is {repeats!r}; it must be a whole number, at least 1")
    field, expected, first = contenders(race), race.expected, {}
    for name, (call, answer, _) in field.items():
        began = time.perf_counter()
        result = jax.block_until_ready(call())
        first[name] = float(f"{time.perf_counter() - began:.4g}")
        if answer is not None:
            result = answer(result)
            expected = result if expected is None else expected
            try:
                checks.agree(result, expected, race.tolerance)
            except AssertionError as error:
                raise ValueError(f"{name} is wrong{f' at {cell}' if cell else ''}: {error}") from None
        del result
    samples = _sample({name: one.call for name, one in field.items()}, repeats, patience)
    facts = {name: {"first_call_seconds": first[name], **one.facts()} for name, one in field.items()}
    return pd.DataFrame(
        {**cell, "method": name, "repeat": repeat, "seconds": seconds[repeat], **facts[name]}
        for repeat in range(max(map(len, samples.values()), default=0))
        for name, seconds in samples.items()
        if repeat < len(seconds)
    )


def time_calls(calls: Mapping[str, Call], repeats: int | None = 5) -> pd.DataFrame:
    """Time zero-argument callables, unchecked: a row of `label`, `repeat` and `seconds` for each sample.

    Each gets `repeats` samples, or with None, 5 and then more until the medians are steady.
    """
    unchecked = {name: one._replace(answer=None) for name, one in contenders(Race(calls)).items()}
    samples = run(Race(unchecked)) if repeats is None else run(Race(unchecked), repeats, 0)
    return samples.rename(columns={"method": "label"}).reindex(columns=["label", "repeat", "seconds"])


def contenders(race: Race) -> dict[str, Contender]:
    """A race's contenders, with each bare callable made a `Contender`."""
    if not isinstance(race.contenders, Mapping):
        raise TypeError("the contenders must be a dict of names and functions, as in {'mine': lambda: f(x)}")
    found = {name: c if isinstance(c, Contender) else Contender(c) for name, c in race.contenders.items()}
    for name, one in found.items():
        if not callable(one.call):
            kind = type(one.call).__name__
            raise TypeError(f"{name!r} is a {kind}, not a function; pass `lambda: f(x)` rather than `f(x)`")
    return found


def _seconds_per_call(call: Call, number: int) -> float:
    began = time.perf_counter()
    for _ in range(number):
        jax.block_until_ready(call())
    return max(float(f"{(time.perf_counter() - began) / number:.4g}"), 1e-9)


def _sample(calls: dict[str, Call], repeats: int, patience: float | None) -> dict[str, list[float]]:
    shortest, usual_patience = EFFORT[places.current().profile]
    patience = usual_patience if patience is None else patience
    fastest = {name: _seconds_per_call(call, 1) for name, call in calls.items()}
    samples: dict[str, list[float]] = {name: [] for name in calls}
    shuffled = random.Random(0).sample

    def take_turns(names: list[str]) -> None:
        # A new order each time, since a call inherits the caches and the heap that the last one left.
        for name in shuffled(names, len(names)):
            if fastest[name] < _LONG_CALL:
                warm = _seconds_per_call(calls[name], math.ceil(shortest / fastest[name]))
                fastest[name] = min(fastest[name], warm)
            # Now and then a call gets fresh pages of memory for a large output, and takes several times as
            # long. That is a real cost, so a sample averages enough calls to include it at its usual rate.
            number = max(math.ceil(shortest / fastest[name]), min(16, int(5 * shortest / fastest[name])))
            samples[name].append(_seconds_per_call(calls[name], number))

    collecting = gc.isenabled()
    gc.disable()
    try:
        for _ in range(repeats):
            take_turns(list(calls))
        quick, end = [name for name in calls if fastest[name] < patience / 20], time.perf_counter() + patience
        while time.perf_counter() < end and not all(_is_steady(samples[name]) for name in quick):
            take_turns(quick)
    finally:
        if collecting:
            gc.enable()
    return samples


def _is_steady(seconds: list[float]) -> bool:
    low, median, high = np.quantile(seconds, [0.25, 0.5, 0.75])
    return len(seconds) >= 5 and 1.58 * (high - low) / math.sqrt(len(seconds)) <= _STEADY * median
