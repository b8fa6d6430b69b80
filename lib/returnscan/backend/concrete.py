"""What is known of an array before the program runs."""

from typing import Any

import jax
import numpy as np

from returnscan.scan.arrays import Operation


def is_traced(x: Any) -> bool:
    """Whether `x` stands for values that are not there yet, as under `jit`."""
    return isinstance(x, jax.core.Tracer)


@Operation
def known_values(x: Any) -> np.ndarray | None:
    """The values of `x` that this process holds, for a check, or None if it is traced."""
    if is_traced(x):
        return None
    if not isinstance(x, jax.Array):
        return np.asarray(x)
    if x.is_fully_addressable:
        return jax.device_get(x)
    return np.concatenate([jax.device_get(shard.data).ravel() for shard in x.addressable_shards])


@Operation
def is_on_host(x: Any) -> bool:
    """Whether all of `x` can be read without a copy from an accelerator or from another process."""
    if is_traced(x) or not isinstance(x, jax.Array):
        return not is_traced(x)
    return x.is_fully_addressable and all(device.platform == "cpu" for device in x.devices())


@Operation
def element_kind(x: Any) -> type:
    """`bool`, `int` or `float`."""
    return float if isinstance(x, float) else {"b": bool, "i": int, "u": int}.get(x.dtype.kind, float)
