"""The pages and the view of a reply, in a real browser."""

import shutil

import numpy as np
import pandas as pd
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
            page.on("pageerror", lambda error: pytest.fail(str(error)))
            page.goto(path.as_uri())
            if page.locator("#explorer").count():
                page.wait_for_selector("#rows tbody tr")
            assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
            assert page.title().startswith("attnshare") and MARKUP in page.inner_text("body")
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            return page

        yield open_page


def test_the_report_has_findings_first_and_its_figures_inside(tmp_path, visit):
    page = visit(attnshare.report(simulated().assign(model=MARKUP), out=tmp_path / "report.html"))
    assert page.locator("h2").all_inner_texts() == [
        "Findings",
        "Trials",
        "Terms",
        "Figures",
        "Fits and tables",
        "Record",
    ]
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 4 == page.locator("figcaption").count() and min(widths) > 500
    assert "competing" in page.locator("dt").all_inner_texts()


def test_the_report_of_a_whole_sweep_is_small_and_finds_the_failures_with_a_high_share(tmp_path, visit):
    rng, n = np.random.default_rng(0), 126_473
    trials = pd.DataFrame({"model": MARKUP, "share": rng.uniform(0.01, 1, n).round(3), "loss": rng.exponential(2, n)})
    trials = trials.assign(condition="competing", length=rng.choice([512, 2048], n), correct=trials["loss"] < 3)
    report = attnshare.report(trials, out=tmp_path / "report.html")
    page = visit(report)
    assert (
        report.stat().st_size < 10** 7
        and "126,473 of 126,473 trials match. The plot shows a sample" in page.inner_text("#status")
    )
    page.get_by_label("length").select_option(label="2,048")
    page.get_by_label("verdict", exact=False).first.select_option(label="wrong")
    page.get_by_label("share at least").fill("0.995")
    wanted = trials.query("length == 2048 and not correct and share >= 0.995")
    assert page.inner_text("#status").startswith(f"{len(wanted)} of") and page.locator(".point").count() == len(wanted)

    page.locator("#points").scroll_into_view_if_needed()
    box = page.locator(".point").first.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, delay=50)
    page.wait_for_selector("dialog[open]")
    assert f"{wanted['loss'].max():.3g}" in page.inner_text("#facts")


def test_a_page_without_room_for_every_trial_says_that_it_has_a_sample(tmp_path, visit, monkeypatch):
    monkeypatch.setattr("attnshare.pages.report.MOST_BYTES", 0)
    monkeypatch.setattr("attnshare.pages.report.LEAST_ROOM", 1500)
    page = visit(attnshare.report(simulated().assign(model=MARKUP), out=tmp_path / "report.html"))
    assert f"a random sample of the run's {len(simulated()):,} trials" in page.inner_text("#status")


def test_a_reader_finds_a_failure_by_keyboard_and_saves_a_verdict_that_judge_takes(folder, tmp_path, visit):
    rows = [
        {"question": question, "answer": "Ada", "documents": ["Ada built it.", MARKUP], "said": reply}
        for question, reply in (("Who built it?", "Ada"), (MARKUP, f"She did. {MARKUP}"), ("Who else?", "Bo"))
    ]
    attnshare.probe(folder, data=rows, fields={"reply": "said"}, out=tmp_path / "run")
    trials = attnshare.read_trials(tmp_path / "run").assign(model=MARKUP)
    page = visit(attnshare.report(trials, out=tmp_path / "report.html"))
    page.evaluate("location.hash = 'failures'")
    page.wait_for_selector("text=2 of 3 trials match")
    page.get_by_label("search the questions").press_sequentially("ONERROR")
    while page.evaluate("document.activeElement.textContent") != "Open":
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert (
        page.inner_text("#title") == MARKUP
        and MARKUP in page.inner_text("#prompt")
        and page.locator("#prompt .gold").count()
    )
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Escape")
    with page.expect_download() as download:
        page.get_by_text("Save verdicts.csv").press("Enter")
    download.value.save_as(tmp_path / "verdicts.csv")
    judged = attnshare.judge(tmp_path / "run", verdicts=tmp_path / "verdicts.csv")
    assert judged["correct"].tolist() == [True, True, False] and page.title().startswith("attnshare")


def test_a_comparison_sets_two_replies_side_by_side(folder, tmp_path, visit):
    row = {"question": MARKUP, "answer": "Ada", "documents": ["Ada built it."]}
    old, new = (
        attnshare.probe(folder, data=[row | {"said": said}], fields={"reply": "said"}) for said in ("Ada", MARKUP)
    )
    attnshare.compare(old, new, out=tmp_path / "page.html")
    left, right = visit(tmp_path / "page.html").locator(".card").all()
    assert (
        left.bounding_box()["y"] == right.bounding_box()["y"]
        and "Ada" in left.inner_text()
        and MARKUP in right.inner_text()
    )


def test_an_inspection_shades_the_prompt_and_sets_a_conflict_side_by_side(folder, tmp_path, visit, monkeypatch):
    monkeypatch.setattr(conflicts, "CHANGED_ANSWER", -1e9)  # nothing is an answer to a random model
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
