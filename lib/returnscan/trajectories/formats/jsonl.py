"""JSON and JSON Lines: records that each hold a step, a batch of steps, or lists of these."""

import contextlib
import functools
import io
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from returnscan.trajectories import cells, source
from returnscan.trajectories.columns import find, kind_of
from returnscan.trajectories.source import NOT_SCALAR, SINGLE, Field, Part, Reading
from returnscan.trajectories.wording import option

_FEW_KEYS = 50  # With more, a column for every key's fields would take time and memory by their square.
Record = dict[str, Any]
# A step or a batch of steps: its group, whether it stands apart from the one before, and its fields.
Batch = tuple[str, bool, Record]


def _records(data: bytes, reading: Reading) -> Iterator[tuple[int, Any]]:
    """Each record, flattened, with its line number; in a document that spans lines, with its own number."""

    def flat(pairs: list[tuple[str, Any]]) -> Record:
        fields = dict(pairs)
        if len(fields) < len(pairs) or dict in map(type, fields.values()):
            fields = {}
            for key, value in pairs:
                for inner, cell in value.items() if type(value) is dict else [(None, value)]:
                    name = key if inner is None else f"{key}.{inner}"
                    while name in fields:
                        reading.doubt(f"two keys give the name {name!r}; the first is marked (earlier)")
                        fields[name], cell, name = cell, fields[name], f"{name} (earlier)"
                    fields[name] = cell
        return fields

    long = pc.match_substring_regex(pa.scalar(data, pa.large_binary()), r"[1-9](\.?\d){17}").as_py()
    exact = (lambda text: float(text) if cells.fits_a_float(text) else text) if long else None
    decode, offset = json.JSONDecoder(object_pairs_hook=flat, parse_float=exact).decode, 0
    try:
        if re.match(rb"\s*[\[{].*[\]}][ \t]*[\r\n]\s*[^\s,\]}]", data):
            for offset, line in enumerate(io.TextIOWrapper(io.BytesIO(data), "utf-8")):
                if line := line.strip():
                    yield offset + 1, decode(line)
        else:
            document = decode(data.decode())
            yield from enumerate(document if isinstance(document, list) else [document], 1)
    except json.JSONDecodeError as error:
        where = f"line {offset + error.lineno}, character {error.colno}"
        raise ValueError(f"{where}: not valid JSON ({error.msg}); is the file cut off?") from None


def _holds(value: Any, *kinds: type) -> bool:
    return type(value) is list and bool(value) and type(value[0]) in kinds


def _is_one(cell: Any) -> bool:
    return type(cell) is not list or len(cell) == 1


def _batches(item: Any, outside: Record, reward_of: Callable[..., Any], reading: Reading) -> list[Batch]:
    """The batches in a record or a list, however deep they lie. They inherit the fields `outside`."""
    if type(item) is list and _holds(item, dict, list):
        names = tuple(dict.fromkeys(name for step in item if type(step) is dict for name in step))
        if (reward := reward_of(names)) and all(type(x) is dict and _is_one(x.get(reward)) for x in item):
            return [("", True, outside | {name: [step.get(name) for step in item] for name in names})]
        found = (batch for inner in item for batch in _batches(inner, outside, reward_of, reading))
        return [(group, True, fields) for group, _, fields in found]
    if type(item) is not dict:
        return []
    if reward := reward_of(tuple(item)):
        item, rewards = outside | item, item[reward]
        if not _holds(rewards, list) or all(map(_is_one, rewards)):
            return [("", False, item)]
        if len(set(map(np.size, rewards))) == 1 < len(rewards) and reading.time_axis is None:
            remedy = f"say which axis is time with {option('time_axis', 0)} or 1"
            raise ValueError(f"{reward!r} holds lists of one length; {remedy}")
        lists = [name for name, cell in item.items() if type(cell) is list and len(cell) == len(rewards)]
        return [("", True, item | {name: item[name][at] for name in lists}) for at in range(len(rewards))]
    lists = [name for name, cell in item.items() if type(cell) is list]
    if (tops := source.holders(lists, ".", reading.names)) != {""}:
        groups = [(name, inner, outside) for name, inner in source.grouped(item, tops).items()]
    else:
        groups = list(_with_neighbours(item, lists, outside, reading))
    return [
        (f"{name}.{group}".strip("."), apart, fields)
        for name, inner, inherited in groups
        for group, apart, fields in _batches(inner, inherited, reward_of, reading)
    ]


