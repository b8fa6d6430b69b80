"""How much of the machine went to other work during a measurement."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

LIMIT = 0.1  # the share of the cores' time beyond which a table is disturbed
_SHORTEST = 0.5  # The counters tick 100 times a second, so a block counts as at least this many seconds.


def _counters() -> tuple[float, float, float]:
    """Seconds for each of this process's cores: on the clock, taken by the host, and in other processes."""
    cores = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    lines = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    ticks = [[int(word) for word in words[1:9]] for words in lines if words[0] in cores]
    user, nice, system, *_, steal = (np.mean(ticks, axis=0) / os.sysconf("SC_CLK_TCK")).tolist()
    return time.monotonic(), steal, user + nice + system - sum(os.times()[:4]) / len(ticks)


@contextlib.contextmanager
def watch(worst: dict[str, float]) -> Iterator[None]:
    """Put the block's shares of `steal` and `others` in `worst`, if they are worse. Only Linux counts."""
    try:
        before = _counters()
    except (AttributeError, OSError, TypeError, ValueError):
        before = None
    yield
    if before:
        seconds, steal, others = (now - then for now, then in zip(_counters(), before, strict=True))
        shares = [round(max(lost, 0) / max(seconds, _SHORTEST), 3) for lost in (steal, others)]
        if sum(shares) >= sum(worst.values()):
            worst.update(steal=shares[0], others=shares[1])
