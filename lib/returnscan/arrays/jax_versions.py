"""One name for each of the things that JAX has renamed since 0.7.2, the oldest version that is supported."""

from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.experimental
from jax import Array, lax

enable_x64: Callable[..., AbstractContextManager[Any]] = (
    jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64  # type: ignore[attr-defined]
)


def varying_axes(kind: Any) -> frozenset[Hashable]:
    """Inside `shard_map`, the mesh axes over which an array of this type varies."""
    return kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma


def mark_varying(x: Array, axes: Iterable[Hashable]) -> Array:
    """`x`, marked as varying over these mesh axes too."""
    if not (lacking := tuple(frozenset(axes) - varying_axes(jax.typeof(x)))):
        return x
    if hasattr(lax, "pcast"):
        return lax.pcast(x, lacking, to="varying")
    return lax.pvary(x, lacking)  # type: ignore[attr-defined]
