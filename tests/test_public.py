"""docs/public.md lists what is public, and all that a release made public is still there."""

import ast
import io
import json
import re
import subprocess
import tarfile
from pathlib import Path

import griffe
import pytest

from returnscan.runner import parameters

ROOT = Path(__file__).parents[1]
RELEASES = ["01d9446", "d9843ad"]
LISTED = set(re.findall(r"(?m)^\| `([\w.]+)`", (ROOT / "docs" / "public.md").read_text(encoding="utf-8")))


def load(root):
    return griffe.load("returnscan", search_paths=[root / "lib"], allow_inspection=False)


def modules(package):
    yield package
    for member in package.members.values():
        if not member.is_alias and member.is_module:
            yield from modules(member)


def exported(package):
    """The full name of everything in an `__all__`."""
    return {f"{module.path}.{name}" for module in modules(package) for name in module.exports or ()}


def programs(root):
    """The code of each notebook, and of each page of the manual that is written for users."""
    for path in root.glob("notebooks/*.ipynb"):
        cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
        yield "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    for path in {root / "README.md", *root.glob("docs/*.md")} - {root / "docs" / "contributing.md"}:
        yield "\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", path.read_text(encoding="utf-8")))


def used(root, package):
    """The full name of everything that those programs import, or read from a module that they import."""
    paths, found = {module.path for module in modules(package)}, set()
    for program in programs(root):
        nodes, imports = list(ast.walk(ast.parse(program))), {}
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imports |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
        names = set(imports.values())
        for node in nodes:
            if isinstance(node, ast.Attribute):
                first, _, rest = ast.unparse(node).partition(".")
                names.add(f"{imports.get(first)}.{rest}")
        found |= {name for name in names - paths if name.rpartition(".")[0] in paths}
    return found


def breaks(names, old, new):
    """How calls of these names that worked in the `old` package would fail in the `new` one."""
    sides = griffe.Module("public"), griffe.Module("public")
    for side, package in zip(sides, (old, new), strict=True):
        for name in names:
            module, _, last = name.removeprefix("returnscan").removeprefix(".").rpartition(".")
            member = (package[module] if module else package).members.get(last)
            if (
                member is None
            ):  # griffe does not see constants that are assigned together, as in `A, B = 1, 2`.
                continue
            side.members[name] = member.final_target if member.is_alias else member
            side.members[name].public = True
    found = griffe.find_breaking_changes(*sides)
    return [one for one in found if one.kind is not griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE]


@pytest.fixture(scope="module")
def today():
    return load(ROOT)


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    """The files of a released commit."""
    archive = subprocess.run(["git", "archive", request.param], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks the commit {request.param}")
    root = tmp_path_factory.mktemp(request.param)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(root, filter="data")
    return root


def test_the_page_lists_exactly_the_modules_that_export_names(today):
    assert {module.path for module in modules(today) if module.exports} == LISTED


def test_the_notebooks_and_the_manual_use_public_names_alone(today):
    names = used(ROOT, today)
    assert len(names) > 100 and names - exported(today) == set()


def test_what_a_release_exported_or_used_is_still_public_and_takes_the_same_calls(release, today):
    old = load(release)
    promised = exported(old) | used(release, old)
    assert len(promised) > 100 and promised - exported(today) == set()
    found = [(one.obj.name, one.kind.name) for one in breaks(promised, old, today)]
    # The two releases differ in the default format of a table's numbers, and the later one's is kept.
    assert found == ([("table", "PARAMETER_CHANGED_DEFAULT")] if release.name.startswith("01d9446") else [])


def test_a_removed_argument_is_noticed(today):
    changed = load(ROOT)
    del changed["gae"].parameters["horizon"]
    [found] = breaks({"returnscan.gae"}, today, changed)
    assert "horizon" in found.explain()


def test_a_release_keeps_its_notebook_parameters(release):
    for old in release.glob("notebooks/*.ipynb"):
        assert parameters.defaults(old).keys() <= parameters.defaults(ROOT / "notebooks" / old.name).keys()


@pytest.mark.parametrize(
    ("files", "pattern"),
    [("Makefile", r"(?m)^([a-z-]+):.*## "), ("lib/returnscan/**/*.py", r'\((?:\s*"-\w",)?\s*"(--[a-z-]+)"')],
    ids=["make targets", "flags"],
)
def test_a_release_keeps_its_make_targets_and_flags(release, files, pattern):
    old, new = (
        {name for path in root.glob(files) for name in re.findall(pattern, path.read_text(encoding="utf-8"))}
        for root in (release, ROOT)
    )
    assert len(old) > 10 and old - new == set()
