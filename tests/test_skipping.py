"""A missing import is a failure, unless a whole package that may be absent is absent."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
HIDE = """
import importlib.machinery

find = importlib.machinery.PathFinder.find_spec
hidden = ("torch", "rlax")
importlib.machinery.PathFinder.find_spec = lambda name, *rest: None if name in hidden else find(name, *rest)
"""
FILES = {
    "torch": "import torch.nn",
    "torch_inside": "def test():\n    import torch",
    "rlax": "import rlax",
    "submodule": "import pyarrow.gone",
    "submodule_inside": "def test():\n    import pyarrow.gone",
    "name": "from pyarrow import gone",
    "unlisted": "import never_heard_of",
    "installed": "raise ModuleNotFoundError(\"No module named 'numpy'\")",
}


@pytest.mark.parametrize(
    ("options", "skipped"),
    [([], {"torch", "torch_inside"}), (["--skip-absent"], {"torch", "torch_inside", "rlax"})],
)
def test_what_is_skipped(tmp_path, options, skipped):
    shutil.copy(TESTS.parent / "constraints.txt", tmp_path)
    (tmp_path / "tests").mkdir()
    shutil.copy(TESTS / "conftest.py", tmp_path / "tests")
    (tmp_path / "hide.py").write_text(HIDE)
    for name, source in FILES.items():
        (tmp_path / "tests" / f"test_{name}.py").write_text(source)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "tests",
        "-p",
        "hide",
        "-rsfE",
        "--continue-on-collection-errors",
    ]
    report = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True).stdout
    assert set(re.findall(r"(?m)^SKIPPED .*?tests/test_(\w+)", report)) == skipped
    assert set(re.findall(r"(?m)^(?:ERROR|FAILED) tests/test_(\w+)", report)) == FILES.keys() - skipped
