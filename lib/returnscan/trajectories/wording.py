"""How messages spell options, lists and counts."""

import contextlib
import contextvars
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, Literal

Spelling = Literal["command", "notebook", "both"]
_SPELLING: contextvars.ContextVar[Spelling] = contextvars.ContextVar("spelling", default="both")


@contextlib.contextmanager
def spelled_for(place: Spelling) -> Iterator[None]:
    """Let messages spell options as the "command" takes them, or as the report's "notebook" does."""
    token = _SPELLING.set(place)
    try:
        yield
    finally:
        _SPELLING.reset(token)


def option(name: str, value: Any = "NAME") -> str:
    """An option as the user would type it. By default that is for the command, and then for Python."""
    flag = f"--{name.replace('_', '-')}"
    if value is not True:
        flag += f" {value}" if str(value).split() == [str(value)] else f" {value!r}"
    spellings: Mapping[Spelling, str] = {
        "command": flag,
        "notebook": f"options = {{{name!r}: {value!r}}}",
        "both": f"{flag} ({name}={value!r} in Python)",
    }
    return spellings[_SPELLING.get()]


def listing(names: Iterable[Hashable], limit: int = 12) -> str:
    shown = [repr(name)[:60] for name in names]
    return ", ".join(shown[:limit]) + (f" and {len(shown) - limit} more" if len(shown) > limit else "")


def count(number: Any, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
