"""Measure once, draw many times: every timing that a notebook shows comes from here."""

import json
import sys
import warnings
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from returnscan.machine import device, installation
from returnscan.workbook.context import places, provenance, shell
from returnscan.workbook.timing import contention, timing_file
from returnscan.workbook.timing.timing_file import Table

DEVICE_COLUMNS: tuple[str, ...] = ("device", "source", "file", "platform", "hardware", "cores", "isa")
DEVICE_COLUMNS += ("profile", "jax_version", "commit")
RUN_COLUMNS: tuple[str, ...] = ("provenance", "disturbed", "measured_at", "used_at", "processor")
RUN_COLUMNS += ("configuration", "library_version")


def stored(name: str, measure: Callable[[], pd.DataFrame], /, **settings: Any) -> pd.DataFrame:
    """This device's table `name`, from `measure()`, as it is stored: numbers, text and booleans, no index.

    A live kernel or a plain program always measures. A headless run reuses the table while the library, the
    packages, the cells run so far, the reader's own modules and `settings` are all unchanged.
    """
    if not callable(measure):
        raise TypeError(f"measure is a {type(measure).__name__}; pass the function, not what it returns")
    table = blank(name, settings)
    if found := reusable(table):
        return hand_out(found, reused=True)
    shares: dict[str, float] = {}
    with contention.watch(shares):
        frame = measure()
    return hand_out(save(table._replace(contention=shares), frame), reused=False)


def timings(name: str, *, missing_ok: bool = False) -> pd.DataFrame:
    """The table `name` from every stored device: those in data/timings, then this machine's.

    It gains DEVICE_COLUMNS and RUN_COLUMNS; `device` is a unique label, which also says what is amiss
    with the table. A file in data/timings gives the latest table of its largest profile, and one of this
    machine's the table last used. A damaged file is named and left out. If no device has the table, this
    gives no rows, and warns unless `missing_ok`.
    """
    shell.report(tables=[name])
    frames: dict[str, pd.DataFrame] = {}
    hidden = None if places.current().profile == "tiny" else "tiny"
    found = list(everything(places.current(), lambda error: print(f"Left out: {error}", file=sys.stderr)))
    for source, path, machine, tables in found:
        fresh = source == "fresh"
        if not (drawable := [t for t in reversed(tables) if t.name == name and t.profile != hidden]):
            continue
        table = max(drawable, key=lambda t: (fresh or places.PROFILES.index(t.profile), t.used_at))
        other_code = fresh and table.code.get("library") != provenance.LIBRARY
        marks = {"this machine": fresh, "earlier code": other_code, "disturbed": table.disturbed}
        marks["unfinished"] = bool(table.missing)
        label = f"{machine.label} ({', '.join(filter(marks.get, marks))})".removesuffix(" ()")
        if label in frames:
            label += f" [{path.stem}]"
        where = [label, source, path.name, machine.platform, machine.hardware, machine.cores, machine.isa]
        what = [table.profile, table.versions.get("jax"), table.commit, _announce(table, label, path)]
        facts = [*where, *what, table.disturbed, table.measured_at, table.used_at, machine.processor]
        facts += [machine.label, table.library_version]
        added = zip(DEVICE_COLUMNS + RUN_COLUMNS, facts, strict=True)
        frames[label] = table.frame().assign(**{k: v for k, v in added if k not in table.columns})
    if frames:
        return pd.concat(frames.values(), ignore_index=True)
    names = sorted({table.name for *_, tables in found for table in tables})
    if name not in names and not missing_ok:
        warnings.warn(f"no device has a table {name!r}; there are {', '.join(names) or 'none'}", stacklevel=2)
    return pd.DataFrame(columns=DEVICE_COLUMNS + RUN_COLUMNS)


def everything(run: places.Run, on_damage: Callable[[str], object] = str) -> Iterator[tuple[Any, ...]]:
    """Each timing file's source ("committed" or "fresh"), path, device and tables."""
    for folder, source in {run.home / "data" / "timings": "committed", run.timings: "fresh"}.items():
        for path in sorted(folder.glob("*.json")):
            try:
                yield source, path, *timing_file.read(path)
            except ValueError as error:
                on_damage(str(error))


