"""How long a call keeps an accelerator busy: its wall time, less dispatch and the gaps between launches."""

import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

_TRACED = 0.1  # A call that takes more seconds than this has too many launches to trace.


def facts(call: Callable[[], Any]) -> dict[str, float]:
    """`device_seconds` of a warm call, if it is short and JAX's profiler sees an accelerator run it."""
    if jax.default_backend() == "cpu":
        return {}
    began = time.perf_counter()
    jax.block_until_ready(call())
    if not (calls := min(int(_TRACED / (time.perf_counter() - began)), 20)):
        return {}
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            for _ in range(calls):
                jax.block_until_ready(call())
        traces = (jax.profiler.ProfileData.from_file(str(path)) for path in Path(folder).rglob("*.xplane.pb"))
        seconds = sum(map(busy_seconds, traces))
    return {"device_seconds": float(f"{seconds / calls:.4g}")} if seconds else {}


def busy_seconds(trace: Any) -> float:
    """The time during which anything ran on a GPU's streams or as a TPU's operation."""
    devices = (plane for plane in trace.planes if plane.name.startswith("/device:"))
    lines = (line for plane in devices for line in plane.lines if line.name.startswith(("Stream", "XLA Ops")))
    busy, reached = 0.0, -math.inf
    for start, end in sorted((event.start_ns, event.end_ns) for line in lines for event in line.events):
        busy += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return busy / 1e9
