"""How messages spell options, lists and counts."""

import contextlib
import contextvars
import shlex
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


def _flag(name: str, value: Any) -> str:
    flag = f"--{name.replace('_', '-')}"
    return flag if value is True else f"{flag} {shlex.quote(str(value))}"


def options(chosen: Mapping[str, Any]) -> str:
    """Options as the user would type them. By default that is for the command, and then for Python."""
    flags = " ".join(_flag(name, value) for name, value in chosen.items())
    keywords = ", ".join(f"{name}={value!r}" for name, value in chosen.items())
    spellings = {
        "command": flags,
        "notebook": f"options = {dict(chosen)}",
        "both": f"{flags} ({keywords} in Python)",
    }
    return spellings[_SPELLING.get()]


def option(name: str, value: Any = "NAME") -> str:
    return options({name: value})


def listing(names: Iterable[Hashable], limit: int = 12) -> str:
    shown = [repr(name)[:60] for name in names]
    return ", ".join(shown[:limit]) + (f" and {len(shown) - limit} more" if len(shown) > limit else "")


def count(number: Any, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
