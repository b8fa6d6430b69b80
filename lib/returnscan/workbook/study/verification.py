"""Each method against the reader's loop, in float64, at every length of a study."""

from typing import Any, NamedTuple

import numpy as np

from returnscan.machine import scripts
from returnscan.workbook.study import comparison
from returnscan.workbook.study.subject import Recurrence

TOLERANCE = 1e-6


class Check(NamedTuple):
    """One method at one length. `fault` is a clause that says what is wrong, or is empty."""

    method: str
    length: int
    values: float
    gradients: float
    fault: str
    has_right_values: bool
    tied_input: str  # the input whose gradient differs only until it is nudged, if there is one


def checks(recurrence: Recurrence) -> list[Check]:
    """Every method at every length, from the shortest."""
    found, contenders = [], recurrence.showing_carries().contenders()
    for length in recurrence.lengths:
        given = recurrence.example(length)
        with scripts.blame(recurrence.path, f"the comparison on {length:,} rows"):
            differences = comparison.differences(contenders, given, TOLERANCE)
        for method, one in differences.items():
            faults = (_fault(words, one.got.get(name), one.want[name]) for name, words in _in_words(one.want))
            wrong = next(filter(None, faults), "")
            worst = recurrence.input_name(one.worst_input)
            fault = wrong or one.fault.replace(
                "the gradients differ", f"the gradient with respect to `{worst}` differs"
            )
            tied = worst if one.has_ties else ""
            found.append(Check(method, length, one.values, one.gradients, fault, not wrong, tied))
    return found


def _in_words(results: comparison.Leaves) -> list[tuple[str, str]]:
    """Each result's name, and the words for it with a place for its row. The last carry comes last."""
    words = {
        "result[1][0]": "the output%s on row {row}",
        "result[1][1]": "the carry%s that row {row} is given",
    }
    words["result[0]"] = "the last carry%s"
    return [
        (
            name,
            text
            % (
                f" `{part}`"
                if (part := name.removeprefix(start).removeprefix("['").removesuffix("']"))
                else ""
            ),
        )
        for start, text in words.items()
        for name in results
        if name.startswith(start)
    ]


def _fault(words: str, got: Any, want: np.ndarray) -> str:
    """Where one result differs most, if it does.

    Huge numbers, such as a -1e9 that stands for a missing value, must not hide an error in the others.
    So each number is judged by its own size, or by the size of the usual ones if that is greater.
    """
    if np.shape(got) != want.shape:
        return f"a result has the shape {np.shape(got)}, where the loop's has {want.shape}"
    sizes = np.unique(np.abs(want[np.isfinite(want) & (want != 0)]))
    usual = min(sizes[-1], 1e3 * sizes[(len(sizes) - 1) // 2]) if len(sizes) else 1
    with np.errstate(invalid="ignore"):
        errors = np.nan_to_num(np.abs(got - want) / np.maximum(np.abs(want), max(usual, 1e-250)), nan=np.inf)
    errors = np.where((got == want) | (np.isnan(got) & np.isnan(want)), 0, errors)
    if not (errors > TOLERANCE).any():
        return ""
    at = np.unravel_index(errors.argmax(), errors.shape)
    what = words.replace("{row}", f"{at[0]:,}" if at else "")
    return f"{what} is {got[at]:.8g}, where the loop gives {want[at]:.8g}"
