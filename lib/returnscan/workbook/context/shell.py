"""The IPython shell that this code runs in, if any, and what is sent out through it."""

import inspect
import sys
from typing import Any

from returnscan.workbook.context import places

FACTS = "application/vnd.returnscan+json"

# A warning for each disturbed table that the notebook holds, which its figures and its answer repeat.
disturbed: dict[str, str] = {}


def current() -> Any:
    """The shell, or None in a plain program."""
    return (ipython := sys.modules.get("IPython")) and ipython.get_ipython()


def is_headless() -> bool:
    """Whether a program such as papermill is running the cells. It tells the kernel not to ask for input."""
    return getattr(current(), "parent_header", {}).get("content", {}).get("allow_stdin") is False


def is_live() -> bool:
    """Whether a person is running the cells."""
    return current() is not None and not is_headless()


def cells() -> list[str]:
    """The source of every cell that the shell has run."""
    return current().history_manager.input_hist_raw if current() else []


def markdown(text: str, role: str) -> None:
    """Display prose. Its role is its CSS class on a page."""
    from IPython.display import display

    text = inspect.cleandoc(text)
    display({"text/markdown": text, "text/plain": text}, metadata={"returnscan": {"role": role}}, raw=True)


def remark(text: str) -> None:
    """Say something about a measurement: under the cell, or else on standard error."""
    if current() is None:
        print(text, file=sys.stderr, flush=True)
    else:
        markdown(text, "aside")


def report(**facts: list[str]) -> None:
    """Leave facts in the executed notebook, unseen, for the runner to collect."""
    if places.under_runner() and current() is not None:
        current().display_pub.publish({FACTS: facts})
