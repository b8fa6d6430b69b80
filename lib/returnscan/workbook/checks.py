"""What a notebook needs to check a result: recorded episodes, the methods that run here, and the error."""

from typing import Any

import numpy as np
import pandas as pd

from returnscan.machine import device
from returnscan.workbook.context.places import data
from returnscan.workbook.drawing.prose import say

__all__ = ["agree", "episodes", "error", "methods"]


def episodes(name: str) -> pd.DataFrame:
    """The recording data/trajectories/`name`.csv, with float32 numbers and boolean flags."""
    types = dict.fromkeys(["reward", "value", "next_value"], "float32")
    return pd.read_csv(
        data(f"trajectories/{name}.csv"), dtype=types | {"terminated": bool, "truncated": bool}
    )


def methods() -> tuple[str, ...]:
    """The methods that can run here. If `native` cannot, a note says why."""
    if reason := device.kernel_fault():
        say(f"*The `native` method is left out: {reason}.*")
    return tuple(device.methods())


def error(got: Any, want: Any) -> float:
    """The largest difference as a share of the largest wanted value; of tuples and dicts, the worst part's.

    It is infinite if the shapes differ, or unless the two have the same NaNs and infinities.
    """
    return _compare(got, want)[0]


def agree(got: Any, want: Any, tolerance: float = 1e-5) -> float:
    """The `error`, after asserting that it is within `tolerance`. A failure names its cause and its row."""
    found, cause = _compare(got, want)
    if found > tolerance:
        if np.isfinite(found):
            cause += f"; the error is {found:.2e} of the largest value, and may be {tolerance:.0e}"
        raise AssertionError(cause)
    return found


def _compare(got: Any, want: Any) -> tuple[float, str]:
    """The error, and where it comes from."""
    if isinstance(want, dict) and isinstance(got, dict) and got.keys() == want.keys():
        parts = {repr(name): _compare(got[name], want[name]) for name in want}
    elif isinstance(want, tuple) and _form(got)[:1] == (len(want),):
        names = getattr(want, "_fields", [f"part {i}" for i in range(len(want))])
        parts = {name: _compare(x, y) for name, x, y in zip(names, got, want, strict=True)}
    elif isinstance(got, dict) or isinstance(want, dict | tuple) or _form(got) != _form(want):
        return np.inf, f"got {_describe(got)}, but wanted {_describe(want)}"
    else:
        return _compare_numbers(np.asarray(got).astype(np.float64), np.asarray(want).astype(np.float64))
    return max(((found, f"in {name}, {cause}") for name, (found, cause) in parts.items()), default=(0.0, ""))


def _compare_numbers(got: np.ndarray, want: np.ndarray) -> tuple[float, str]:
    with np.errstate(invalid="ignore"):
        gaps = np.where((got == want) | (np.isnan(got) & np.isnan(want)), 0, np.abs(got - want))
    if not gaps.any():
        return 0.0, ""
    gaps[np.isnan(gaps)] = np.inf
    at = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
    where = f"row {at[0]}" if at else "the result"
    if len(at) > 1:
        where += f" (index {list(at)})"
    largest = np.abs(want[np.isfinite(want)]).max(initial=0) or 1
    return float(gaps[at] / largest), f"{where} is {got[at]:.7g}, but should be {want[at]:.7g}"


def _form(value: Any) -> tuple[int, ...]:
    """An array's shape; for a tuple or a list, whose parts may differ, its length and its first part's."""
    return (len(value), *_form(value[0])) if isinstance(value, tuple | list) and value else np.shape(value)


def _describe(value: Any) -> str:
    if isinstance(value, tuple | dict):
        names = getattr(value, "_fields", value if isinstance(value, dict) else ())
        kind = f"a {type(value).__name__} of {len(value)}"
        return f"{kind} ({', '.join(map(str, names))})" if names else kind
    return f"an array of shape {_form(value)}"
