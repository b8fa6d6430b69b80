"""How long a call keeps an accelerator busy: its wall time, less dispatch and the gaps between launches."""

import math
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

LONGEST = 0.1  # A call that takes more seconds than this has too many launches to trace.


def is_wanted(platform: str) -> bool:
    """Whether calls are profiled on this platform. RETURNSCAN_PROFILE=1 rehearses it on a CPU."""
    return platform != "cpu" or os.environ.get("RETURNSCAN_PROFILE") == "1"


def measure(call: Callable[[], Any], wall_seconds: float) -> float:
    """The seconds for which one call keeps the device busy, or 0 if JAX's profiler sees no device run it."""
    jax.block_until_ready(call())
    calls = min(math.ceil(LONGEST / wall_seconds), 20)
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            for _ in range(calls):
                jax.block_until_ready(call())
        traces = (jax.profiler.ProfileData.from_file(str(path)) for path in Path(folder).rglob("*.xplane.pb"))
        return float(f"{sum(map(busy_seconds, traces)) / calls:.4g}")


def busy_seconds(trace: Any) -> float:
    """The time during which anything ran on a GPU's streams or as a TPU's operation."""
    devices = (plane for plane in trace.planes if plane.name.startswith("/device:"))
    lines = (line for plane in devices for line in plane.lines if line.name.startswith(("Stream", "XLA Ops")))
    busy, reached = 0.0, -math.inf
    for start, end in sorted((event.start_ns, event.end_ns) for line in lines for event in line.events):
        busy += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return busy / 1e9
