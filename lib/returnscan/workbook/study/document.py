"""Paragraphs and equations that are written once, and set as Markdown for a page or as LaTeX for a paper."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from returnscan.workbook.study import notation

# The left side of an equation is LaTeX or a formula. One that is "" continues the equation above.
Equations: TypeAlias = list[tuple[Any, Any]]
# A paragraph is Markdown with `code`, **bold** and $maths$, or a heading that starts with "### ".
Block: TypeAlias = str | Equations

_WIDEST = 40  # about as many signs as fit in a column
_ESCAPES = {x: f"\\{x}" for x in "&%$#_{}"} | {
    "≥": r"$\ge$",
    "µ": r"$\mu$",
    "\xa0": "~",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
}
_ESCAPES |= {"*": r"*\allowbreak{}"}
_ESCAPES |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}


def markdown(blocks: Sequence[Block]) -> str:
    """The blocks for a notebook or a page."""
    spelling = _spelling(blocks)
    return "\n\n".join(x if isinstance(x, str) else f"$${_aligned(_sides(x, spelling))}$$" for x in blocks)


def latex(blocks: Sequence[Block]) -> str:
    """The blocks as a fragment that needs amsmath alone, and fits one column of two."""
    spelling, text = _spelling(blocks), ""
    for block in blocks:
        if isinstance(block, str) and block.startswith("### "):
            text += f"\n\\paragraph{{{paragraph(block[4:])}.}}"
        elif isinstance(block, str):
            text += "\n" + paragraph(block) + "\n" * (not block.endswith((":", "with")))
        elif _width(sides := _sides(block, spelling)) <= _WIDEST:
            text = text.removesuffix("\n") + f"\n{_aligned(sides)}\n"
        else:  # TeX breaks a formula in running text into lines, and never one that is displayed.
            lines = [rf"\item ${left} = {right}$" for left, right in _sides(block, spelling, breakable=True)]
            layout = r"{}{\setlength{\leftmargin}{3em}\setlength{\itemindent}{-2em}\setlength{\itemsep}{0pt}}"
            text += "\n".join(["", rf"\begin{{list}}{layout}\raggedright", *lines, r"\end{list}", ""])
    return f"\\begingroup\\sloppy{text}\\par\\endgroup\n"


def paragraph(text: str) -> str:
    """A paragraph of Markdown as LaTeX."""

    def escaped(plain: str) -> str:
        return "".join(_ESCAPES.get(x) or (x if x < "\u0100" else f"U{ord(x):04X}") for x in plain)

    def converted(part: str) -> str:
        if part.startswith("`"):
            return rf"\texttt{{{escaped(part.strip('`'))}}}"
        return part if part.startswith("$") else escaped(part.replace("**", ""))

    return "".join(map(converted, re.split(r"(`[^`]*`|\$[^$]*\$)", text)))


def _spelling(blocks: Sequence[Block]) -> dict[Any, str]:
    sides = (side for block in blocks if not isinstance(block, str) for line in block for side in line)
    return notation.spelling(side for side in sides if not isinstance(side, str))


def _sides(equations: Equations, spelling: Mapping[Any, str], breakable: bool = False) -> list[list[str]]:
    return [
        [x if isinstance(x, str) else notation.latex(x, spelling, breakable=breakable) for x in equation]
        for equation in equations
    ]


def _aligned(sides: list[list[str]]) -> str:
    lines = " \\\\\n".join(f"{left} &= {right}" for left, right in sides)
    return f"\\begin{{align*}}\n{lines}\n\\end{{align*}}"


def _width(sides: list[list[str]]) -> float:
    """About how many signs wide these equations are when they are aligned."""

    def signs(tex: str) -> float:
        tex = re.sub(
            r"\\begin\{cases\}(.*?)\\\\(.*?)\\end\{cases\}", lambda x: "xxx" + max(x.groups(), key=signs), tex
        )
        tex = re.sub(r"\\(left|right|mathrm|text|frac|operatorname)|[{}_^ ]", "", tex)
        tex = re.sub(r"\\(max|min|log|exp)", "xxx", tex)
        return len(re.sub(r"\\[a-zA-Z]+", "x", tex)) + 1.2 * len(re.findall(r"[-+]|\\cdot", tex))

    return sum(max(map(signs, column)) for column in zip(*sides, strict=True))
