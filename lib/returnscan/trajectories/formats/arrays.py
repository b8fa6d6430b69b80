"""NPZ, HDF5 and a folder of .npy files: trees of arrays. Only those that fit the rewards are read."""

import functools
import math
import re
import zipfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import pyarrow as pa
from natsort import natsorted

from returnscan.trajectories import columns
from returnscan.trajectories.columns import find, fold, kind_of, role_of
from returnscan.trajectories.source import EPISODE_NAME, NOT_SCALAR, SINGLE, Field, Part, Reading, holders
from returnscan.trajectories.wording import option

_SUFFIXED = re.compile(r"^(.+?)_([0-9]+)((?:_[0-9]+)*)$")  # rewards_3 becomes _3/rewards


class _Stored(NamedTuple):
    """An array that has not been read yet."""

    shape: tuple[int, ...]
    itemsize: int
    load: Callable[[], Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.itemsize

    def cells(self, reading: Reading, time_axis: int | None = None) -> pa.Array:
        reading.spend(self.size)
        array = self.load().ravel("F" if time_axis == 0 else "C")
        if array.dtype.kind in "SO":
            return pa.array([text.decode(errors="replace") for text in array], pa.string())
        if array.dtype.kind in "Mm" and np.datetime_data(array.dtype)[0] not in ("s", "ms", "us", "ns"):
            array = array.astype(f"{array.dtype.kind}8[s]")
        native = np.float64 if array.dtype == np.longdouble else array.dtype.newbyteorder("=")
        return pa.array(array.astype(native, copy=False))


def _squeezed(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    """Without trailing axes of 1 after the time axis."""
    return _squeezed(shape[:-1], axis) if len(shape) > axis + 1 and shape[-1] == 1 else shape


def _lengths(edges: np.ndarray, steps: int) -> np.ndarray | None:
    """The lengths between these offsets, or None if they are no offsets."""
    if edges.dtype.kind not in "iu" and edges.size:
        return None
    lengths = np.diff(edges.astype(int), prepend=0, append=steps)
    return lengths[lengths > 0] if (lengths >= 0).all() and (lengths[1:-1] > 0).all() else None


def _exclusive(name: str, ends: np.ndarray, steps: int, flags: list[_Stored], reading: Reading) -> np.ndarray:
    """Ends as the rows after the last. They may name the last rows themselves, which the flags can show."""
    if not ends.size or ends.max() >= steps:
        return ends
    ended = np.zeros(steps, bool)
    for flag in flags:
        reading.expect(flag.size)
        ended |= flag.load().ravel() == 1
    if ended[ends].sum() > ended[ends[ends > 0] - 1].sum():
        return ends + 1
    if ends[-1] == steps - 1 and not ended[ends[-1] - 1]:
        reading.doubt(
            f"{name!r} was taken to hold the row after each episode, which leaves a last episode of one "
            "step; if it holds each episode's last row, save it with 1 added"
        )
    return ends


def _split(
    arrays: dict[str, _Stored], stepwise: list[str], steps: int, reading: Reading
) -> np.ndarray | None:
    """The episodes' lengths, if an array holds them or their offsets. That array is taken out."""
    is_flagged = any(kind_of(name, reading.names) == "flag" for name in stepwise)
    for name, array in arrays.items():
        if len(_squeezed(array.shape, 0)) != 1 or array.shape[0] >= steps:
            continue
        base = fold(name.rpartition("/")[2])
        holds_lengths, is_given = columns.LENGTHS.fullmatch(base), role_of(name, reading.names) == "start"
        # Beside flags, a mere "indices" may be anything.
        is_known = (holds_lengths or columns.OFFSETS.fullmatch(base)) and (
            base.startswith("episode") or not is_flagged
        )
        if not (is_given or is_known or (reading.wants(name) and not is_flagged)):
            continue
        edges = np.asarray(array.cells(reading))
        if holds_lengths and edges.dtype.kind in "iu":
            edges = np.cumsum(edges)
        if (lengths := _lengths(edges, steps)) is None or (holds_lengths and steps not in edges[-1:]):
            continue
        if not (is_given or is_known):
            reading.splits["start", name] = lengths.tolist()
            continue
        if base.startswith("episodeend"):
            flags = [arrays[flag] for flag in stepwise if role_of(flag, reading.names) in columns.ENDS]
            lengths = _lengths(_exclusive(name, edges.astype(int), steps, flags, reading), steps)
        reading.notes.append(f"the episodes' {'lengths' if holds_lengths else 'offsets'} are in {name!r}")
        del arrays[name]
        return lengths
    return None


def _shapes(arrays: dict[str, _Stored], reading: Reading) -> tuple[dict[str, Any], Any, tuple[int, ...]]:
    """The shapes of the arrays that are wanted, the name of the rewards, and the shape of a column."""
    axis = reading.time_axis or 0
    shapes = {name: _squeezed(array.shape, axis) for name, array in arrays.items() if reading.wants(name)}
    reward = find("reward", shapes, reading.names)
    commonest = Counter(shape for shape in shapes.values() if len(shape) == 1).most_common(1)
    shape = shapes[reward] if reward else commonest[0][0] if commonest else (0,)
    if len(shape) not in (1, 2) or (len(shape) == 2 and reading.time_axis is None):
        raise ValueError(
            f"{reward!r} has shape {shape}, not one number per step; if its axes are steps and "
            f"environments or episodes, say which is time with {option('time_axis', 0)} or 1"
        )
    return shapes, reward, shape


def _bytes_of_columns(arrays: dict[str, _Stored], reading: Reading) -> int:
    shapes, _, shape = _shapes(arrays, reading)
    with_role = (name for name in shapes if kind_of(name, reading.names) and len(shapes[name]) == len(shape))
    return sum(
        arrays[name].size for name in {*with_role, *(name for name in shapes if shapes[name] == shape)}
    )


def _part(group: str, arrays: dict[str, _Stored], reading: Reading) -> Part:
    names, axis = reading.names, reading.time_axis or 0
    shapes, reward, shape = _shapes(arrays, reading)
    axis, stepwise = min(axis, len(shape) - 1), [name for name in shapes if shapes[name] == shape]
    flagged = any(kind_of(name, names) == "flag" for name in stepwise)
    split = _split(arrays, stepwise, shape[0], reading) if len(shape) == 1 else None
    lengths = np.full(math.prod(shape[:axis] + shape[axis + 1 :]), shape[axis]) if split is None else split
    extra = 1 if split is None else len(split)
    longer = tuple(size + extra * (at == axis) for at, size in enumerate(shape))

    fields = {}
    if split is not None and names.get("start") and not find("start", stepwise, names):  # It was the offsets.
        starts = np.isin(np.arange(shape[0]), np.cumsum(split) - split)
        fields[names["start"]] = Field(pa.array(starts), split)
    if len(shape) == 2 and not any(role_of(name, names) == "env" for name in stepwise):
        fields["env_id"] = Field(pa.array(np.arange(len(lengths))), np.full(len(lengths), SINGLE))
    for name in (name for name in shapes if name in arrays):
        role, kind = role_of(name, names), kind_of(name, names)
        single = math.prod(shapes[name]) == len(lengths) == max(shapes[name], default=1)
        ending = role in (*columns.ENDS, "next_value") or columns.FINAL_VALUE.fullmatch(fold(name))
        if name in stepwise or (shapes[name] == longer and role in ("value", "start")):
            counts = lengths + (name not in stepwise)
            fields[name] = Field(arrays[name].cells(reading, axis), counts)
        elif single and (ending or (split is not None and kind != "number")):
            fields[name] = Field(arrays[name].cells(reading), np.full(len(lengths), SINGLE))
        elif single and len(shape) == 2 and not flagged and columns.LENGTHS.fullmatch(fold(name)):
            real = np.arange(shape[axis]) < np.asarray(arrays[name].cells(reading))[:, None]
            fields.setdefault("mask", Field(pa.array(real.ravel()), lengths))
        elif reward and role and kind == "flag" and shapes[name] and not find(role, stepwise, names):
            first = (
                f"; if it marks first rows, pass {option('start', name)}" if shapes[name] == longer else ""
            )
            raise ValueError(
                f"{name!r} has shape {shapes[name]} where {reward!r} has {shape}{first}; "
                f"to do without it, pass {option(role, '')}"
            )
        else:
            shorter = len(shapes[name]) == 1 and shapes[name] < shape
            reading.left_out[name] = "shorter than the rewards" if shorter else NOT_SCALAR
    return Part(fields, lengths, "arrays" if split is None else "episodes", group)


def _parts(found: dict[str, _Stored | str], reading: Reading) -> list[Part]:
    """A part for each group. `found` has every array by its path, or the reason why it is no column."""
    roles = {role_of(path.rpartition("/")[2], reading.names) for path in found}
    if not roles & {"reward", *columns.ENDS}:  # Beside one `done`, rewards_0 and rewards_1 are no episodes.
        renamed = {_SUFFIXED.sub(r"_\2/\1\3", path): array for path, array in found.items()}
        found = renamed if holders(renamed, "/", reading.names) != {""} else found
    tops = holders(found, "/", reading.names)
    depth = min(tops).count("/")
    groups: dict[str, dict[str, _Stored]] = {top: {} for top in natsorted(tops)}
    for path in found:
        *folders, name = path.split("/", depth)
        top = "/".join([*folders, ""])
        if len(tops) == 1 and columns.OFFSETS.fullmatch(fold(name)):  # as meta/episode_ends beside data/
            top = min(tops)
        if top not in tops:
            if len(folders) == depth and EPISODE_NAME.fullmatch(top[:-1]):
                raise ValueError(f"group {top[:-1]!r} has no rewards")
            reading.left_out[path] = "outside the groups that hold rewards"
        elif isinstance(array := found[path], str):
            reading.left_out[name] = array
        else:
            groups[top][name] = array
    reading.expect(sum(_bytes_of_columns(arrays, reading) for arrays in groups.values()))
    return [_part(top[:-1], arrays, reading) for top, arrays in groups.items()]


def _npy(opener: Callable[[], Any]) -> _Stored | str:
    def load() -> np.ndarray:
        with opener() as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    with opener() as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = header(file)
    unfit = "pickled, and never unpickled" if dtype.hasobject else NOT_SCALAR
    return _Stored(shape, dtype.itemsize, load) if dtype.kind in "biufSUMm" else unfit


def read_npy(files: dict[str, Path], reading: Reading) -> list[Part]:
    found = {name[:-4]: _npy(functools.partial(file.open, "rb")) for name, file in files.items()}
    return _parts(found, reading)


def read_npz(path: Path, reading: Reading) -> list[Part]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        reading.left_out |= {name: "not an array" for name in archive.namelist() if not name.endswith(".npy")}
        return _parts({name[:-4]: _npy(functools.partial(archive.open, name)) for name in names}, reading)


def read_hdf5(path: Path, reading: Reading) -> list[Part]:
    found: dict[str, _Stored | str] = {}
    links: dict[str, object] = {}
    with h5py.File(path, "r", locking=False) as file:
        file.visititems_links(links.__setitem__)
        for name in natsorted(links):
            if not isinstance(links[name], h5py.HardLink):
                found[name] = "a link"
            elif isinstance(item := file[name], h5py.Dataset):
                kinds = (h5py.h5t.STRING, h5py.h5t.INTEGER, h5py.h5t.FLOAT, h5py.h5t.ENUM)
                if item.external or item.is_virtual:
                    found[name] = "stored in another file"
                elif item.shape is not None and item.id.get_type().get_class() in kinds:
                    load = functools.partial(lambda name: file[name][...], name)
                    found[name] = _Stored(item.shape, item.dtype.itemsize, load)
                else:
                    found[name] = NOT_SCALAR
        return _parts(found, reading)
