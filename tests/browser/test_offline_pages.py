"""The pages in build/html, opened with networking off."""

import re
import shutil
from urllib.parse import unquote, urlsplit

import pytest

from returnscan.runner import parameters
from returnscan.workbook import places

HTML = places.build() / "html"
STEMS = [source.stem for source in parameters.notebooks()]
PROSE = """() => {
    const copy = document.querySelector("main").cloneNode(true);
    copy.querySelectorAll("pre, code, style").forEach(element => element.remove());
    return copy.textContent;
}"""


@pytest.fixture
def page(browser):
    with browser.new_context(offline=True) as context:
        yield context.new_page()


@pytest.mark.parametrize("stem", ["index", *STEMS])
def test_a_page_is_whole_on_its_own(page, stem, tmp_path):
    address = shutil.copy(HTML / f"{stem}.html", tmp_path / "attachment.html").as_uri()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)
    assert [url for url in requests if not url.startswith("data:")] == [address]

    assert re.findall(r"\\[a-zA-Z]+|\$[^$]{1,80}\$|[_^]\{", page.evaluate(PROSE)) == []
    assert re.findall(r"Traceback \(most recent|\w+Warning:", page.inner_text("main")) == []
    images = page.eval_on_selector_all("img", "all => all.map(image => [image.naturalWidth, image.alt])")
    assert images and all(width > 0 and alt and not alt.startswith("<Figure") for width, alt in images)
    assert all(word in page.inner_text("footer") for word in ("Hardware", "jax", "Commit"))

    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


@pytest.mark.parametrize("stem", ["index", *STEMS])
def test_links_resolve(page, stem):
    page.goto((HTML / f"{stem}.html").as_uri())
    links = {urlsplit(link) for link in page.eval_on_selector_all("a[href]", "all => all.map(a => a.href)")}
    local = [link for link in links if link.scheme == "file"]
    assert local
    for link in local:
        target = HTML / unquote(link.path).rsplit("/", 1)[1]
        assert target.as_uri() == f"file://{link.path}" and target.exists()
        if link.fragment:
            page.goto(link.geturl())
            assert page.locator(":target").count() == 1, link.geturl()


def test_the_index_gives_every_notebook_a_thumbnail_and_a_finding(page):
    page.goto((HTML / "index.html").as_uri())
    for stem in STEMS:
        card = page.locator(f'a[href="{stem}.html"]')
        assert card.locator("img").is_visible(), stem
        assert len(card.locator("p").inner_text().split()) > 5, stem


def test_maths_is_typeset_and_code_folds_away(page):
    page.goto((HTML / "02_operator.html").as_uri())
    base, script = page.locator("main msub").first.locator("> *").all()
    assert script.bounding_box()["y"] > base.bounding_box()["y"]

    shown = page.locator(".code pre").filter(visible=True)
    count = shown.count()
    page.locator(".code[open] summary").first.click()
    assert shown.count() == count - 1 > 0
    page.get_by_label("Show code").uncheck()
    assert shown.count() == 0
