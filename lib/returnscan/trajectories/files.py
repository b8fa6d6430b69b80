"""Reading a trajectory file, or a folder of them, in any supported format."""

import json
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from tqdm import tqdm

from returnscan.trajectories import alignment, folders
from returnscan.trajectories.columns import ROLES, check_names, fold, role_of
from returnscan.trajectories.formats import arrays, arrow, delimited, jsonl, text
from returnscan.trajectories.frames import naming, to_tape
from returnscan.trajectories.source import MAX_BYTES, Part, Reading
from returnscan.trajectories.structure import Structure
from returnscan.trajectories.tape import Tape
from returnscan.trajectories.wording import listing

_DAMAGE = (EOFError, KeyError, OSError, RuntimeError, pa.ArrowException, zipfile.BadZipFile, zlib.error)
_CHOICES = ("keep", "max_bytes", "encoding", "decimal", "time_axis", "episode_per_file", "verbatim")
_LAYOUT = ("rewards_on_arrival", "single_episode", "episode_per_row", "autoreset")
_BINARY = {
    "parquet": arrow.read_parquet,
    "arrow": arrow.read_ipc,
    "hdf5": arrays.read_hdf5,
    "npz": arrays.read_npz,
    "npy": lambda path, reading: arrays.read_npy({path.name: path}, reading),
}


def _parts(path: Path, reading: Reading) -> list[Part]:
    form, packed = folders.format_of(path), path.suffix.lower() in folders.COMPRESSED
    if form is None and not (packed and len(path.suffixes) == 1):
        pickled = {".pkl", ".pickle", ".pt"} & {*path.suffixes}
        why = "pickles are never loaded" if pickled else "unknown file type"
        raise ValueError(f"{why}; the formats are {', '.join(sum(folders.FORMATS.values(), ()))}")
    if form in _BINARY and packed:
        raise ValueError(f"only text may be compressed; unpack the {form} file first")
    try:
        if form in _BINARY:
            return _BINARY[form](path, reading)
        data = text.utf8(path, reading)
        is_json = form in ("json", "jsonl") or re.match(rb'\s*(\[\s*)*\{\s*["}]', data)
        return (jsonl if is_json else delimited).read(data, reading)
    except PermissionError:
        raise
    except _DAMAGE as error:
        raise ValueError(f"the file is cut off, damaged or of another format ({error})") from error


def _tables(path: Path, reading: Reading) -> Iterator[tuple[Part, dict[str, Any]]]:
    """Each part, without its fields, and its columns. Folders named key=value add a column."""
    files, others = folders.shards(path) if path.is_dir() else ({"": {}}, [])
    if others:
        reading.doubt(f"only one format of a folder is read, which leaves out {listing(others, 5)}")
    tree = {file: path / file for file in files if file.lower().endswith(".npy")}
    for file, keys in ({"": {}} if tree else files).items():
        with naming(file or None):
            for found in arrays.read_npy(tree, reading) if tree else _parts(path / file, reading):
                part, table = alignment.align(found, reading)
                for key in filter(reading.wants, (key for key in keys if key not in table)):
                    whole = re.fullmatch(r"0|-?[1-9][0-9]{0,17}", keys[key] or "")
                    table[key] = pa.repeat(int(keys[key]) if whole else keys[key], part.lengths.sum())
                if part.lengths.sum():
                    yield part._replace(fields={}, file=file), table


def _minari_steps(file: Path) -> Any:
    """How many steps Minari says that the episode in this file has, or None."""
    try:
        return json.loads(file.with_name("metadata.json").read_bytes())["total_steps"]
    except (OSError, ValueError, KeyError, TypeError):  # Other programs write files of that name too.
        return None


