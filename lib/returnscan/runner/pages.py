"""Executed notebooks as single HTML files that need no network and no script."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from nbconvert import HTMLExporter
from nbformat import NotebookNode
from pygments.formatters import HtmlFormatter
from traitlets.config import Config

from returnscan.runner import glossary
from returnscan.runner.execution import outputs
from returnscan.runner.prose import Renderer

TEMPLATES = Path(__file__).parent / "templates"
# The workbook proper, in the order for reading. Every other notebook is an appendix.
CHAPTERS = (
    "01_start",
    "02_operator",
    "03_verification",
    "18_is_yours_right",
    "05_timing_curves",
    "06_family",
    "16_recurrence",
)
_CODE_STYLE = "\n".join(HtmlFormatter(style="default").get_token_style_defs(".highlight"))
_PRIORITY = ["image/png", "text/markdown", "text/latex", "text/html", "image/svg+xml", "image/jpeg"]


def page(notebook: NotebookNode, stem: str | None = None, siblings: list[str] | None = None) -> str:
    """One notebook as a page. Without `siblings` it stands alone: no links to other pages, code folded."""
    siblings = in_reading_order(siblings or [])
    return _render("page.jinja", part=_part(notebook, stem, Renderer(siblings)), siblings=siblings)


def index(notebooks: dict[str, NotebookNode]) -> str:
    """The front page: each notebook's title, first figure and finding."""
    return _render("index.jinja", notebooks={stem: notebooks[stem] for stem in in_reading_order(notebooks)})


def book(notebooks: dict[str, NotebookNode]) -> str:
    """All notebooks as one page, whose links stay within it."""
    stems = in_reading_order(notebooks)
    parts = [_part(notebooks[stem], stem, Renderer(stems, stem)) for stem in stems]
    return _render("book.jinja", parts=parts, terms=glossary.terms(*notebooks.values()))


def present(stems: Iterable[str]) -> str:
    """The style sheet that lies beside the pages, and shows their links to these ones and to the index.

    A page hides those links by default, so one that is sent without its folder has none that lead nowhere.
    """
    links = [f'a.to-page[href^="{quote(stem)}.html"]' for stem in ("index", *stems)]
    return "".join(
        f"{link} {{ display: inline; }}\n{link} + .unlinked {{ display: none; }}\n" for link in links
    )


def place(stem: str) -> str:
    """Where a notebook stands in the workbook, whatever number its file has."""
    return f"Chapter {CHAPTERS.index(stem) + 1}" if stem in CHAPTERS else "Appendix"


def in_reading_order(stems: Iterable[str]) -> list[str]:
    """The chapters, and then the appendices."""
    return sorted(stems, key=lambda stem: CHAPTERS.index(stem) if stem in CHAPTERS else len(CHAPTERS))


def _part(notebook: NotebookNode, stem: str | None, renderer: Renderer) -> dict[str, Any]:
    """What a page or the book shows of a notebook."""
    exporter = HTMLExporter(
        template_name="basic",
        template_file="cells.jinja",
        extra_template_paths=[str(TEMPLATES)],
        filters={"prose": renderer.to_html},
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        config=Config(NbConvertBase={"display_data_priority": [*_PRIORITY, "text/plain"]}),
    )
    terms = glossary.terms(notebook)
    exporter.environment.globals.update(terms=terms)
    cells = exporter.from_notebook_node(notebook)[0]
    return {"stem": stem, "notebook": notebook, "cells": cells, "headings": renderer.headings, "terms": terms}


def _render(template: str, **names: Any) -> str:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(TEMPLATES), trim_blocks=True)
    templates.filters |= {"prose": Renderer().to_html, "title": title, "finding": finding}
    templates.filters |= {"outputs": outputs, "place": place}
    templates.globals |= {"chapters": CHAPTERS, "code_style": _CODE_STYLE}
    return templates.get_template(template).render(names)


def title(notebook: NotebookNode) -> str:
    """The notebook's first top-level heading, as Markdown."""
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    return next(iter(re.findall(r"(?m)^# +(.+)", prose)), "")


def is_answer(output: NotebookNode) -> bool:
    return str(output.get("metadata", {}).get("returnscan", {}).get("role")).split()[0] == "answer"


def answer(notebook: NotebookNode) -> str:
    """The notebook's whole answer, as Markdown."""
    return next((output.data["text/markdown"] for output in filter(is_answer, outputs(notebook))), "")


def finding(notebook: NotebookNode) -> str:
    """The first sentence of the notebook's answer, as Markdown."""
    sentence = re.match(r"(?s).*?(?:[.!?]\**(?=\s+[^a-z\s(])|(?=\n\n)|$)", answer(notebook).strip())
    return " ".join(sentence[0].split()).replace("**", "") if sentence else ""
