"""Writing a table in the format of a file's extension, whole or not at all."""

import csv
import io
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from xopen import xopen

from returnscan.machine.files import replacing
from returnscan.trajectories import folders

_HARMLESS = r"^(?i:[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|-inf)$"  # numbers, with either decimal mark
# Text that needs no quotes. 007 and +49 keep theirs, since as numbers they would lose a character.
_BARE = r"^(?i:-?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d+)?|true|false|nan|-?inf)$"


def _inert(text: Any) -> Any:
    """An apostrophe before any text that a spreadsheet would run as a formula."""
    guarded = pc.replace_substring_regex(text, r"^(\s*[=+\-@]|[\t\r])", r"'\1")
    return pc.if_else(pc.match_substring_regex(text, _HARMLESS), text, guarded)


def _batches(frame: pd.DataFrame) -> list[pa.RecordBatch]:
    """Rows in batches that stay small when their text is written out."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    texts = (getattr(chunk, "dictionary", chunk) for column in table.columns for chunk in column.chunks)
    longest = max([0, *(pc.max(pc.binary_length(t)).as_py() or 0 for t in texts if "string" in str(t.type))])
    return table.to_batches(max(min(1 << 16, (1 << 24) // (longest + 1)), 1))


def _cells(column: pa.Array) -> pa.Array:
    text = column.cast(pa.string())
    if "string" not in str(column.type) or pc.all(bare := pc.match_substring_regex(text, _BARE)).as_py():
        return text
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(_inert(text), '"', '""'), '"', "")
    return pc.if_else(bare, text, quoted)


def write_csv(frame: pd.DataFrame, file: Any, delimiter: str = ",") -> None:
    names, header = _inert(pa.array(list(frame))).to_pylist(), io.StringIO()
    # A spreadsheet may split at a semicolon or a tab, whatever the delimiter is.
    quoting: Any = csv.QUOTE_ALL if set(",;\t\r") & set("".join(names)) else csv.QUOTE_MINIMAL
    csv.writer(header, delimiter=delimiter, lineterminator="\n", quoting=quoting).writerow(names)
    file.write(header.getvalue().encode())
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter, batch_size=1 << 16)
    for batch in _batches(frame):
        if "string" not in str(batch.schema.types):
            pyarrow.csv.write_csv(batch, file, options)
        else:  # That writer would put quotes around numbers that are held as text.
            rows = pc.binary_join_element_wise(
                *map(_cells, batch.columns), delimiter, null_handling="replace"
            )
            file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")[0].as_buffer())
            file.write(b"\n")


def _write_jsonl(frame: pd.DataFrame, file: Any) -> None:
    for batch in _batches(frame):  # pandas' own writer keeps only 15 digits.
        file.write("".join(json.dumps(row, default=str) + "\n" for row in batch.to_pylist()).encode())


def _array(column: pd.Series) -> np.ndarray:
    """Numbers, or Python strings."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column.to_numpy()
    if column.dtype.kind in "biuf" and not (column.dtype.kind in "iu" and (column.abs() > 2**53).any()):
        return column.to_numpy(np.float64, na_value=np.nan)
    codes, distinct = pd.factorize(column)
    return np.array([*map(str, distinct), ""], object)[codes]


def _slices(array: np.ndarray) -> tuple[int, list[slice]]:
    """The length of the longest text, and slices that are small even at that width."""
    width = max(map(len, array)) or 1 if array.dtype == object else 1
    rows = max((1 << 22) // width, 1)
    return width, [slice(start, start + rows) for start in range(0, len(array), rows)]


def _write_npz(frame: pd.DataFrame, path: Path, max_bytes: float) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, column in frame.items():
            width, slices = _slices(array := _array(column))
            dtype = np.dtype(f"U{width}") if array.dtype == object else array.dtype
            if array.dtype == object and (size := dtype.itemsize * len(array)) > max_bytes:
                raise ValueError(
                    f"column {name!r} would take {size:,} bytes, over --max-bytes, since NPZ pads all text "
                    "to the longest; write .parquet, or choose the columns with --keep"
                )
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": dtype.str, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(member, header)
                member.writelines(array[rows].astype(dtype).tobytes() for rows in slices)


def _write_hdf5(frame: pd.DataFrame, path: Path, max_bytes: float) -> None:
    # The file is built in memory, since the HDF5 library crashes if a disk fills while it writes.
    with h5py.File(image := io.BytesIO(), "w", track_order=True) as file:
        for name, column in frame.items():
            array = _array(column)
            dtype = h5py.string_dtype() if array.dtype == object else array.dtype
            try:
                stored = file.create_dataset(name, len(array), dtype)
                for rows in _slices(array)[1]:
                    stored[rows] = array[rows]
            except (TypeError, ValueError) as error:  # as for loss beside loss/actor, since / makes a group
                raise ValueError(f"HDF5 cannot hold column {name!r} ({error}); write .parquet") from None
    path.write_bytes(image.getbuffer())


def _write_text(frame: pd.DataFrame, path: Path, max_bytes: float) -> None:
    packing = path.suffix.lower()[1:] if path.suffix.lower() in folders.COMPRESSED else None
    with xopen(path, "wb", threads=0, format=packing) as file:
        if folders.format_of(path) == "jsonl":
            return _write_jsonl(frame, file)
        write_csv(frame, file, "\t" if ".tsv" in map(str.lower, path.suffixes[-1 - bool(packing) :]) else ",")


_WRITERS: dict[Any, Callable[..., None]] = {
    "csv": _write_text,
    "jsonl": _write_text,
    "parquet": lambda frame, path, _: pq.write_table(pa.Table.from_pandas(frame, preserve_index=False), path),
    "npz": _write_npz,
    "hdf5": _write_hdf5,
}


def writer(out: Path, source: Path, max_bytes: float) -> Callable[[pd.DataFrame], None]:
    """A function that writes a table to `out`. A bad destination is refused now, before any work."""
    write, order = _WRITERS.get(form := folders.format_of(out)), list(folders.FORMATS)
    shards = folders.shards(source)[0] if source.is_dir() else {"": {}}
    if out.exists() and any((source / shard).exists() and out.samefile(source / shard) for shard in shards):
        raise ValueError(
            f"{out}: is the input or a part of it, which is never overwritten; choose another name"
        )
    if write is None or out.suffix.lower() in (folders.COMPRESSED if write is not _write_text else [".zip"]):
        known = ".parquet, .npz, .h5, or .csv, .tsv or .jsonl, which may add .gz, .bz2, .xz or .zst"
        raise ValueError(f"{out}: unknown output type; use {known}")
    is_inside = source.resolve() in out.resolve().parents
    if is_inside and order.index(str(form)) <= order.index(str(folders.format_of(Path(min(shards))))):
        raise ValueError(f"{out}: would become a shard of the input; choose another folder")
    if (out.exists() and not out.is_file()) or not out.resolve().parent.is_dir():
        problem = "is a folder, or no plain file" if out.exists() else "its folder does not exist"
        raise ValueError(f"{out}: {problem}")

    def save(frame: pd.DataFrame) -> None:
        with replacing(out) as draft:
            write(frame, draft, max_bytes)

    return save
