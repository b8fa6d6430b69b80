"""The pages in build/html, opened with networking off."""

import re
import shutil
from urllib.parse import unquote, urlsplit

import pytest

from returnscan import METHODS
from returnscan.runner import pages, parameters
from returnscan.workbook.context import places

HTML = places.build() / "html"
STEMS = [source.stem for source in parameters.notebooks()]
PROSE = """() => {
    const copy = document.querySelector("main").cloneNode(true);
    copy.querySelectorAll("pre, code, style").forEach(element => element.remove());
    return copy.textContent;
}"""


@pytest.fixture
def page(offline_page):
    return offline_page


@pytest.mark.parametrize("stem", ["index", "workbook", *STEMS])
def test_a_page_is_whole_on_its_own(page, stem, tmp_path):
    address = shutil.copy(HTML / f"{stem}.html", tmp_path / "attachment.html").as_uri()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)
    assert [url for url in requests if not url.startswith("data:") and "/present.css" not in url] == [address]
    if stem != "index":
        links = page.locator("a[href]").filter(visible=True).evaluate_all("all => all.map(a => a.href)")
        assert [link for link in links if not link.startswith((f"{address}#", "https:", "data:"))] == []

    assert re.findall(r"\\[a-zA-Z]+|\$[^$]{1,80}\$|[_^]\{", page.evaluate(PROSE)) == []
    assert re.findall(r"Traceback \(most recent|\w+Warning:", page.inner_text("main")) == []
    images = page.eval_on_selector_all("img", "all => all.map(image => [image.naturalWidth, image.alt])")
    assert images and all(width > 0 and alt and not alt.startswith("<Figure") for width, alt in images)
    assert all(word in page.inner_text("footer") for word in ("Page made on", "jax", "Commit"))

    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


@pytest.mark.parametrize("stem", ["index", *STEMS])
def test_links_resolve(page, stem):
    page.goto((HTML / f"{stem}.html").as_uri())
    links = {urlsplit(link) for link in page.eval_on_selector_all("a[href]", "all => all.map(a => a.href)")}
    local = [link for link in links if link.scheme == "file"]
    assert local
    assert page.locator(".to-page").filter(visible=False).count() == 0
    assert page.locator(".unlinked").filter(visible=True).count() == 0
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


def test_chapters_are_numbered_in_the_order_for_reading(page):
    page.goto((HTML / "index.html").as_uri())
    assert page.locator(".card h3 span").all_inner_texts() == list("1234567")
    page.locator(".card").nth(3).click()
    assert page.locator("main .kicker").text_content() == "Chapter 4"
    assert page.locator("h1").inner_text() == "Is yours right?"
    assert page.locator(".onward a").last.inner_text().startswith("Chapter 5")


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


@pytest.mark.parametrize("stem", STEMS)
def test_a_page_defines_its_terms_and_writes_numbers_as_people_do(page, stem):
    page.goto((HTML / f"{stem}.html").as_uri())
    page.get_by_label("Show code").uncheck()
    text, defined = page.inner_text("main"), page.locator(".terms dt").all_inner_texts()
    quoted = page.locator("main code").filter(visible=True).all_inner_texts()
    used = [word for word in ("tape", "GAE", "rlax") if re.search(rf"\b{word}\b", text)]
    assert {*used, *(method for method in METHODS if method in quoted)} <= set(defined)
    assert ("Timings shown" in page.inner_text("footer")) == ("How times were measured" in text)
    assert re.findall(r"\S*\d[eE][-+]\d\S*", text) == []
    assert "XLA tree" not in text


def test_the_book_holds_every_page_and_its_links_stay_in_it(page):
    page.goto((HTML / "workbook.html").as_uri())
    parts = page.eval_on_selector_all("article", "all => all.map(part => part.id)")
    assert parts[: len(pages.CHAPTERS)] == list(pages.CHAPTERS) and sorted(parts) == STEMS
    ids = page.eval_on_selector_all("[id]", "all => all.map(element => element.id)")
    links = page.eval_on_selector_all("a[href]", "all => all.map(a => a.getAttribute('href'))")
    inner = [unquote(link) for link in links if not link.startswith(("https://", "data:"))]
    assert len(inner) > 100
    assert [link for link in inner if link[0] != "#" or ids.count(link[1:]) != 1] == []


@pytest.mark.parametrize(
    ("stem", "label"), [("01_start", "after_round"), ("02_operator", "after_round"), ("14_explore", "lam")]
)
@pytest.mark.parametrize("width", [390, 1280])
def test_the_reader_moves_a_picture_without_a_script(browser, stem, label, width):
    options = {"offline": True, "java_script_enabled": False, "viewport": {"width": width, "height": 800}}
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.goto((HTML / f"{stem}.html").as_uri())
        frames = page.get_by_role("radiogroup", name=label).first
        shown, seen = frames.locator("img").filter(visible=True), set()
        frames.locator("label").first.click()
        for _ in range(count := frames.locator("label").count()):
            assert shown.count() == 1
            seen.add(shown.screenshot())
            page.keyboard.press("ArrowRight")
        assert len(seen) == count >= 5
