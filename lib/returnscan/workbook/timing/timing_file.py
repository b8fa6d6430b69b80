"""The timing file: JSON, one per device configuration, one row of a table to a line.

docs/timings.md describes the format.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from returnscan.machine import files
from returnscan.machine.device import Configuration
from returnscan.workbook.context import places
from returnscan.workbook.timing import contention

FORMAT = "returnscan-timings"
VERSION = 1


class Table(NamedTuple):
    """One measurement: what was asked for, what it ran on, and its raw samples. A file may omit the rest."""

    name: str
    profile: str
    settings: dict[str, Any]
    versions: dict[str, str]
    commit: str | None
    columns: list[str]
    rows: list[list[Any]]
    measured_at: str = ""
    used_at: str = ""
    code: Mapping[str, str | None] = {}
    contention: Mapping[str, float] = {}
    missing: Sequence[Sequence[Any]] = ()

    @property
    def key(self) -> tuple[str, str, dict[str, Any]]:
        return self.name, self.profile, self.settings

    @property
    def disturbed(self) -> bool:
        return sum(self.contention.values()) > contention.LIMIT

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows, columns=self.columns)

    @property
    def library_version(self) -> str:
        """The version of returnscan that was timed."""
        return self.versions.get("returnscan") or self.versions.get("returnscan-core") or "(version unknown)"

    def describe(self, device: str) -> str:
        """The run in full, as a caption names it."""
        when = f"{self.measured_at[:16].replace('T', ' ')} UTC" if self.measured_at else "date not recorded"
        text = f"{device}: {self.profile} profile, {when}, returnscan {self.library_version}"
        text += f", commit {self.commit or 'not recorded'}"
        if self.disturbed:
            text += f". DISTURBED: other work took {min(sum(self.contention.values()), 1):.0%} of the cores"
        if self.missing:
            text += ". Unfinished"
        return text

    def omissions(self) -> list[str]:
        """What the table lacks, a line for each cell."""
        return [f"{self.name} at {c}: {', '.join(names or ['every contender'])}" for c, names in self.missing]


def read(path: Path) -> tuple[Configuration, list[Table]]:
    """A file's configuration and tables. A damaged file raises a ValueError that names it."""
    short = "/".join(path.parts[-3:])
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise ValueError("it is not a returnscan timing file")
        if content["version"] != VERSION:
            raise ValueError(f"its version is {content['version']!r}, and this release reads {VERSION}")
        device = Configuration(**{k: v for k, v in content["device"].items() if k in Configuration._fields})
        if not isinstance(device.hardware, str) or not isinstance(device.cores, int | None):
            raise ValueError("its device needs a name and a whole number of cores")
        entries = [Table._field_defaults | table for table in content["tables"]]
        tables = [Table(*(entry[field] for field in Table._fields)) for entry in entries]
        for table in tables:
            check(table)
    except KeyError as error:
        raise ValueError(f"{short} cannot be read: the field {error} is missing") from None
    except (ValueError, TypeError, AttributeError, OSError) as error:
        raise ValueError(f"{short} cannot be read: {error}") from None
    return device, tables


def check(table: Table) -> None:
    """Refuse a table that is malformed, or whose `seconds` are not times."""
    if table.profile not in places.PROFILES or not isinstance(table.versions, dict):
        raise ValueError(f"table {table.name!r} needs a known profile and a mapping of versions")
    texts = (table.name, table.measured_at, table.used_at)
    if not all(isinstance(text, str) for text in texts) or not isinstance(table.code, dict):
        raise ValueError(f"table {table.name!r} needs text for its name and dates, and a mapping of code")
    table.describe(""), table.omissions()  # these raise if `contention` or `missing` has another form
    if len(set(table.columns)) != len(table.columns):
        raise ValueError(f"table {table.name!r} has two columns of one name")
    for number, row in enumerate(table.rows, 1):
        if not isinstance(row, list) or len(row) != len(table.columns):
            raise ValueError(f"row {number} of table {table.name!r} needs {len(table.columns)} values")
        seconds = row[table.columns.index("seconds")] if "seconds" in table.columns else None
        if seconds is not None and not (isinstance(seconds, int | float) and 0 <= seconds < float("inf")):
            raise ValueError(f"row {number} of table {table.name!r} has {seconds!r} for seconds")


def write(path: Path, device: Configuration, tables: list[Table]) -> None:
    """Replace the file, whole or not at all."""

    def block(table: Table) -> str:
        fields = "".join(f'   "{k}": {json.dumps(v)},\n' for k, v in table._asdict().items() if k != "rows")
        rows = ",\n".join(f"    {json.dumps(row, separators=(',', ':'))}" for row in table.rows)
        return f'  {{\n{fields}   "rows": [\n{rows}\n   ]\n  }}'

    head = {"format": FORMAT, "version": VERSION, "device": device._asdict()}
    fields = "".join(f' "{key}": {json.dumps(value)},\n' for key, value in head.items())
    blocks = ",\n".join(map(block, sorted(tables, key=lambda table: table.name)))
    files.write_whole(path, f'{{\n{fields} "tables": [\n{blocks}\n ]\n}}\n')