def _table(path: Path, reading: Reading) -> tuple[pd.DataFrame, str | None]:
    """The table, indexed by the files' own row numbers, and the column for episodes if none marks them."""
    found = list(_tables(path, reading))
    if not found and not any(role_of(name, reading.names) == "reward" for name in reading.left_out):
        raise ValueError(
            f"there are no rows in {listing(reading.seen)}" if reading.seen else "the file is empty"
        )
    parts = [part for part, _ in found]
    if (frame := alignment.join(parts, [table for _, table in found], reading)).empty:
        return frame, None
    structure = Structure(frame, parts, reading)
    structure.void_final_rows(declared=_minari_steps(path / parts[0].file) == structure.sizes[0] - 1)
    sequence = structure.label()
    if path.is_dir():
        sizes = pd.Series(structure.sizes).groupby([[part.file for part in parts]], sort=False).sum()
        reading.splits["episode_per_file", True] = sizes.tolist()
    if all(part.rows is not None for part in parts):
        rows = [p.rows.repeat(p.lengths) if len(p.rows) == len(p.lengths) else p.rows for p in parts]
        frame.index = rows[0].append(rows[1:])
        if parts[0].file:
            in_file = pd.Categorical([part.file for part in parts]).repeat(structure.sizes)
            frame.index = pd.MultiIndex.from_arrays([in_file, frame.index])
    return frame, sequence


def _load(path: str | os.PathLike[str], **options: Any) -> tuple[pd.DataFrame, list[str]]:
    """The table, and those of its columns that were asked for."""
    names = {name: options.pop(name) for name in list(options) if name not in _CHOICES}
    reading, source = Reading(check_names(names), **options), Path(path).expanduser()
    source.stat()  # A missing file is reported as that, whatever its name.
    bar = tqdm(desc=source.name, unit="B", unit_scale=True, delay=1, leave=False, disable=None)
    with naming(path), bar as reading.bar:
        with warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):
            frame, sequence = _table(source, reading)
        if unknown := [name for name in reading.keep or () if fold(name) not in map(fold, frame)]:
            raise ValueError(f"no per-step column {listing(unknown)} to keep, among {listing(reading.seen)}")
    frame.attrs["returnscan"] = {
        "source": os.fspath(path),
        "fields": list(reading.seen),
        "left_out": reading.left_out,
        "notes": list(dict.fromkeys(reading.notes)),
        "doubts": list(reading.doubts),
        "sequence": sequence,
        "splits": reading.splits,
        "from_file_names": reading.from_file_names,
    }
    return frame, [name for name in frame if reading.keeps(name) or name == sequence]


def read(
    path: str | os.PathLike[str],
    *,
    keep: Collection[str] | None = None,
    max_bytes: float = MAX_BYTES,
    encoding: str | None = None,
    decimal: str | None = None,
    time_axis: int | None = None,
    episode_per_file: bool = False,
    **names: Any,
) -> pd.DataFrame:
    """The per-step scalar columns of a trajectory file, under their own names and in the file's order.

    Where groups, lists or files keep episodes apart, a column is added that does the same. Nothing is
    unpickled. `frame.attrs["returnscan"]["left_out"]` names the fields that were left out.

    Args:
        path: CSV, TSV or JSON (compressed or not), Parquet, Arrow, NPZ or HDF5; a folder of these or .npy.
        keep: read only these columns, and those that returns are computed from.
        max_bytes: refuse a source whose text, or whose columns to be read, unpack to more.
        encoding: of a text file, if it is not UTF-8, UTF-16, UTF-32 or Windows-1252.
        decimal: "." or ",", for a CSV file whose numbers leave it in doubt.
        time_axis: which axis is time, if the rewards are 2-D; in JSON Lines, axis 0 runs down the lines.
        episode_per_file: each file of a folder is one episode.
        **names: the column for a role, as for `add_returns`. They help to find a header or a batch.
    """
    options = {"encoding": encoding, "decimal": decimal, "time_axis": time_axis, **check_names(names)}
    frame, kept = _load(path, keep=keep, max_bytes=max_bytes, episode_per_file=episode_per_file, **options)
    return frame[kept].reset_index(drop=True)


def load_tape(path: str | os.PathLike[str], **options: Any) -> tuple[pd.DataFrame, Tape]:
    layout = {name: options.pop(name, None) for name in _LAYOUT}
    frame, kept = _load(path, **options)
    return frame[kept], to_tape(frame, **layout, **{name: options[name] for name in options if name in ROLES})


def read_tape(path: str | os.PathLike[str], **options: Any) -> Tape:
    """A file's episodes as a `Tape`, reading only the columns needed.

    Takes the options of `read`, except `keep`, and those of `to_tape`.
    """
    return load_tape(path, keep=(), **options)[1]
