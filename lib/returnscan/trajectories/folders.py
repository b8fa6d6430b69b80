"""The formats by extension, and the files of a folder that make up one source."""

from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset as ds
from natsort import natsorted

# A folder is read in the first of these formats that it holds; the later ones are often side files.
FORMATS = {
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".arrows", ".feather"),
    "hdf5": (".h5", ".hdf5"),
    "npz": (".npz",),
    "npy": (".npy",),
    "jsonl": (".jsonl", ".ndjson"),
    "csv": (".csv", ".tsv"),
    "json": (".json",),
    "txt": (".txt",),
}
COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")


def format_of(path: Path) -> str | None:
    suffix = (Path(path.stem) if path.suffix.lower() in COMPRESSED else path).suffix.lower()
    return next((name for name, suffixes in FORMATS.items() if suffix in suffixes), None)


def _files_and_keys(folder: Path) -> dict[Path, dict[str, str]]:
    """Each file that is not hidden, with the keys of its folders as text."""
    # Given a schema, Arrow lists the files without opening any.
    files = ds.dataset(folder, schema=pa.schema([]), format="ipc").files
    above = (name for file in files for name in Path(file).relative_to(folder).parent.parts)
    keys = pa.schema({unquote(name.partition("=")[0]): pa.string() for name in above if "=" in name})
    dataset = ds.dataset(folder, schema=keys, format="ipc", partitioning=ds.HivePartitioning(keys))
    return {
        Path(file.path).relative_to(folder): ds.get_partition_keys(file.partition_expression)
        for file in dataset.get_fragments()
    }


def shards(folder: Path) -> tuple[dict[str, dict[str, str]], list[str]]:
    """The files to read, in order, each with the keys of its key=value folders; and the other logs."""
    found = _files_and_keys(folder := folder.resolve())
    for meta in {above for file in found for above in file.parents if above.name == "meta"}:
        if (folder / (data := meta.with_name("data"))).is_dir():  # LeRobot keeps its steps in data/ alone.
            beside = {file for file in found if meta.parent in file.parents and data not in file.parents}
            found = {file: found[file] for file in found if file not in beside or file.suffix == ".npy"}
    formats = {file: format_of(file) for file in natsorted(found, key=str)}
    chosen = next((name for name in FORMATS if name in formats.values()), None)
    if chosen is None:
        raise ValueError(f"the folder holds no file in any of the formats {', '.join(FORMATS)}")
    others = [str(file) for file in formats if formats[file] not in (chosen, None, "json", "txt")]
    return {file.as_posix(): found[file] for file in formats if formats[file] == chosen}, others