def blank(name: str, settings: dict[str, Any]) -> Table:
    """A table with no rows yet, for the code that is running now."""
    if not isinstance(name, str):
        raise TypeError(f"a table's name is text, not a {type(name).__name__}")
    about = (places.current().profile, plain(settings), installation.versions(), installation.commit())
    code = {**provenance.shared(), "files": provenance.of_own_files(), "caller": provenance.caller()}
    return Table(name, *about, [], [], code=code)


def reusable(wanted: Table) -> Table | None:
    """The stored table with the key and the code of `wanted`, if there is one and it may be reused."""
    same = [table for table in _own_tables() if (table.key, table.code) == (wanted.key, wanted.code)]
    refused = places.current().remeasures(wanted.name) or wanted.code["caller"] is None
    return same[-1] if same and not refused else None


def save(table: Table, frame: pd.DataFrame) -> Table:
    """Store `table` with these rows."""
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"measure() returned a {type(frame).__name__}; it must return a DataFrame")
    if taken := [column for column in frame.columns if column in DEVICE_COLUMNS]:
        raise ValueError(f"table {table.name!r} has the columns {taken}, which timings() adds; rename them")
    rows = plain(frame.astype(object).where(frame.notna(), None).to_numpy().tolist())
    code = {**table.code, "files": provenance.of_own_files()}  # measuring may have imported more
    table = table._replace(columns=list(map(str, frame.columns)), rows=rows, code=code, measured_at=_now())
    timing_file.check(table)
    return _write(table)


def hand_out(table: Table, *, reused: bool) -> pd.DataFrame:
    """A table's rows, after saying where they come from. It becomes the one that `timings` gives."""
    others = (t for *_, tables in everything(places.current()) for t in tables if t.name == table.name)
    if reused and any(other.used_at > table.used_at for other in others):
        _write(table)
    frame = table.frame()
    frame.attrs["provenance"] = _announce(table, device.hardware(), _own_path())
    frame.attrs["disturbed"] = table.disturbed
    frame.attrs |= {"configuration": device.hardware(), "library_version": table.library_version}
    shell.report(tables=[table.name], stored=[table.name], sources=provenance.own_files())
    if reused:
        shell.report(reused=[f"{table.name} of {table.measured_at[:10]}"])
    if table.measured_at:
        shell.remark(f"{'Reused' if reused else 'Measured'} `{table.name}` on {frame.attrs['provenance']}.")
    return frame


def plain(value: Any) -> Any:
    """The value as it reads back from JSON: tuples and arrays become lists."""
    return json.loads(json.dumps(value, default=_listed))


def _listed(value: Any) -> Any:
    if isinstance(value, range) or hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    raise TypeError(f"a {type(value).__name__} cannot be stored; use numbers, text, lists and dicts")


def _announce(table: Table, label: str, path: Path) -> str:
    """Describe a run that the notebook is given, and see that its figures and its page can name it."""
    text, key = table.describe(label), f"{path}: {table.name}"
    shell.disturbed.pop(key, None)
    if table.disturbed:
        shell.disturbed[key] = f"Timings {table.name} on {text}."
        shell.report(disturbed=[table.name])
    shell.report(timings=[f"{table.name} on {text}"])
    return text


def _own_path() -> Path:
    return places.current().timings / f"{device.configuration().slug}.json"


def _own_tables() -> list[Table]:
    try:
        return timing_file.read(_own_path())[1] if _own_path().exists() else []
    except ValueError as error:
        raise ValueError(f"{error}. Mend it, or delete it to measure again") from None


def _write(table: Table) -> Table:
    """Replace the tables of the same key, but for a few of other cells, and a whole one while this is not."""
    table, tables = table._replace(used_at=_now()), _own_tables()

    def stays(old: Table) -> bool:
        differences = {part for part in table.code if old.code.get(part) != table.code[part]}
        return bool((differences == {"caller"} and old.code["caller"]) or (table.missing and not old.missing))

    kept = [old for old in tables if old.key == table.key and stays(old)][-8:]
    others = [old for old in tables if old.key != table.key]
    timing_file.write(_own_path(), device.configuration(), [*others, *kept, table])
    return table


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")
