"""Parquet and Arrow files, with a row for each step or, in lists, for each episode."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from returnscan.trajectories import source
from returnscan.trajectories.columns import role_of
from returnscan.trajectories.source import NOT_SCALAR, SINGLE, Field, Part, Reading
from returnscan.trajectories.wording import listing

_WIDTHS = {"INT64": 8, "DOUBLE": 8, "FLOAT": 4}


def _scalar(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _scalar(kind.value_type)
    return not (pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType) or "binary" in str(kind))


def _chosen(schema: pa.Schema, reading: Reading) -> list[str]:
    """The columns to read: lists and structs only if the rewards may be in one."""
    if len(set(schema.names)) < len(schema):
        raise ValueError(f"two columns have the same name, among {listing(schema.names)}")
    plain = any(role_of(field.name, reading.names) == "reward" and _scalar(field.type) for field in schema)
    chosen = []
    for field in schema:
        if field.name.startswith("__index_level_") and pa.types.is_integer(field.type):
            continue  # what is left of pandas' row numbers
        wanted, inside = reading.wants(field.name), re.findall(r"([\w.]+): ", str(field.type))
        holds_reward = "reward" in (role_of(name, reading.names) for name in (field.name, *inside))
        if wanted if _scalar(field.type) else not plain and (holds_reward or (wanted and len(inside) == 1)):
            chosen.append(field.name)
        elif wanted:
            reading.left_out[field.name] = NOT_SCALAR
    return chosen


def _fields(name: str, cells: Any, counts: np.ndarray, reading: Reading) -> Iterator[tuple[str, Field]]:
    """A column's arrays of scalars, from inside its structs and its one level of lists."""
    listed = "list" in str(cells.type).partition("<")[0]
    sizes = pc.list_value_length(cells).fill_null(0).to_numpy().astype(int) if listed else counts
    if pa.types.is_struct(cells.type):
        for member, inner in zip(cells.type, cells.flatten(), strict=True):
            yield from _fields(f"{name}.{member.name}", inner, counts, reading)
    elif _scalar(cells.type):
        yield name, Field(cells, counts)
    elif listed and ((outermost := (counts == SINGLE).all()) or (sizes == 1).all()):
        yield from _fields(name, pc.list_flatten(cells), sizes if outermost else counts, reading)
    else:
        reading.left_out[name] = NOT_SCALAR


def _part(batches: Iterable[pa.RecordBatch], schema: pa.Schema, reading: Reading) -> list[Part]:
    kept = []
    for batch in batches:
        reading.spend(batch.nbytes)
        kept.append(batch)
    if not kept:
        return []
    table = pa.Table.from_batches(kept)
    reading.categories |= {field.name for field in schema if pa.types.is_dictionary(field.type)}
    cells = dict(zip(table.column_names, table.columns, strict=True))
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):  # A range is in the footer alone.
        if isinstance(index, dict) and index["name"] is not None and str(index["name"]) not in schema.names:
            name, span = str(index["name"]), (index["start"], index["stop"], index["step"])
            if len(range(*span)) != len(table):  # Another program changed the rows and kept the footer.
                reading.left_out[name] = "an index that no longer fits the rows"
            elif reading.wants(name):
                cells[name] = pa.array(np.arange(*span))
    if all(_scalar(column.type) for column in cells.values()):
        return [source.whole(cells, len(table))]
    return nested(cells, len(table), reading)


def nested(cells: dict[str, Any], rows: int, reading: Reading, numbers: Any = None) -> list[Part]:
    """A table whose cells hold lists or structs."""
    single = np.full(rows, SINGLE)
    found = dict(pair for name in cells for pair in _fields(name, cells[name], single, reading))
    parts = []
    for group, fields in source.grouped(found, source.holders(found, ".", reading.names)).items():
        rewards = [field.counts for name, field in fields.items() if role_of(name, reading.names) == "reward"]
        lengths = np.abs(rewards[0] if rewards else single)
        layout: Any = "episodes" if lengths.max() > 1 else "table"
        parts.append(Part(fields, lengths, layout, group, numbers))
    return parts


def read_parquet(path: Path, reading: Reading) -> list[Part]:
    footer = pq.read_metadata(path)
    schema = footer.schema.to_arrow_schema()
    chosen = _chosen(schema, reading)
    groups, within = range(footer.num_row_groups), tuple(f"{name}." for name in chosen)
    chunks = [group.column(at) for group in map(footer.row_group, groups) for at in range(group.num_columns)]
    chunks = [chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(within)]
    sizes = (max(c.total_uncompressed_size, c.num_values * _WIDTHS.get(c.physical_type, 1)) for c in chunks)
    reading.expect(sum(sizes))
    # The footer does not say how large repeated text becomes. It is read as a dictionary, which can be
    # measured first, or, where it is stored as differences, a few rows at a time.
    texts = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
    deltas = {chunk.path_in_schema for chunk in chunks if "DELTA" in "".join(chunk.encodings)} & texts
    rows = 64 if deltas else 1 << 20 if texts else 1 << 16  # Each batch has its own copy of a dictionary.
    with pq.ParquetFile(path, read_dictionary=texts - deltas, pre_buffer=False) as file:
        batches = (file.iter_batches(rows, [group], chosen) for group in groups)
        return _part((batch.select(chosen) for each in batches for batch in each), schema, reading)


def read_ipc(path: Path, reading: Reading) -> list[Part]:
    with pa.memory_map(str(path)) as file:
        opener = pa.ipc.open_file if file.read_at(6, 0) == b"ARROW1" else pa.ipc.open_stream
        schema = opener(file).schema
        chosen = _chosen(schema, reading)
        file.seek(0)
        options = pa.ipc.IpcReadOptions(included_fields=list(map(schema.get_field_index, chosen)))
        reader = opener(file, options=options)
        if opener is pa.ipc.open_file:
            reader = map(reader.get_batch, range(reader.num_record_batches))
        return _part((batch.select(chosen) for batch in reader), schema, reading)
