"""Finding notebooks and working out their parameters: defaults, then the profile, then overrides."""

import ast
import contextlib
import difflib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from returnscan.workbook.context import places

_WORDS = {"true": True, "false": False, "null": None}


def notebooks(names: Sequence[str] = ()) -> list[Path]:
    """The notebooks that `names` pick ("4", "04", "measurement", "04_measurement.ipynb"), or all."""
    everything = sorted((places.current().home / "notebooks").glob("*.ipynb"), key=lambda path: path.stem)
    if not everything:
        raise ValueError(f"there are no notebooks in {places.current().home / 'notebooks'}")
    picked = set()
    for name in (Path(name).name.removesuffix(".ipynb") for name in names):
        matches = {path for path in everything if name.zfill(2) in (path.stem, *path.stem.split("_", 1))}
        if not matches:
            raise ValueError(f"there is no notebook {name!r}; {_hint(name, [p.stem for p in everything])}")
        picked |= matches
    return [path for path in everything if path in picked] or everything


def cells(notebook: Path) -> list[tuple[str, set[str]]]:
    """The source and the tags of each of a notebook's cells, read without Jupyter."""
    try:
        found = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
        return [("".join(cell["source"]), set(cell["metadata"].get("tags", []))) for cell in found]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{notebook.name} is not a notebook: {error}") from None


def defaults(notebook: Path) -> dict[str, Any]:
    """The literals in the cell tagged `parameters`."""
    return {name: value for name, (value, _) in _declarations(notebook).items()}


def _declarations(notebook: Path) -> dict[str, tuple[Any, bool]]:
    """Each parameter's default, and whether its numbers are whole: `repeats`, and any annotated `int`."""
    source, found = next((text for text, tags in cells(notebook) if "parameters" in tags), ""), {}
    try:
        for statement in ast.parse(source).body:
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    found[name] = ast.literal_eval(value), name == "repeats"
                case ast.AnnAssign(ast.Name(name), annotation, ast.expr() as value):
                    kind = ast.unparse(annotation)
                    found[name] = ast.literal_eval(value), "int" in kind and "float" not in kind
                case _:
                    raise ValueError
    except (ValueError, SyntaxError, TypeError):
        raise ValueError(f"{notebook.name}: its parameters cell may only assign literals to names") from None
    return found


def plan(sources: list[Path], profile: str, overrides: dict[str, Any]) -> dict[Path, dict[str, Any]]:
    """Every parameter of each notebook. An override goes to all that declare it; one of them must."""
    resolved = {source: _resolve(source, profile, overrides) for source in sources}
    declared = ["device", *(name for values in resolved.values() for name in values)]
    _refuse_unknown(overrides, declared, sources[0].stem if len(sources) == 1 else "in these notebooks")
    return resolved


def _resolve(notebook: Path, profile: str, overrides: dict[str, Any]) -> dict[str, Any]:
    declared = _declarations(notebook)
    path = places.current().home / "data" / "profiles" / profile / f"{notebook.stem}.yaml"
    chosen = _read_profile(path) if path.exists() else {}
    _refuse_unknown(chosen, declared, f"data/profiles/{profile}/{path.name}")
    chosen |= {name: value for name, value in overrides.items() if name in declared}
    return defaults(notebook) | {name: _like(*declared[name], value, name) for name, value in chosen.items()}


def _refuse_unknown(names: Iterable[str], declared: Iterable[str], where: str) -> None:
    """papermill only warns about a misspelt parameter, and then runs on the default."""
    known = sorted(set(declared))
    for name in names:
        if name not in known:
            raise ValueError(f"{where}: there is no parameter {name!r}; {_hint(name, known)}")


def parse(assignments: Sequence[str]) -> dict[str, str]:
    """NAME=VALUE words as a dict. The values stay text until the type of each default is known."""
    for assignment in assignments:
        if "=" not in assignment:
            raise ValueError(f"a parameter is written NAME=VALUE, not {assignment!r}")
    return dict(assignment.split("=", 1) for assignment in assignments)


def _read_profile(path: Path) -> dict[str, Any]:
    text = path.read_text(encoding="utf-8")
    try:
        values = json.loads(text)  # the grid's profiles are JSON too, so that it runs without PyYAML
    except ValueError:
        import yaml

        try:
            values = yaml.safe_load(text) or {}
        except yaml.YAMLError as error:
            raise ValueError(f"{path} is not YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise ValueError(f"{path} must map parameter names to values")
    return values


def _like(default: Any, whole: bool, value: Any, name: str) -> Any:
    """The value as the same kind of thing as the default. Text is read as a literal: YAML leaves 1e-5 so."""
    if isinstance(value, str) and not isinstance(default, str):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = _WORDS[value] if value in _WORDS else ast.literal_eval(value)
    if isinstance(default, list | tuple) and isinstance(value, list | tuple):
        kinds = {float if type(item) is int else type(item) for item in default}
        alike = kinds in ({float}, {list})
        return [_like(default[0], whole, item, name) if alike else item for item in value]
    if {type(default), type(value)} <= {int, float}:
        if whole and value % 1 != 0:
            raise ValueError(f"parameter {name} is {value!r}; it needs a whole number, like {default!r}")
        return int(value) if type(default) is int and value % 1 == 0 else value
    if default is None or value is None or type(value) is type(default):
        with contextlib.suppress(TypeError):
            json.dumps(value)  # papermill passes on only what JSON can hold
            return value
    raise ValueError(f"parameter {name} is {value!r}; it needs a value like {default!r}")


def _hint(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"there are {', '.join(known) or 'none'}"
