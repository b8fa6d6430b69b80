"""Rewrites the generated parts of docs/api.md from the docstrings and roles. Usage: python docs/api.py

A part lies between a comment that names its functions, `<!-- from docstrings: gae vtrace -->`, and
`<!-- end -->`. After `from roles:` comes the table of the arguments that they share.
"""

import inspect
import re
from pathlib import Path

import returnscan
from returnscan import training
from returnscan.arguments import docstrings

PAGE = Path(__file__).with_suffix(".md")
PUBLIC = {name: getattr(module, name) for module in (returnscan, training) for name in module.__all__}
SHARED = 'terminated=None, truncated=None, segment_ids=None, mask=None, axis=0, method="auto"'
PART = re.compile(r"(?s)(<!-- from (docstrings|roles): ([\w ]+) -->\n).*?(?=<!-- end -->)")


def table(meanings: dict[str, str]) -> str:
    rows = [f"| `{name}` | {text.replace('|', chr(92) + '|')} |" for name, text in meanings.items()]
    return "\n".join(["| argument | meaning |", "| --- | --- |", *rows])


def shared_arguments(names: list[str]) -> str:
    """The meanings that these functions take from their roles."""
    conventions = [PUBLIC[name].convention for name in names]
    return table({name: text for one in conventions for name, text in one.meanings.items() if text})


def entry(name: str) -> str:
    """A function's signature and its own docstring, without the shared arguments."""
    function = inspect.unwrap(PUBLIC[name])
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    signature = str(inspect.Signature(parameters)).replace("'", '"').replace(SHARED, "...")
    parts = [f"### `{name}`", f"```text\n{name}{signature}\n```"]
    for paragraph in inspect.getdoc(function).split("\n\n"):
        if paragraph.startswith("Args:"):
            parts.append(table(docstrings.described(function.__doc__)))
        else:
            parts.append(
                re.sub(r"^(Returns|References):\n *", r"**\1:** ", paragraph).replace("\n    ", "\n")
            )
    return "\n\n".join(parts)


def refreshed(page: str) -> str:
    def part(found: re.Match[str]) -> str:
        names = found[3].split()
        text = shared_arguments(names) if found[2] == "roles" else "\n\n".join(map(entry, names))
        return f"{found[1]}\n{text}\n\n"

    return PART.sub(part, page)


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
