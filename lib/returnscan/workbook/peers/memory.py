"""Peak memory of GAE on a long tape, which needs a process of its own."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp

from returnscan import gae
from returnscan.machine import device


def _peak_bytes() -> int:
    if jax.default_backend() != "cpu":
        return jax.local_devices()[0].memory_stats()["peak_bytes_in_use"]
    if sys.platform == "linux":  # There ru_maxrss would start at the peak of the parent process.
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(platform: str, steps: int) -> dict[str, int]:
    """The bytes of the inputs and output, and how far making them raised the process's peak."""
    device.choose(platform)

    def tape() -> tuple[jax.Array, jax.Array, jax.Array]:
        return jnp.ones(steps), jnp.arange(steps + 1.0) % 3, jnp.arange(steps) % 100 == 99

    make = jax.jit(tape).lower().compile()
    advantages = jax.jit(lambda r, v, over: gae(r, v, terminated=over, gamma=0.99, lam=0.95).advantages)
    compiled = advantages.lower(*jax.eval_shape(tape)).compile()

    before = _peak_bytes()
    inputs = make()
    output = compiled(*inputs).block_until_ready()
    array_bytes = sum(x.nbytes for x in (*inputs, output))
    return {"steps": steps, "array_bytes": array_bytes, "before_bytes": before, "peak_bytes": _peak_bytes()}