def _with_neighbours(
    item: Record, lists: list[str], outside: Record, reading: Reading
) -> Iterator[tuple[str, Any, Record]]:
    """Each list, and the fields that it inherits: all of the record's, or among many keys only its own."""
    keys = {name.rpartition(".")[0] for name in lists if _holds(item[name], dict, list)}
    own: dict[str, Record] = {key: {} for key in keys if key and len(keys) > _FEW_KEYS}
    shared = dict(outside)
    for name in (name for name, cell in item.items() if type(cell) is not list):
        key = next((name[:at] for at, letter in enumerate(name) if letter == "." and name[:at] in own), None)
        if key is None:
            shared[name] = item[name]
        elif kind_of(short := name[len(key) + 1 :], reading.names):
            reading.left_out[f"*.{short}"] = "beside a list of steps"
        else:
            own[key][short] = item[name]
    for name in lists:
        yield name, item[name], shared | own.get(name.rpartition(".")[0], {})


def _field(values: list[Any], lengths: np.ndarray, has_role: bool) -> Field | None:
    """From each record's cell or list of cells. Mixed types become text, to be judged when they are used."""
    counts = np.full(len(values), SINGLE)
    if list in (kinds := set(map(type, values))):
        values = [[None] * size if cell is None else cell for cell, size in zip(values, lengths, strict=True)]
        counts = np.array([len(cell) if type(cell) is list else SINGLE for cell in values])
        values = [x for cell in values for x in (cell if type(cell) is list else [cell])]
        values = [x[0] if has_role and type(x) is list and len(x) == 1 else x for x in values]
        kinds = set(map(type, values))
    if {list, dict} & kinds:
        return None
    if not {bool, float} <= kinds:
        with contextlib.suppress(pa.ArrowException, OverflowError, UnicodeError):
            return Field(pa.array(values), counts)
    texts = [None if cell is None else str(cell).encode(errors="backslashreplace") for cell in values]
    return Field(pa.array(texts, pa.string()), counts)


def _part(group: str, apart: bool, columns: Record, places: list[tuple[int, int]], reading: Reading) -> Part:
    lines, counts = np.array(places).T
    lengths, fields, listed = np.abs(counts), {}, counts.max() > SINGLE
    if listed and reading.time_axis is not None and not find("env", columns, reading.names):
        by_line = Field(pa.array(np.arange(len(lines)) if apart else lines), np.full(len(lines), SINGLE))
        across = Field(pa.array(np.concatenate([np.arange(size) for size in lengths])), lengths)
        fields["env_id"] = by_line if reading.time_axis else across
    for name in list(columns):
        values = columns.pop(name)
        values += [None] * (len(lines) - len(values))
        field = _field(values, lengths, bool(kind_of(name, reading.names)))
        if field is None or name in reading.left_out:
            reading.left_out[name] = NOT_SCALAR
        else:
            fields[name.encode(errors="backslashreplace").decode()] = field
    layouts: Any = {0: "across", 1: "arrays", None: "episodes" if apart else "table"}
    layout = layouts[reading.time_axis if listed else None]
    return Part(fields, lengths, layout, group, pd.Index(lines, name="line"))


def read(data: bytes, reading: Reading) -> list[Part]:
    reward_of = functools.lru_cache(4096)(lambda names: find("reward", names, reading.names))
    wanted = functools.lru_cache(4096)(lambda names: list(filter(reading.wants, names)))
    groups: dict[tuple[str, bool], tuple[Record, list[tuple[int, int]]]] = {}
    for line, record in _records(data, reading):
        batches = _batches(record, {}, reward_of, reading)
        if not batches and type(record) is not dict and record != []:
            raise ValueError(f"line {line}: expected a JSON object with named fields")
        # A record with no reward is an observation, or a step whose reward has another name.
        if record and not batches:
            batches = [("", False, record)]
        for group, apart, fields in batches:
            columns, places = groups.setdefault((group, apart), ({}, []))
            rewards: Any = fields.get(reward_of(names := tuple(fields)))
            listed = type(rewards) is list
            for name in wanted(names):
                cell = fields[name]
                deep = type(cell) is list and (not listed or _holds(cell, list, dict))
                if deep and not (listed and kind_of(name, reading.names)):
                    reading.left_out[name] = NOT_SCALAR  # Let go of observations at once.
                    continue
                column = columns.setdefault(name, [])
                if len(column) < len(places):
                    column.extend([None] * (len(places) - len(column)))
                column.append(cell)
            places.append((line, len(rewards) if listed else SINGLE))
            reading.expect(8 * len(places) * len(columns) - len(data))  # Sparse fields fill whole columns.
    groups = {key: group for key, group in groups.items() if reward_of(tuple(group[0]))} or groups
    return [_part(name, apart, *groups[name, apart], reading) for name, apart in groups]
