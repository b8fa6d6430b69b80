"""Takes recipes from docs/migrating.md, so that the tests run what a reader would paste."""

import re
from pathlib import Path

import numpy as np
import pytest

PAGE = Path(__file__).parents[2] / "docs" / "migrating.md"
TEXT = PAGE.read_text(encoding="utf-8")
IMPORTS, *BLOCKS = re.finditer(r"(?ms)^```python\n(.*?)^```", TEXT)


def run(*blocks):
    namespace = {}
    for block in (IMPORTS, *blocks):
        blank_lines = "\n" * TEXT.count("\n", 0, block.start(1))  # so a traceback gives the page's line
        exec(compile(blank_lines + block[1], str(PAGE), "exec"), namespace)
    return namespace


def recipe(name):
    """The function `name`, with only the page's opening imports and its own block behind it."""
    (block,) = [block for block in BLOCKS if f"def {name}(" in block[1]]
    if "torch" in block[1]:
        pytest.importorskip("torch")
    return run(block)[name]


def snippets(label):
    """The pieces of code in the second cell of the table row whose first cell is `label`."""
    (cell,) = re.findall(rf"(?m)^\| {re.escape(label)} \| (.*) \|$", TEXT)
    return re.findall(r"`([^`]+)`", cell)


def assert_close(actual, expected):
    """To float32 rounding. A NaN fails, and shapes are not broadcast."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-5, equal_nan=False)
