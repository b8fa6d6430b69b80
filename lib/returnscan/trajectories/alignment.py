"""A part's fields as columns with a row for each step, and many parts' columns as one table."""

import contextlib
import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from returnscan.trajectories import cells
from returnscan.trajectories.columns import ENDS, FINAL_VALUE, Names, find, fold, kind_of, role_of
from returnscan.trajectories.source import NOT_SCALAR, SINGLE, Field, Part, Reading
from returnscan.trajectories.wording import option

# In a field with one more entry than the rewards, the role and the column of the entry after the last step.
_AFTER: dict[Any, Any] = {"value": ("next_value", "next_value"), "start": ("done", "next_done")}


def _take(field: Field, sequence: np.ndarray, within: Any, shown: Any = True) -> Any:
    """For each step, an entry of its sequence, or null."""
    sizes = np.abs(field.counts)
    index = (np.cumsum(sizes) - sizes)[sequence] + within * (field.counts != SINGLE)[sequence]
    values = field.cells.dictionary_encode() if str(field.cells.type).endswith("string") else field.cells
    return values.take(pa.array(index, mask=~np.broadcast_to(shown, index.shape)))


def _as_flags(column: Any) -> pa.Array:
    return pa.array(cells.flags(column.to_pandas(), True))


def _mismatch(part: Part, name: str, at: int, names: Names) -> ValueError:
    held, rows = part.fields[name].counts[at], pd.RangeIndex(at + 1) if part.rows is None else part.rows
    across = ""
    if part.layout == "table":
        across = f"for a line per step of several environments, pass {option('time_axis', 0)}; "
    return ValueError(
        f"column {name!r}, {rows.name or 'row'} {rows[at]}: holds {'one' if held == SINGLE else held} where "
        f"the rewards hold {part.lengths[at]}; {across}to do without it, pass "
        f"{option(str(role_of(name, names)), '')}"
    )


def _stand_alone(part: Part, names: Names) -> bool:
    """Whether single end flags leave an episode open that the next sequence must not continue."""
    single = {name: field.cells for name, field in part.fields.items() if (field.counts == SINGLE).all()}
    table = pd.DataFrame({name: single[name].to_pandas() for name in single if kind_of(name, names)})
    if not (ends := [name for name in table if role_of(name, names) in ENDS]):
        return False
    ended = np.any([cells.flags(table[name], True) for name in ends], axis=0)
    labels = table[[name for name in table if kind_of(name, names) == "label"]].assign(_=0)
    unfinished = ~ended & (part.lengths > 1) & labels.duplicated(keep="last").to_numpy()
    if unfinished.any() and np.ptp(part.lengths) == 0:  # Each list may be one step's rewards.
        raise _mismatch(part, ends[0], int(unfinished.argmax()), names)
    return bool(unfinished.any())


def _last_steps(stepwise: dict[Any, Any], sequence: np.ndarray) -> np.ndarray:
    """Which rows are their sequence's last step: with a mask and no flags, the last before the padding."""
    real = np.ones(len(sequence), bool)
    if "mask" in stepwise and not stepwise.keys() & {*ENDS, "start"}:
        with contextlib.suppress(ValueError):
            real &= cells.flags(stepwise["mask"].to_pandas(), True)
    rows = np.flatnonzero(real)
    real[rows[:-1][np.diff(sequence[rows]) == 0]] = False
    return real


