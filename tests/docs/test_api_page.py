"""docs/api.md names everything that is public, and says what the docstrings say."""

import inspect
import runpy
from pathlib import Path

import pytest

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "api.py"))
PAGE = SCRIPT["PAGE"].read_text(encoding="utf-8")


def test_the_page_is_current():
    assert SCRIPT["refreshed"](PAGE) == PAGE, "run python docs/api.py"
    assert SCRIPT["refreshed"](PAGE.replace("Generalised advantage", "Stale")) == PAGE


@pytest.mark.parametrize(("name", "thing"), SCRIPT["PUBLIC"].items())
def test_public_name_is_documented(name, thing):
    if inspect.isclass(thing):
        assert f"`{name}({', '.join(thing._fields)})`" in PAGE
    else:
        assert (f"### `{name}`" if callable(thing) else f"`{name}`") in PAGE
