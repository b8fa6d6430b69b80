import re

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from returnscan import METHODS
from returnscan.runner import execution, glossary, pages, parameters
from returnscan.workbook.context import places

RUN = {"parameters": {"path": "<b>.csv"}, "versions": {"jax": "1"}, "profile": "quick", "commit": "abc123"}
SOURCES = sorted((places.shipped() / "notebooks").glob("*.ipynb"))


def notebook(prose, *outputs):
    cells = [new_markdown_cell(prose), new_code_cell("x", outputs=list(outputs))]
    return new_notebook(cells=cells, metadata={"returnscan": RUN})


def test_a_page_has_maths_contents_links_and_a_footer():
    prose = (
        "# T\n## Why $a_t$\n$a_1 * b_2$ and\n$$\n\\begin{align*} x &= 1 \\\\\n y &< 2 \\end{align*}\n$$\n\n"
    )
    prose += "`$code$` [next](02_b.ipynb#Answer) [docs](../docs/api.md) [paper](https://example.org/a)"
    printed = new_output("stream", name="stdout", text="<script>")
    body = pages.page(notebook(prose, printed), "01_a", ["01_a", "02_b"]).split("</style>")[1]
    assert body.count("<math") == 4 and "<mtable" in body and "<em>" not in body and "\\" not in body
    assert "<code>$code$</code>" in body
    assert set(re.findall(r'href="([^"]*)"', body)) == {
        *("present.css", "index.html", "#Why-at", "02_b.html#Answer", "02_b.html", "https://example.org/a")
    }
    assert "<script>" not in body and "<b>" not in body and "abc123" in body


def test_a_tag_folds_a_cell_and_its_text_does_not():
    cells = [new_code_cell("wb.show(figure)"), new_code_cell("assert x", metadata={"tags": ["folded"]})]
    page = pages.page(new_notebook(cells=cells, metadata={"returnscan": RUN}))
    assert re.findall(r'<details class="code"( open)?', page) == [" open", ""]


@pytest.mark.parametrize(
    ("answer", "finding"),
    [
        ("It is 1.5 times\nas fast. `auto` wins.", "It is 1.5 times as fast."),
        ("**Yes, as in Morad et al. (2024).** More.", "Yes, as in Morad et al. (2024)."),
        ("No full stop\n\nMore.", "No full stop"),
    ],
)
def test_the_finding_is_the_first_sentence(answer, finding):
    said = new_output("display_data", {"text/markdown": answer}, metadata={"returnscan": {"role": "answer"}})
    assert pages.finding(notebook("# T", said)) == finding


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
def test_each_notebook_follows_the_conventions(source, monkeypatch):
    monkeypatch.chdir(places.shipped())
    committed = nbformat.read(source, 4)
    prose = "\n".join(cell.source for cell in committed.cells if cell.cell_type == "markdown")
    assert pages.title(committed) and re.search("\n## (Answer|Findings)", prose)
    assert execution.outputs(committed) == []
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in committed.cells) == 1
    code = [
        (cell.source, cell.metadata.get("tags", [])) for cell in committed.cells if cell.cell_type == "code"
    ]
    for text, tags in code:
        measures = re.search(r"wb\.(stored|benchmark)\(|grid\.(gae|accumulated)\(|gains\.by_", text)
        assert ("measures" in tags) == bool(measures and "wb.timings_in(" not in text)
    assert any("folded" in tags for _, tags in code)
    for profile in places.PROFILES:
        assert parameters.plan([source], profile, {})[source]["device"] in ("cpu", "")
    links = re.findall(r"\]\((?!#|\w+:)([^)#\s]+)", re.sub(r"(?s)\$.*?\$|`.*?`", "", prose))
    assert [link for link in links if not (source.parent / link).exists()] == []


def test_every_profile_belongs_to_a_notebook():
    profiles = (places.shipped() / "data" / "profiles").glob("*/*")
    assert {path.name for path in profiles} <= {f"{source.stem}.yaml" for source in SOURCES}


def test_a_page_defines_what_its_prose_legends_and_definitions_use():
    figure = new_output(
        "display_data", {"text/plain": "alt"}, metadata={"returnscan": {"legend": ["chunked"]}}
    )
    found = {term.name for term in glossary.terms(notebook("# T\nGAE is associative.", figure))}
    assert {"GAE", "critic", "`chunked`"} <= found and not {"`associative`", "rlax"} & found


def test_every_method_is_in_the_glossary():
    names = {f"`{method}`" for method in ("auto", *METHODS)}
    assert names <= {term.name for term in glossary.terms(notebook(" ".join(names)))}


def test_links_in_the_book_lead_to_its_parts():
    first = notebook("# T\n## Answer\n[a](#Answer) [b](02_operator.ipynb#Answer) [c](02_operator.ipynb)")
    body = pages.book({"01_mine": first, "02_operator": notebook("# U\n## Answer")})
    links = re.findall(r'<a href="#([^"]*)">[abc]<', body)
    assert links == ["01_mine-Answer", "02_operator-Answer", "02_operator"]
    assert all(body.count(f'id="{link}"') == 1 for link in links)
    assert re.findall(r'<article id="(\w+)"', body) == ["02_operator", "01_mine"]