def align(part: Part, reading: Reading) -> tuple[Part, dict[str, Any]]:
    """The part, with its layout corrected if its fields call for that, and its columns."""
    lengths, names, across = part.lengths, reading.names, part.layout == "across"
    columns = {name: f.cells for name, f in part.fields.items() if (np.abs(f.counts) == lengths).all()}
    if len(columns) == len(part.fields):
        return part, columns
    stepwise = {role_of(name, names): column for name, column in columns.items()}
    sequence = np.repeat(np.arange(len(lengths)), lengths)
    within = np.arange(len(sequence)) - (np.cumsum(lengths) - lengths)[sequence]
    for name, field in [pair for pair in part.fields.items() if pair[0] not in columns]:
        role, kind, single = role_of(name, names), kind_of(name, names), field.counts == SINGLE
        role = "next_value" if not role and single.all() and FINAL_VALUE.fullmatch(fold(name)) else role
        ending = role in (*ENDS, "next_value") and not across
        repeats = kind == "label" or across or (not kind and part.layout == "episodes")
        longer = (field.counts == lengths + 1) & (role in _AFTER and not across)
        unfit = (field.counts != lengths) & ~longer & ~(single & (ending | repeats | (lengths == 1)))
        if unfit.any() and kind:
            raise _mismatch(part, name, int(unfit.argmax()), names)
        if ending and role in stepwise and fold(name) == "nextdone":
            raise ValueError(
                f"beside one {name!r}, the other end flags may mark first rows, as in CleanRL; if so, name "
                f"them with {option('start')}, and otherwise with {option('done')}"
            )
        if unfit.any() or (ending and role in stepwise):
            reading.left_out[name] = NOT_SCALAR
        elif ending:
            part = part._replace(is_closed=bool(single.all()) or part.is_closed)
            column = _take(field, sequence, within, _last_steps(stepwise, sequence) | ~single[sequence])
            try:
                columns[name if kind else "next_value"] = _as_flags(column) if kind == "flag" else column
            except ValueError:  # A setting, such as timeout = 1000.
                reading.left_out[name] = "not a flag"
        else:
            columns[name] = _take(field, sequence, within)
            part = part._replace(is_closed=bool(longer.all()) or part.is_closed)
            if longer.any() and not find(_AFTER[role][0], part.fields, names):
                final = (within + 1 == lengths[sequence]) & longer[sequence]
                after = _take(field, sequence, within + 1, final)
                columns[_AFTER[role][1]] = _as_flags(after) if kind == "flag" else after
    if part.layout == "table" and _stand_alone(part, names):
        part = part._replace(layout="episodes")
    return part, {name: columns[name] for name in (*part.fields, *columns) if name in columns}


def _series(name: str, pieces: list[Any], reading: Reading) -> pd.Series:
    """One column from its pieces. Where their types have nothing in common, it is text."""
    chunks = [chunk for piece in pieces for chunk in getattr(piece, "chunks", [piece])]
    coded = [chunk for chunk in chunks if re.match(r"dictionary<values=\w*string", str(chunk.type))]
    held = sum(chunk.nbytes for chunk in coded)
    size = sum(pc.binary_length(chunk.dictionary).take(chunk.indices).sum().as_py() or 0 for chunk in coded)
    reading.spend(max(size - held, 0))
    # Text that is mostly repeats, such as a prompt on each of its tokens, stays categorical.
    if coded and name not in reading.categories and size < max(1 << 26, 16 * held):
        chunks = [chunk.cast(pa.large_string()) for chunk in chunks]
    try:
        tables = [pa.table({"cells": chunk}) for chunk in chunks]
        column = pa.concat_tables(tables, promote_options="permissive")["cells"]
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        column = pa.chunked_array([chunk.cast(pa.large_string()) for chunk in chunks])
    pa.default_memory_pool().release_unused()
    # pandas would turn integers with gaps into floats, which merges long ids.
    if column.null_count and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
        return column.to_pandas(types_mapper=pd.ArrowDtype).convert_dtypes(dtype_backend="numpy_nullable")
    series = column.to_pandas().copy(deep=column.num_chunks == 1)  # A view of one chunk is read-only.
    with contextlib.suppress(ValueError):  # What is wrong with it is said when it is used.
        if kind_of(name, reading.names) == "flag" and not series.hasnans:
            return pd.Series(cells.flags(series), copy=False)
        if role_of(name, reading.names) in ("reward", "value", "next_value") and series.dtype.kind == "O":
            return pd.Series(cells.numbers(series), copy=False)
    return series


def join(parts: list[Part], tables: list[dict[str, Any]], reading: Reading) -> pd.DataFrame:
    """The tables end to end. They are emptied on the way, so that no second copy is held."""
    frame = {}
    for name in dict.fromkeys(name for table in tables for name in table):
        having, role = [name in table for table in tables], role_of(name, reading.names)
        if not all(having) and kind_of(name, reading.names) and role != "next_value":
            one, other = (parts[having.index(has)].name for has in (True, False))
            remedy = f"to do without it, pass {option(str(role), '')}"
            raise ValueError(f"only one of {one!r} and {other!r} has {name!r}; {remedy}")
        pieces = [tables[at].pop(name, None) or pa.nulls(p.lengths.sum()) for at, p in enumerate(parts)]
        frame[name] = _series(name, pieces, reading)
    return pd.DataFrame(frame, copy=False)
