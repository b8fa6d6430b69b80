"""Jupyter's Markdown as HTML that needs no script: maths as MathML, and links that lead to pages."""

import html
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from latex2mathml.converter import convert
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath


class Renderer(IPythonRenderer):
    """For links to the notebooks named in `pages`. If they share one file, `part` names the one in hand."""

    def __init__(self, pages: Sequence[str] = (), part: str | None = None) -> None:
        super().__init__(escape=False)
        self.pages, self.part = pages, part
        self.headings: list[tuple[int, str, str]] = []

    def inline_math(self, body: str) -> str:
        return _mathml(body, "inline")

    def block_math(self, body: str) -> str:
        return f'<span class="equation">{_mathml(body, "block")}</span>'

    def latex_environment(self, name: str, body: str) -> str:
        return self.block_math(rf"\begin{{{name}}}{body}\end{{{name}}}")

    def heading(self, text: str, level: int, **attrs: Any) -> str:
        anchor = "-".join(html.unescape(re.sub(r"<[^>]+>", "", text)).split())  # as JupyterLab names it
        anchor = f"{self.part}-{anchor}" if self.part else anchor
        while anchor in (known for _, known, _ in self.headings):
            anchor += "-"
        self.headings.append((level, anchor, text))
        return f'<h{level} id="{html.escape(anchor)}">{text}</h{level}>\n'

    def link(self, text: str, url: str, title: str | None = None) -> str:
        path, mark, anchor = url.partition("#")
        if re.match(r"\w+:", url) or not (path or self.part):
            return super().link(text, url, title)
        if path and not (path.endswith(".ipynb") and Path(path).stem in self.pages):
            return text  # a file of the repository, which does not travel with the page
        stem = Path(path).stem or self.part or ""
        if self.part:
            return super().link(text, f"#{stem}-{anchor}" if anchor else f"#{stem}", title)
        # One of these two is shown: see `pages.present`.
        address = html.escape(f"{quote(stem)}.html{mark}{anchor}")
        return f'<a class="to-page" href="{address}">{text}</a><span class="unlinked">{text}</span>'

    def to_html(self, source: str, attachments: Any = None) -> str:
        self.attachments = attachments or {}
        markup = MarkdownWithMath(self).render(source)
        return markup.replace("<table>", '<div class="table"><table>').replace("</table>", "</table></div>")


def _mathml(tex: str, display: str) -> str:
    # A prime's glyph is small and raised already; as a superscript it would all but vanish.
    primed = re.sub(
        r"(\\mathrm\{[^{}]*\}|\\[a-zA-Z]+|[a-zA-Z])'(?![a-zA-Z'^])", "{\\1\\\\text{\N{PRIME}}}", tex.strip()
    )
    try:
        return convert(primed, display=display)
    except Exception as error:  # latex2mathml's errors share no base class
        raise ValueError(f"cannot typeset {' '.join(tex.split())!r}: {type(error).__name__}") from None
