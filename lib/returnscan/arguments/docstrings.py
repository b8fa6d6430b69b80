"""Completing a docstring with the arguments that estimators share."""

import inspect
import re
import textwrap

_ARGS = re.compile(r"(?ms)^Args:\n(.*?)(?:\n\n|\Z)|(?=^Returns:)|\Z")


def described(docstring: str) -> dict[str, str]:
    """The text of each argument under `Args:`."""
    section = _ARGS.search(inspect.cleandoc(docstring))
    entries = re.findall(r"(?ms)^    (\w+): (.*?)(?=^    \w|\Z)", (section and section[1]) or "")
    return {name: " ".join(text.split()) for name, text in entries}


def completed(docstring: str, meanings: dict[str, str]) -> str:
    """`docstring` with all of `meanings` under `Args:`, in their order. Its own words for one come first."""
    lines = [
        textwrap.fill(f"{name}: {text}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name, text in (meanings | described(docstring)).items()
    ]
    before, _, after = _ARGS.split(inspect.cleandoc(docstring), maxsplit=1)
    return "\n".join([before.rstrip(), "", "Args:", *lines, "", after]).rstrip()
