"""A reader's files, written to a folder of their own."""

import sys

import pytest

from returnscan.machine import device, scripts

HEAD = "import jax, jax.numpy as jnp, numpy as np\n"


@pytest.fixture
def written(tmp_path, monkeypatch):
    """Writes mine.py, after one line of imports."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(scripts, "_folders", [])

    def write(source):
        (tmp_path / "mine.py").write_text(HEAD + source, encoding="utf-8")
        return tmp_path / "mine.py"

    return write


@pytest.fixture
def only_serial(monkeypatch):
    monkeypatch.setattr(device, "methods", lambda: ["serial"])
