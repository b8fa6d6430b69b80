"""A column's cells as numbers, flags or labels. A cell that is none of these is named, never guessed at."""

import unicodedata
from decimal import Decimal
from typing import NoReturn

import numpy as np
import pandas as pd

MISSING = ("", "nan", "na", "n/a", "<na>", "null", "none")
_TRUE = ("true", "t", "yes", "y", "wahr", "vrai", "verdadero", "vero")
_FALSE = ("false", "f", "no", "n", "falsch", "faux", "falso")
_FLAGS = dict.fromkeys(_TRUE, 1.0) | dict.fromkeys(_FALSE, 0.0)


def about(column: pd.Series, position: int, problem: str) -> str:
    """A message about one cell; "{}" in `problem` stands for its content."""
    unit = "line" if column.index.name == "line" else "row"
    cell = column.iloc[position : position + 1].tolist()[0]
    where = f"column {column.name!r}, {unit} {column.index[position : position + 1].tolist()[0]}"
    return f"{where}: {problem.replace('{}', repr(cell)[:60], 1)}"


def refuse(column: pd.Series, position: int, problem: str) -> NoReturn:
    raise ValueError(about(column, position, problem))


def is_empty(column: pd.Series) -> bool:
    if column.dtype.kind in "biuf":
        return bool(column.iloc[:1].isna().all() and column.isna().all())
    return all(part.astype("string").fillna("").eq("").all() for part in (column.iloc[:1], column))


def fits_a_float(text: str) -> bool:
    """Whether float64 holds a written number to its last digit."""
    written, held = Decimal(text), float(text)
    return written in (Decimal(repr(held)), Decimal(f"{held:.{len(written.as_tuple().digits) - 1}e}"))


def numbers(column: pd.Series, words: dict | None = None, expected: str = "a number") -> np.ndarray:
    """float64, with NaN for an empty cell."""
    if column.dtype.kind in "biuf":
        return np.asarray(column.astype(np.float64))
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:
        is_list = column.map(pd.api.types.is_list_like).to_numpy()
        refuse(column, int(is_list.argmax()), f"{{}} is not {expected}")
    table = np.full(len(distinct) + 1, np.nan)  # The last entry serves code -1, a missing cell.
    for code, cell in enumerate(distinct):
        text = str(cell).strip().lower()
        while text.startswith("[") and text.endswith("]"):  # as NumPy prints an array of one element
            text = text[1:-1].strip()
        try:
            if text not in MISSING:
                table[code] = words[text] if words and text in words else float(text.replace("_", "?"))
        except ValueError:
            refuse(column, int(np.argmax(codes == code)), f"{{}} is not {expected}")
    return table[codes]


def flags(column: pd.Series, may_be_empty: np.ndarray | bool = False) -> np.ndarray:
    """Booleans. An empty cell is false in a column that marks only its true rows."""
    if column.dtype == np.dtype(bool):
        return np.asarray(column)
    expected = "a flag (true or false, yes or no, 1 or 0)"
    cells = numbers(column, _FLAGS, expected)
    true, false, empty = cells == 1, cells == 0, np.isnan(cells)
    if (other := ~(true | false | empty)).any():
        refuse(column, int(other.argmax()), f"{{}} is not {expected}")
    if false.any() and (holes := empty & np.logical_not(may_be_empty)).any():
        refuse(column, int(holes.argmax()), "the flag is missing")
    return true


def among(column: pd.Series, words: dict[str, int], expected: str) -> np.ndarray:
    """Numbers, each of which is one that `words` has a name for."""
    cells = numbers(column, words, expected)
    if (other := ~np.isin(cells, list(words.values()))).any():
        refuse(column, int(other.argmax()), f"{{}} is not {expected}")
    return cells


def labels(column: pd.Series) -> np.ndarray:
    """Integers that are equal where the labels are."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu":
        return np.asarray(column)
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:
        refuse(column, 0, "{} is not a label (a number or a text)")
    if codes.min() < 0:
        refuse(column, int(codes.argmin()), "the label is missing")
    if distinct.dtype.kind != "O":
        return codes
    # Texts that look the same, and 1 beside "1", are one label.
    looks = [" ".join(unicodedata.normalize("NFC", str(label)).split()) for label in distinct]
    return pd.factorize(np.array(looks, dtype=object))[0][codes]
