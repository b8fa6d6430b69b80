"""What an array argument may hold, and its conversion for JAX."""

import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from returnscan.arguments.shapes import broadcasts
from returnscan.arrays.operations import element_kind, known_values

Check = Callable[[str, Any], None]
HOW_TO_PAD = (
    "pad it to one shape and mark the real rows with mask. "
    "A value that follows a sequence's last row goes in last_value, since the padding is not read"
)


def as_array(name: str, value: Any) -> Any:
    """`value` as a JAX or NumPy array of real numbers, or as a Python float, which takes the others' type."""
    if isinstance(value, int | float | np.integer | np.floating):
        return float(value)
    if not isinstance(value, jax.Array):
        if isinstance(value, np.ma.MaskedArray):
            raise TypeError(
                f"{name} is a NumPy masked array; pass its data, with mask=~np.ma.getmaskarray({name}), "
                "since a mask here is true on the rows that count"
            )
        try:
            array = np.asarray(value)
        except jax.errors.TracerArrayConversionError:
            return jnp.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} is ragged; {HOW_TO_PAD}") from error
        except (RuntimeError, TypeError) as error:
            raise TypeError(f"{name} cannot be read as an array; for tensors use returnscan.torch") from error
        if array.dtype.kind in "OSUMm":
            are_labels = array.ndim and array.size and isinstance(array.flat[0], str)
            hint = (
                ". To number text labels, use np.unique(labels, return_inverse=True)[1]" if are_labels else ""
            )
            raise TypeError(f"{name} must be an array or list of numbers, got {value!r:.60}{hint}")
        value = array
    if getattr(value.dtype, "kind", "c") == "c":
        raise TypeError(f"{name} must hold real numbers, got {value.dtype}")
    return value


def copy_if_numpy(x: Any) -> Any:
    """JAX may read a NumPy array after the call has returned, when the caller is free to overwrite it."""
    return x.copy() if isinstance(x, np.ndarray) else x


def for_jax(x: Any, holds: type = float) -> Any:
    """`copy_if_numpy`, into a type that JAX keeps, since it would wrap 64-bit integers."""
    if not isinstance(x, np.ndarray):
        return x
    if holds is bool:
        return x.astype(bool)
    dtype = jax.dtypes.canonicalize_dtype(x.dtype)
    if x.dtype.kind not in "iu" or dtype == x.dtype:
        return x.astype(dtype)
    if holds is float:
        return x.astype(np.float32)
    narrow = x.astype(dtype)
    # Ids are only compared, so their ranks serve where they do not fit.
    return (
        narrow if (narrow == x).all() else np.unique(x, return_inverse=True)[1].reshape(x.shape).astype(dtype)
    )


def as_numbers(name: str, value: Any) -> Any:
    """An argument of real numbers, ready for JAX."""
    return for_jax(as_array(name, value))


def as_floats(name: str, value: Any) -> jax.Array:
    """An argument of real numbers, in the type that it is computed in."""
    x = as_numbers(name, value)
    return jnp.asarray(x, float_dtype(x))


def as_flags(name: str, value: Any) -> jax.Array:
    """An argument of flags, as booleans."""
    x = as_array(name, value)
    warn_of_probabilities(name, x)
    return jnp.asarray(for_jax(x, bool), bool)


def flags_of_shape(name: str, value: Any, shape: tuple[int, ...]) -> jax.Array:
    """Booleans of this shape, from flags of the same rank whose axes may be 1."""
    flags = as_flags(name, value)
    if not broadcasts(flags.shape, shape):
        raise ValueError(f"{name} has shape {flags.shape}; it needs shape {shape}")
    return jnp.broadcast_to(flags, shape)


def float_dtype(*arrays: Any) -> Any:
    """float64 if JAX has it enabled and an array is of that type, otherwise float32."""
    types = [jax.typeof(x) for x in arrays]
    wide = any(t.dtype == jnp.float64 and (t.ndim > 0 or not t.weak_type) for t in types)
    return jnp.float64 if wide else jnp.float32


def within(low: float, high: float) -> Check:
    """The check that the known values of an argument lie in this range."""

    def check(name: str, x: Any) -> None:
        if isinstance(x, float):
            extremes = [x]
        elif (known := known_values(x)) is None or known.size == 0:
            return
        else:
            extremes = [float(known.min()), float(known.max())]
            if known.size > 1 and not all(map(math.isfinite, extremes)):
                # Among many values a NaN or an infinity may be padding that is never read.
                finite = np.where(np.isfinite(known), known, 0)
                extremes = [float(finite.min()), float(finite.max())]
        for extreme in extremes:
            if not low <= extreme <= high:
                raise ValueError(f"{name} must lie in [{low:g}, {high:g}], got {extreme}")

    return check


def warn_of_probabilities(name: str, x: Any) -> None:
    """Warn if a flag holds a value between 0 and 1."""
    if element_kind(x) is not float or (known := known_values(x)) is None:
        return
    between = (known > 0) & (known < 1)
    if between.any():
        warn(
            f"{name} holds {float(known[between][0]):.3g}, which looks like a probability, but any value "
            "other than 0 counts as true. If a step terminates with probability p, leave that flag out and "
            "pass gamma * (1 - p) as gamma"
        )


def require_integers(name: str, x: Any) -> None:
    """Refuse floats, which merge large ids, and booleans, which are flags by mistake."""
    if element_kind(x) is not int and not isinstance(x, float) and 0 not in x.shape:
        remedy = "cast it to an integer type"
        if name == "segment_ids":
            remedy = f"if it flags each episode's last row, pass it as terminated, and otherwise {remedy}"
        raise TypeError(f"{name} must hold integers, got {x.dtype}; {remedy}")


def require_offsets(name: str, x: Any) -> None:
    """Refuse anything but cumulative lengths."""
    require_integers(name, x)
    remedy = "pass cumulative lengths that start at 0, such as [0, 3, 8] for lengths 3 and 5"
    if len(shape := tuple(np.shape(x))) != 1 or shape == (0,):
        raise ValueError(f"{name} has shape {shape}; {remedy}")
    if (known := known_values(x)) is None:
        return
    good = np.append(known[0] == 0, known[1:] >= known[:-1]) & (known < 2**31)
    if not good.all():
        raise ValueError(f"{name}[{good.argmin()}] is {known[good.argmin()]}; {remedy}, below 2**31")


def warn(message: str) -> None:
    """Warn at the first frame outside this package, since a warning is shown once for each line."""
    level, frame, ours = 0, inspect.currentframe(), ("returnscan.", "torch._dynamo.")  # which wraps a call
    while frame is not None and frame.f_globals.get("__name__", "").startswith(ours):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, UserWarning, stacklevel=level + 1)
