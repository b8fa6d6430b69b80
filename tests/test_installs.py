"""The two ways to install describe one project, and nothing but the kernel's build needs POSIX."""

import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

from returnscan.cli import main

ROOT = Path(__file__).parents[1]
WHOLE, CORE = (tomllib.loads((ROOT / folder / "pyproject.toml").read_text("utf-8")) for folder in ("", "lib"))


def lines(name):
    return (ROOT / name).read_text("utf-8").splitlines()


def package_of(requirement):
    return re.match(r"[\w-]+", requirement)[0]


def test_the_core_is_built_and_numbered_as_the_whole_is():
    assert CORE["build-system"] == WHOLE["build-system"]
    for field in ("version", "license", "requires-python", "scripts"):
        assert CORE["project"][field] == WHOLE["project"][field]
    assert set(CORE["project"]["dependencies"]) < set(WHOLE["project"]["dependencies"])
    assert lines("lib/LICENSE") == lines("LICENSE")
    assert f"version: {CORE['project']['version']}" in lines("CITATION.cff")


def test_the_figures_need_no_development_tool_and_both_locks_agree():
    figures, everything = (
        {line.partition(" ;")[0] for line in lines(name)} for name in ("requirements.txt", "constraints.txt")
    )
    assert figures < everything
    extras, installed = WHOLE["project"]["optional-dependencies"], set(map(package_of, figures))
    assert set(map(package_of, WHOLE["project"]["dependencies"] + extras["figures"])) <= installed
    tools = {
        package_of(tool) for name in ("test", "lint", "lab", "browser", "wheel") for tool in extras[name]
    }
    assert tools <= set(map(package_of, everything)) and tools & installed == {"rlax"}


def python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("absent", "remedy"),
    [("returnscan.workbook", "pip uninstall returnscan-core"), ("pandas", "the package `pandas` is missing")],
)
def test_without_the_workbook_info_works_and_other_commands_say_how_to_get_it(absent, remedy):
    done = python(f"""
import sys
sys.modules[{absent!r}] = None
from returnscan.cli import main
print(main(["info"]), main(["figures"]))
""")
    assert "native kernel:" in done.stdout and remedy in done.stdout and done.stdout.endswith("0 1\n")
    [line] = done.stderr.splitlines()
    assert "`returnscan figures` needs the workbook" in line and remedy in line and "pip install ." in line


@pytest.mark.parametrize("names", [["returnscan"], ["returnscan-core"], ["returnscan", "returnscan-core"]])
def test_either_install_has_a_version_and_both_together_give_a_warning(names, tmp_path, monkeypatch, capsys):
    for name in names:
        (folder := tmp_path / f"{name.replace('-', '_')}-9.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 9\n")
    discover = metadata.Distribution.discover
    monkeypatch.setattr(metadata.Distribution, "discover", lambda name: discover(name=name, path=[tmp_path]))
    with pytest.raises(SystemExit):
        main(["--version"])
    out, err = capsys.readouterr()
    assert out == "returnscan 9\n" and ("both installed" in err) == (len(names) == 2)


def test_every_module_imports_and_times_without_what_only_posix_has(tmp_path):
    """Other packages see the real system, since they choose by its name. Ours gets no POSIX module."""
    done = python(f"""
import builtins, importlib, os, pathlib, returnscan
real_import = builtins.__import__

def without_posix(name, globals=None, *rest, **options):
    if (globals or {{}}).get("__name__", "").startswith("returnscan"):
        assert name not in ("resource", "fcntl", "pwd", "grp", "termios", "tty", "pty", "posix"), name
    return real_import(name, globals, *rest, **options)

builtins.__import__ = without_posix
package = pathlib.Path(returnscan.__file__).parent
for path in package.rglob("*.py"):
    if "import torch" not in path.read_text("utf-8") and "bundle" not in path.parts:
        parts = path.relative_to(package.parent).with_suffix("").parts
        importlib.import_module(".".join(parts).removesuffix(".__init__"))
for name in ("sched_getaffinity", "sched_setaffinity", "sysconf", "getuid", "fork"):
    vars(os).pop(name, None)
os.chdir({str(tmp_path)!r})
print(len(returnscan.workbook.benchmark("t", lambda: {{"one": lambda: 1}}, repeats=2)) >= 2)
""")
    assert done.stdout == "True\n", done.stderr
