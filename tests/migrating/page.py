"""Takes recipes from the docs, so that the tests run what a reader would paste."""

import re
from pathlib import Path

import numpy as np

DOCS = Path(__file__).parents[2] / "docs"
TEXTS = {page: (DOCS / page).read_text(encoding="utf-8") for page in ("migrating.md", "recipes.md")}
TEXT = TEXTS["migrating.md"]
BLOCKS = {page: list(re.finditer(r"(?ms)^```python\n(.*?)^```", text)) for page, text in TEXTS.items()}


def run(*blocks, page="migrating.md"):
    namespace = {}
    for block in (BLOCKS[page][0], *blocks):
        blank_lines = "\n" * TEXTS[page].count(
            "\n", 0, block.start(1)
        )  # so a traceback gives the page's line
        exec(compile(blank_lines + block[1], str(DOCS / page), "exec"), namespace)
    return namespace


def recipe(name):
    """The function `name`, with only its page's opening imports and its own block behind it."""
    [(page, block)] = [
        (page, block) for page in BLOCKS for block in BLOCKS[page] if f"def {name}(" in block[1]
    ]
    return run(block, page=page)[name]


def snippets(label):
    """The pieces of code in the second cell of the table row whose first cell is `label`."""
    (cell,) = re.findall(rf"(?m)^\| {re.escape(label)} \| (.*) \|$", TEXT)
    return re.findall(r"`([^`]+)`", cell)


def assert_close(actual, expected):
    """To float32 rounding. A NaN fails, and shapes are not broadcast."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-5, equal_nan=False)
