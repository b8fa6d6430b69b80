"""CSV and TSV as people save them. pyarrow splits the cells; `numerals` settles their types."""

import contextlib
import csv
import itertools
import re
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from returnscan.trajectories import source
from returnscan.trajectories.columns import kind_of, role_of
from returnscan.trajectories.formats import arrow, numerals
from returnscan.trajectories.source import Part, Reading
from returnscan.trajectories.wording import listing

_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n|\Z)")
_SUMMARY = re.compile(r"(?i)(grand )?totals?:?|sum|mean|average")
_LIST = r"\[[\w\s.,+-]*\]"  # as JSON, Python or NumPy writes one
_ONE = r"[^\[]*|\[+\s*[\w.+-]+\s*\]+"  # no list, or a list of one
_HEADER_WITHIN = 100  # lines


def _header(data: bytes, reading: Reading) -> tuple[list[str], str, int, int]:
    """The column names, the delimiter, and the header's line number and end.

    The header is the line with the most known names, a reward among them; failing that, the fullest.
    """
    best: tuple[tuple[int, int], list[str], str, int, int] = ((0, 0), [], ",", 0, 0)
    for number, line in enumerate(itertools.islice(_LINE.finditer(data), _HEADER_WITHIN), 1):
        may_hold_names = reading.names or re.search(r"[^\W\d]", line[0].decode())
        for delimiter in ",;\t|" if may_hold_names else "":
            with contextlib.suppress(csv.Error):
                row = next(csv.reader([line[0].decode()], delimiter=delimiter, skipinitialspace=True), [])
                names = [name.strip() for name in row]
                roles = {role_of(name, reading.names) for name in names} - {None}
                filled = sum(bool(re.search(r"[^\W\d]", name)) for name in names)
                score = (len(roles) if "reward" in roles else 0, filled)
                if score > best[0]:
                    best = (score, names, delimiter, number, line.end())
    if not best[1]:
        raise ValueError("there is no header row with column names")
    return best[1:]


def _check_last_row(data: bytes, table: pa.Table, delimiter: str, row: int, reading: Reading) -> None:
    """Refuse a last row that has the right number of cells and still is no step."""
    leading = True  # A summary's label is the first thing in its row.
    for name, column in zip(table.column_names, table.columns, strict=True):
        cell, column = column[-1].as_py(), column[-100_000:]
        unlike_the_rest = len(column) > 1 and pc.index(column, cell).as_py() == len(column) - 1
        where = f"column {name!r}, row {row}"
        if leading and unlike_the_rest and _SUMMARY.fullmatch(cell.strip()):
            raise ValueError(f"{where}: {cell!r} marks a summary row, not a step; remove it")
        leading &= not cell.strip()
    if cell and data.endswith((delimiter + '"' + cell.replace('"', '""')).encode()):
        raise ValueError(f"{where}: a quote is never closed; is the file cut off?")
    if unlike_the_rest and data.endswith(delimiter.encode()) and role_of(name, reading.names) == "reward":
        raise ValueError(f"{where}: the file stops before the reward; if it is not cut off, end the line")


def _check_quotes(table: pa.Table, rows: np.ndarray, delimiter: str, reading: Reading) -> None:
    """A stray quote joins rows into one cell, which then has a whole row's delimiters for each line end."""
    for name, column in zip(table.column_names, table.columns, strict=True):
        suspect = pc.match_substring_regex(column, r"\d.*[\r\n]|[\r\n].*\d")
        texts, at = column.filter(suspect), np.flatnonzero(suspect)
        expected = pc.count_substring_regex(texts, r"\r\n?|\n").to_numpy() * (table.num_columns - 1)
        if (joined := (pc.count_substring(texts, delimiter).to_numpy() == expected) & (expected > 0)).any():
            where = f"column {name!r}, row {rows[at[joined][0]]}"
            reading.doubt(f"{where}: a stray quote seems to have joined rows into this cell")


def _split(
    data: bytes, names: list[str], delimiter: str, line: int, start: int, reading: Reading
) -> tuple[pa.Table, np.ndarray]:
    """The rows that are not empty, as text, and their row numbers in the file."""
    invalid: list[pyarrow.csv.InvalidRow] = []

    def skippable(row: pyarrow.csv.InvalidRow) -> bool:
        return row.text.startswith("#") or not row.text.replace(delimiter, "").strip(' \t\x1a"')

    def on_invalid(row: pyarrow.csv.InvalidRow) -> str:
        invalid.append(row)
        return "skip" if skippable(row) else "error"

    if b' "' in data:  # pyarrow sees a quote only at a cell's very start.
        quoted = rf'(\A|[{delimiter}\r\n]) *("[^"]*(?:""[^"]*)*")'
        data, start = re.sub(quoted.encode(), rb"\1\2", data[start:]), 0
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[start:] or b"\n"),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_invalid,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        if not invalid or skippable(row := invalid[-1]):
            raise
        problem = f"row {line + row.number} has {row.actual_columns} cells where the header has {len(names)}"
        if row.actual_columns < len(names):
            problem += f": column {names[row.actual_columns]!r} is missing; is the file cut off?"
        raise ValueError(f"{problem} (or is a quote stray?)" if '"' in row.text else problem) from None
    if comments := [line + row.number for row in invalid if row.text.startswith("#")]:
        reading.notes.append(f"skipped as comments, since they start with #: rows {listing(comments)}")
    rows = np.delete(np.arange(len(table) + len(invalid)), [row.number - 1 for row in invalid]) + line + 1
    empty = np.ones(len(table), bool)
    for column in table.columns:
        empty &= empty.any() and pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy()
    if empty.all():
        raise ValueError("there is a header but no rows")
    if empty.any():
        table, rows = table.filter(~empty), rows[~empty]
    _check_last_row(data, table, delimiter, rows[-1], reading)
    if data.find(b'"', start) >= 0:
        _check_quotes(table, rows, delimiter, reading)
    return table.select(list(filter(reading.wants, names))), rows


def _lists(text: pa.ChunkedArray) -> pa.ChunkedArray:
    text = pc.utf8_trim(text, "[], \r\n")
    return pc.split_pattern_regex(pc.if_else(pc.equal(text, ""), None, text), r"[,\s]+")


def read(data: bytes, reading: Reading) -> list[Part]:
    header, delimiter, line, start = _header(data, reading)
    names = [name or f"Unnamed: {number}" for number, name in enumerate(header)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"row {line}: more than one column is named {listing(twice)}; rename one")
    if line > 1:
        reading.notes.append(f"the header is on row {line}; the rows above it were skipped")
    table, rows = _split(data, names, delimiter, line, start, reading)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    rewards = (columns[name][0].as_py() for name in columns if role_of(name, reading.names) == "reward")
    # Lists of one element are numbers as NumPy prints them, in a table with a row for each step.
    listed = any(cell.startswith("[") for cell in rewards) and not all(
        numerals.all_match(column, _ONE) for name, column in columns.items() if kind_of(name, reading.names)
    )
    lists = {name: _lists(c) for name, c in columns.items() if listed and numerals.all_match(c, _LIST)}
    texts = {name: text for name, text in columns.items() if name not in lists}
    columns |= lists | numerals.typed(texts, rows, delimiter, reading)
    columns = {name: each for name, each in columns.items() if name in header or each.null_count < len(rows)}
    if lists:
        return arrow.nested(columns, len(rows), reading, pd.Index(rows))
    return [source.whole(columns, len(rows), pd.Index(rows))]
