"""The one model of a source: named arrays, and the structure that says where their episodes are."""

import dataclasses
import re
from collections.abc import Collection
from typing import Any, Literal, NamedTuple

import numpy as np
from natsort import natsorted

from returnscan.trajectories import columns
from returnscan.trajectories.columns import Names, fold, role_of
from returnscan.trajectories.wording import option

MAX_BYTES = 2 << 30
NOT_SCALAR = "not one number or text per step"
SINGLE = -1  # the count of a cell that stands alone, not in a list
EPISODE_NAME = re.compile(r"(?i)(?:.*[/_ -])?(?:episode|ep|demo|traj|trajectory)[_ -]?([0-9]+)")


class Field(NamedTuple):
    """An array's cells, laid end to end, and how many of them belong to each of a part's sequences."""

    cells: Any
    counts: np.ndarray


class Part(NamedTuple):
    """Fields that belong together: a file's, or those of one group in it."""

    fields: dict[str, Field]
    lengths: np.ndarray  # of its sequences of rewards
    # A table's sequences go on in the next, "episodes" and "arrays" stand apart, and "across" are each
    # one step of several environments.
    layout: Literal["table", "episodes", "arrays", "across"]
    group: str = ""
    rows: Any = None  # an index of the file's own numbers, for each step or each sequence
    file: str = ""  # within a folder
    is_closed: bool = False  # A field says how each sequence ends, or gives the value after it.

    @property
    def name(self) -> str:
        return f"{self.file}/{self.group}".strip("/")


def whole(cells: dict[str, Any], steps: int, rows: Any = None) -> Part:
    """A plain table, with a row for each step."""
    lengths = np.array([steps])
    return Part({name: Field(column, lengths) for name, column in cells.items()}, lengths, "table", "", rows)


def holders(paths: Collection[str], separator: str, names: Names) -> set[str]:
    """The shallowest groups that hold a reward, each with its separator; "" is the top."""
    found: dict[int, set[str]] = {}
    for parts in (path.split(separator) for path in paths):
        for depth in range(len(parts)):
            if role_of(separator.join(parts[depth:]), names) == "reward":
                found.setdefault(depth, set()).add(separator.join([*parts[:depth], ""]))
    return found[min(found)] if found else {""}


def grouped(fields: dict[str, Any], tops: set[str]) -> dict[str, dict[str, Any]]:
    """Each of the `holders`' fields under their short names, beside those that are outside them all."""
    depth, outside = min(tops).count("."), {}
    inside: dict[str, dict[str, Any]] = {top: {} for top in natsorted(tops)}
    for name, field in fields.items():
        short = name.split(".", depth)[-1]
        if (top := name[: len(name) - len(short)]) in inside:
            inside[top][short] = field
        else:
            outside[name] = field
    return {top[:-1]: outside | own for top, own in inside.items()}


def _is_telling(name: str) -> bool:
    """Whether a column with no role may still say something about the episodes."""
    patterns = (columns.OFFSETS, columns.LENGTHS, columns.FINAL_VALUE)
    is_structure = any(pattern.fullmatch(fold(name)) for pattern in patterns)
    return is_structure or any(columns.might_be(role, name) for role in columns.SUGGESTIVE)


@dataclasses.dataclass
class Reading:
    """The user's choices, and a record of what the readers met."""

    names: Names
    keep: Collection[str] | None = None
    max_bytes: float = MAX_BYTES
    encoding: str | None = None
    decimal: str | None = None
    time_axis: int | None = None
    episode_per_file: bool = False
    verbatim: bool = False  # CSV cells with no role stay text
    unpacked: int = 0
    categories: set[str] = dataclasses.field(default_factory=set)  # columns stored as categorical
    bar: Any = None
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    doubts: dict[str, None] = dataclasses.field(default_factory=dict)
    seen: dict[str, None] = dataclasses.field(default_factory=dict)
    # For options that were not given, the lengths of the episodes that they would make.
    splits: dict[tuple[str, Any], list[int]] = dataclasses.field(default_factory=dict)
    from_file_names: str | None = None  # the column that was added on their word alone

    def __post_init__(self) -> None:
        self.keep = [self.keep] if isinstance(self.keep, str) else self.keep
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', got {self.decimal!r}")
        if self.time_axis not in (None, 0, 1):
            raise ValueError(f"time_axis must be 0 or 1, got {self.time_axis!r}")

    def doubt(self, text: str) -> None:
        self.doubts[text] = None

    def keeps(self, name: str) -> bool:
        return self.keep is None or bool(role_of(name, self.names)) or fold(name) in map(fold, self.keep)

    def wants(self, name: str) -> bool:
        self.seen[name] = None
        return self.keeps(name) or _is_telling(name)

    def expect(self, size: int) -> None:
        if self.unpacked + size > self.max_bytes:
            raise ValueError(
                f"unpacks to at least {self.unpacked + size:,} bytes, over the size limit of "
                f"{self.max_bytes:,.0f}; raise it with {option('max_bytes', 'SIZE')}"
            )

    def spend(self, size: int) -> None:
        self.expect(size)
        self.unpacked += size
        self.bar.update(size)
