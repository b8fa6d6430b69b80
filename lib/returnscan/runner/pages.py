"""Executed notebooks as single HTML files that need no network and no script."""

import html
import re
from pathlib import Path
from typing import Any

import jinja2
from latex2mathml.converter import convert
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from nbformat import NotebookNode
from pygments.formatters import HtmlFormatter
from traitlets.config import Config

from returnscan.runner.execution import outputs

TEMPLATES = Path(__file__).parent / "templates"
_CODE_STYLE = "\n".join(HtmlFormatter(style="default").get_token_style_defs(".highlight"))
_PRIORITY = ["image/png", "text/markdown", "text/latex", "text/html", "image/svg+xml", "image/jpeg"]


class _Renderer(IPythonRenderer):
    """Jupyter's Markdown, with maths as MathML and links that lead to pages instead of notebooks."""

    def __init__(self, pages: list[str]) -> None:
        super().__init__(escape=False)
        self.pages = pages
        self.headings: list[tuple[int, str, str]] = []

    def inline_math(self, body: str) -> str:
        return _mathml(body, "inline")

    def block_math(self, body: str) -> str:
        return f'<span class="equation">{_mathml(body, "block")}</span>'

    def latex_environment(self, name: str, body: str) -> str:
        return self.block_math(rf"\begin{{{name}}}{body}\end{{{name}}}")

    def heading(self, text: str, level: int, **attrs: Any) -> str:
        anchor = "-".join(html.unescape(re.sub(r"<[^>]+>", "", text)).split())  # as JupyterLab names it
        while anchor in (known for _, known, _ in self.headings):
            anchor += "-"
        self.headings.append((level, anchor, text))
        return f'<h{level} id="{html.escape(anchor)}">{text}</h{level}>\n'

    def link(self, text: str, url: str, title: str | None = None) -> str:
        if re.match(r"#|\w+:", url):
            return super().link(text, url, title)
        path, mark, anchor = url.partition("#")
        if path.endswith(".ipynb") and Path(path).stem in self.pages:
            return super().link(text, f"{Path(path).stem}.html{mark}{anchor}", title)
        return text  # a file of the repository, which does not travel with the page

    def to_html(self, source: str, attachments: Any = None) -> str:
        self.attachments = attachments or {}
        markup = MarkdownWithMath(self).render(source)
        return markup.replace("<table>", '<div class="table"><table>').replace("</table>", "</table></div>")


def page(notebook: NotebookNode, stem: str | None = None, siblings: list[str] | None = None) -> str:
    """One notebook as a page. Without `siblings` it stands alone: no links to other pages, code folded."""
    renderer = _Renderer(siblings or [])
    exporter = HTMLExporter(
        template_name="basic",
        template_file="page.jinja",
        extra_template_paths=[str(TEMPLATES)],
        filters={"prose": renderer.to_html},
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        config=Config(NbConvertBase={"display_data_priority": [*_PRIORITY, "text/plain"]}),
    )
    names = {"stem": stem, "siblings": siblings or [], "headings": renderer.headings, "style": _CODE_STYLE}
    exporter.environment.globals.update(names)
    return exporter.from_notebook_node(notebook)[0]


def index(notebooks: dict[str, NotebookNode]) -> str:
    """The front page: each notebook's title, first figure and finding."""
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(TEMPLATES), trim_blocks=True)
    templates.filters |= {"prose": _Renderer([]).to_html, "title": title, "finding": finding}
    templates.filters |= {"outputs": outputs, "is_disturbed": is_disturbed}
    return templates.get_template("index.jinja").render(notebooks=notebooks)


def title(notebook: NotebookNode) -> str:
    """The notebook's first top-level heading, as Markdown."""
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    return next(iter(re.findall(r"(?m)^# +(.+)", prose)), "")


def finding(notebook: NotebookNode) -> str:
    """The first sentence of the notebook's answer, as Markdown."""
    answers = (o for o in outputs(notebook) if o.get("metadata", {}).get("returnscan") == {"role": "answer"})
    answer = next((output.data["text/markdown"] for output in answers), "")
    sentence = re.match(r"(?s).*?(?:[.!?]\**(?=\s+[^a-z\s(])|(?=\n\n)|$)", answer.strip())
    return " ".join(sentence[0].split()).replace("**", "") if sentence else ""


def is_disturbed(facts: Any) -> bool:
    """Whether a notebook was given a disturbed table."""
    return any("DISTURBED" in line for line in facts.timings)


def _mathml(tex: str, display: str) -> str:
    # A prime's glyph is small and raised already; as a superscript it would all but vanish.
    primed = re.sub(r"(\\[a-zA-Z]+|[a-zA-Z])'(?![a-zA-Z'^])", "{\\1\\\\text{\N{PRIME}}}", tex.strip())
    try:
        return convert(primed, display=display)
    except Exception as error:  # latex2mathml's errors share no base class
        raise ValueError(f"cannot typeset {' '.join(tex.split())!r}: {type(error).__name__}") from None
