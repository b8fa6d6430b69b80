"""Where arrays lie on a mesh."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from returnscan.arrays.jax_versions import mark_varying, varying_axes


def varying_alike(leaves: Sequence[Array]) -> list[Array]:
    """Inside `shard_map`, mark each array as varying over every mesh axis that any of them varies over."""
    axes = {axis for x in leaves for axis in varying_axes(jax.typeof(x))}
    return [mark_varying(x, axes) for x in leaves]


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
    return mark_varying(x, varying_axes(kind))
