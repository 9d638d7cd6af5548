"""The pages and the view of a reply, in a real browser."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import attnshare
from attnshare.inspection import conflicts
from attnshare.pages.view import reply_view
from tests.samples import simulated

MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"


def shaded(view):
    return view.locator(".prompt span").evaluate_all(
        "all => all.filter(s => getComputedStyle(s).backgroundColor.slice(-4) != ', 0)').map(s => s.textContent)"
    )


@pytest.fixture
def visit():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: requests.append(request.url))

        def open_page(path):
            page.goto(path.as_uri())
            assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
            assert page.title().startswith("attnshare") and MARKUP in page.inner_text("body")
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            return page

        yield open_page


def test_the_report_has_findings_first_and_its_figures_inside(tmp_path, visit):
    page = visit(attnshare.report(simulated().assign(model=MARKUP), out=tmp_path / "report.html"))
    assert page.locator("h2").all_inner_texts() == ["Findings", "Terms", "Figures", "Fits and tables", "Record"]
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 4 == page.locator("figcaption").count() and min(widths) > 500
    assert "competing" in page.locator("dt").all_inner_texts()


def test_an_inspection_shades_the_prompt_and_sets_a_conflict_side_by_side(folder, tmp_path, visit, monkeypatch):
    monkeypatch.setattr(conflicts, "LEAST_BEARING", -1e9)  # nothing is relevant to a random model
    monkeypatch.setattr(conflicts, "OF_STRONGEST", float("nan"))
    chunks = [{"id": f"{MARKUP}{n}", "title": MARKUP, "text": f"The code is {n}. {MARKUP}"} for n in (11, 22)]
    attnshare.inspect(chunks, question=MARKUP, model=folder, out=tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    left, right = (card.bounding_box() for card in page.locator(".card").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]
    assert page.locator("mark").all_inner_texts() == ["11", "22"]
    assert "%" in page.inner_text(".scale") and page.inner_text("li >> nth=1").startswith("Source:")
    at_rest = shaded(page)
    page.locator(".reply span").first.focus()
    assert len(at_rest) > 3 and shaded(page) != at_rest


def test_pointing_at_a_token_of_the_reply_shades_what_it_attended_to(tmp_path, visit):
    tokens = ["<s>", MARKUP, "</script>", *(f" w{number}" for number in range(8000))]
    attention = np.full((2, len(tokens)), 1e-7)
    attention[:, 0], attention[0, 10], attention[1, 7000] = 0.5, 0.4, 0.1
    view = reply_view(tokens, [" one", MARKUP], attention, [-0.1, -0.2])
    (tmp_path / "view.html").write_text(f"<meta charset=utf-8><title>attnshare</title>{view}{view}", encoding="utf-8")
    page = visit(tmp_path / "view.html")
    first, second = page.locator(".attnshare-view").all()
    assert second.locator(".prompt").text_content() == "".join(tokens) and len(view) < 2 * len("".join(tokens))
    assert shaded(second) == [" w7", " w6997"]
    second.locator(".reply span").nth(1).hover()
    assert shaded(second) == [" w6997"] and "10.0% of the heads" in second.locator(".scale").inner_text()
    assert second.locator(".prompt").evaluate("prompt => prompt.scrollTop") > 1000
    assert shaded(first) == [" w7", " w6997"]
