"""Where arrays lie on a mesh."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def varying_alike(leaves: Sequence[Array]) -> list[Array]:
    """Inside `shard_map`, mark each array as varying over every mesh axis that any of them varies over."""
    varying = [jax.typeof(x).manual_axis_type.varying for x in leaves]
    union = frozenset().union(*varying)
    return [
        x if axes == union else jax.lax.pcast(x, tuple(union - axes), to="varying")
        for x, axes in zip(leaves, varying, strict=True)
    ]


def split_like(x: Array, others: Sequence[Array]) -> Array:
    """On explicit mesh axes, split each whole axis of `x` as the others split that axis."""
    for other in others:
        own, theirs = jax.typeof(x).sharding.spec, jax.typeof(other).sharding
        spec = [
            a or (b if size != 1 else None) for a, b, size in zip(own, theirs.spec, x.shape, strict=False)
        ]
        if spec != list(own[: len(spec)]):
            x = jax.sharding.reshard(x, theirs.update(spec=jax.P(*spec, *own[len(spec) :])))
    return x


def mesh_axes(x: Any) -> tuple[Any, ...]:
    """For each axis of `x`, the explicit mesh axes that split it, or None."""
    return tuple(jax.typeof(x).sharding.spec)


def placed(
    function: Callable[..., Array], like: Array, axes: Sequence[Any] | None = None
) -> Callable[..., Array]:
    """`function`, for work whose placement on explicit mesh axes JAX cannot infer, such as a look-up.

    Its result is split as `like` is, or over `axes` of the same mesh.
    """
    sharding = jax.typeof(like).sharding
    if not any(sharding.spec):
        return function
    result = sharding if axes is None else sharding.update(spec=jax.P(*axes))
    return jax.sharding.auto_axes(function, axes=sharding.mesh.explicit_axes, out_sharding=result)


def full_as(kind: Any, value: Any, dtype: Any) -> Array:
    """`value`, broadcast to the shape of an array's type `kind`, and lying on the mesh as that array does."""
    x = jnp.full(kind.shape, value, dtype)
    if any(kind.sharding.spec):
        x = jax.sharding.reshard(x, kind.sharding)
    lacking = kind.manual_axis_type.varying - jax.typeof(x).manual_axis_type.varying
    return jax.lax.pcast(x, tuple(lacking), to="varying") if lacking else x
