"""Each method against the reader's loop, in float64, at every length of a study."""

from typing import Any, NamedTuple

import numpy as np

from returnscan.machine import scripts
from returnscan.workbook.recurrence import Recurrence
from returnscan.workbook.study import comparison

TOLERANCE = 1e-6


class Check(NamedTuple):
    """One method at one length. `fault` is a clause that says what is wrong, or is empty."""

    method: str
    length: int
    values: float
    gradients: float
    fault: str
    has_right_values: bool
    has_ties: bool


def checks(recurrence: Recurrence) -> list[Check]:
    """Every method at every length, from the shortest."""
    found = []
    for length in recurrence.lengths:
        given = recurrence.example(length)
        with scripts.blame(recurrence.path, f"the comparison on {length:,} rows"):
            differences = comparison.differences(recurrence.contenders(), given, TOLERANCE)
        for method, one in differences.items():
            wrong = next(
                filter(None, (_fault(name, one.got.get(name), x) for name, x in _outputs_first(one.want))), ""
            )
            found.append(
                Check(method, length, one.values, one.gradients, wrong or one.fault, not wrong, one.has_ties)
            )
    return found


def _outputs_first(results: comparison.Leaves) -> list[tuple[str, Any]]:
    return sorted(results.items(), key=lambda item: item[0].startswith("result[0]"))


def _fault(name: str, got: Any, want: np.ndarray) -> str:
    """Where one result differs most, if it does.

    A few huge numbers, such as the -1e9 that stands for a missing value, must not hide an error in the others.
    So each number is judged by its own size, or by the size of the usual ones if that is greater.
    """
    is_output = name.startswith("result[1]")
    what = ("the output" if is_output else "the last carry") + (f" `{name[9:]}`" if name[9:] else "")
    if np.shape(got) != want.shape:
        return f"{what} has the shape {np.shape(got)}, where the loop's has {want.shape}"
    sizes = np.unique(np.abs(want[np.isfinite(want) & (want != 0)]))
    usual = min(sizes[-1], 1e3 * sizes[(len(sizes) - 1) // 2]) if len(sizes) else 1
    with np.errstate(invalid="ignore"):
        errors = np.nan_to_num(np.abs(got - want) / np.maximum(np.abs(want), max(usual, 1e-250)), nan=np.inf)
    errors = np.where((got == want) | (np.isnan(got) & np.isnan(want)), 0, errors)
    if not (errors > TOLERANCE).any():
        return ""
    at = np.unravel_index(errors.argmax(), errors.shape)
    return f"{what}{f' on row {at[0]:,}' if is_output else ''} is {got[at]:.8g}, where the loop gives {want[at]:.8g}"
