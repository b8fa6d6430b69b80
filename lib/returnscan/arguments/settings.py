"""Reading the arguments that are not arrays. Each reader takes a name and a value, and gives the value."""

import operator
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from returnscan.arrays.operations import is_symbolic, is_traced

Reader = Callable[[str, Any], Hashable]


def integer(name: str, value: Any) -> int:
    """A whole number that is known while tracing."""
    if is_traced(value):
        raise TypeError(f"{name} must be a Python integer, got a traced value; mark it static under jax.jit")
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise TypeError(f"{name} must be an integer, got {value!r}")


def at_least(least: int) -> Reader:
    """An `integer` from `least` up."""

    def read(name: str, value: Any) -> int:
        count = value if is_symbolic(value) else integer(name, value)
        if count < least:
            raise ValueError(f"{name} must be {least} or more, got {count}")
        return count

    return read


def switch(name: str, value: Any) -> bool:
    """True or False."""
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, and not a traced value, got {value!r}")
    return bool(value)


def one_of(*choices: str) -> Reader:
    """One of these strings."""

    def read(name: str, value: Any) -> str:
        if not isinstance(value, str) or value not in choices:
            kind = ValueError if isinstance(value, str) else TypeError
            raise kind(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
        return value

    return read


def mapped_axis(name: str, value: Any) -> Hashable:
    """The name of an axis that JAX maps over at this point."""
    if not isinstance(value, Hashable):
        raise TypeError(f"{name} must be the name of a mesh axis, or a tuple of names, got {value!r}")
    try:
        jax.lax.axis_size(value)
    except NameError:
        raise ValueError(
            f"{name}={value!r} is not a mapped axis here; call this on JAX arrays inside jax.shard_map, "
            "with them split over a mesh axis of that name"
        ) from None
    return value
