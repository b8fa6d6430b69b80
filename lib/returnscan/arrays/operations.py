"""The few array operations that the library is written in, so that its formulas also run on tensors.

Each is JAX's, unless an argument is of a type for which another version is registered.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

ArrayLike: TypeAlias = Array | np.ndarray | Sequence[Any] | float

P = ParamSpec("P")
R = TypeVar("R")


class Operation(Generic[P, R]):
    """A function on JAX arrays, with a version for each other kind of array."""

    def __init__(self, on_jax: Callable[P, R]) -> None:
        self.on_jax = on_jax
        self.versions: dict[type, Callable[..., Any]] = {}

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        for kind, version in self.versions.items():
            if (args and isinstance(args[0], kind)) or any(
                isinstance(x, kind) for x in jax.tree.leaves(args)
            ):
                return version(*args, **kwargs)
        return self.on_jax(*args, **kwargs)


where: Operation[..., Array] = Operation(jnp.where)
minimum: Operation[..., Array] = Operation(jnp.minimum)
exp: Operation[..., Array] = Operation(jnp.exp)
log: Operation[..., Array] = Operation(jnp.log)
sqrt: Operation[..., Array] = Operation(jnp.sqrt)
broadcast_to: Operation[..., Array] = Operation(jnp.broadcast_to)
broadcast_together: Operation[..., Sequence[Array]] = Operation(jnp.broadcast_arrays)
stop_gradient: Operation[..., Array] = Operation(lax.stop_gradient)
log_softmax: Operation[..., Array] = Operation(jax.nn.log_softmax)  # along the last axis


@Operation
def cast(x: ArrayLike, dtype: Any) -> Array:
    """`x` in another array's type, or as `bool`, `int` (for indices) or `float` (of 32 bits)."""
    return jnp.asarray(x, {int: jnp.int32, float: jnp.float32}.get(dtype, dtype))


@Operation
def computed_type(x: Any) -> Any:
    """The type in which floats like these are computed: their own, or float32 if they are narrower."""
    return jnp.float64 if x.dtype.itemsize == 8 else jnp.float32


@Operation
def at_rank_of(like: Array, x: ArrayLike, dtype: Any) -> Array:
    """`x`, which may be a Python number, as an array with as many axes as `like`."""
    return jnp.array(x, dtype, ndmin=like.ndim)


@Operation
def spread(x: ArrayLike, like: ArrayLike) -> Array:
    """A new array of `x`, broadcast to the shape of `like` and to its placement on devices."""
    x = jnp.asarray(x)
    return jnp.zeros_like(jnp.asarray(like), x.dtype) + x


@Operation
def count_at_most(ordered: Array, x: Array) -> Array:
    """For each element of `x`, how many of the 1-D `ordered` are no greater."""
    return jnp.searchsorted(ordered, x, side="right")


def is_single(x: ArrayLike) -> bool:
    """Whether `x` has one element."""
    return math.prod(x.shape if hasattr(x, "shape") else np.shape(x)) == 1


@Operation
def is_symbolic(size: Any) -> bool:
    """Whether a whole number is one of PyTorch's that stand for any size. Reading it would fix that size."""
    return False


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
