"""The pages and the view of a reply, in a real browser."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import attnshare
from attnshare.inspection import conflicts
from attnshare.pages.view import reply_view
from tests.browser import MARKUP, assert_fits_a_phone_in_the_dark
from tests.samples import simulated


def shaded(view):
    return view.locator(".prompt span").evaluate_all(
        "all => all.filter(s => getComputedStyle(s).backgroundColor.slice(-4) != ', 0)').map(s => s.textContent)"
    )


def test_the_reports_first_screen_has_a_line_for_each_model_and_folds_the_rest(tmp_path, visit):
    models = [MARKUP, "one/model", "another/model"]
    trials = pd.concat([simulated().assign(model=model) for model in models])
    page = visit(attnshare.report(trials, out=tmp_path / "report.html"))
    lines = page.locator("#headlines p").all()
    assert sorted(line.inner_text().rpartition(": with")[0] for line in lines) == sorted(models)
    assert all(line.bounding_box()["y"] < 600 for line in lines)
    assert page.locator("table:visible").count() == 1 and page.locator("img:visible").count() == 1
    assert "competing" in page.locator("dt").all_text_contents()
    assert_fits_a_phone_in_the_dark(page)
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == page.locator("figcaption").count() > 3


def test_a_needle_trial_shows_what_the_model_preferred_and_a_command_that_replays_it(folder, cli, visit):
    trials = attnshare.probe(folder, lengths=[64], conditions=["neutral"], trials=4, needles=2, out="my run")
    page = visit(attnshare.report("my run", out="report.html"))
    page.get_by_role("button", name="Open").first.click()
    page.reload()
    page.wait_for_selector("dialog[open]")
    worst = trials.loc[trials["loss"].idxmax()]
    facts = dict(zip(*(page.locator(f"#facts {tag}").all_inner_texts() for tag in ("dt", "dd")), strict=True))
    assert (facts["expected"], facts["the model preferred"]) == (str(worst["value"]), worst["preferred"])
    page.get_by_role("button", name="Copy").click()
    _, *arguments = shlex.split(page.evaluate("getSelection().toString()"))
    replayed = json.loads(cli(*arguments)[1])
    assert replayed["loss"] == pytest.approx(worst["loss"], abs=1e-4)


def test_failures_are_the_users_own_and_the_plot_says_what_it_leaves_out(folder, visit):
    documents = ["Bo sold it.", "It rains.", {"text": "Ada built it.", "is_gold": True}]
    rows = [{"question": f"Who built {n}?", "answer": "Ada", "documents": documents} for n in range(3)]
    attnshare.probe(folder, data=rows, fix=[without_gold], max_new_tokens=2, out="run")
    page = visit(attnshare.report("run", out="report.html"), "#failures")
    assert page.inner_text("#status").startswith("3 of 12 trials match. Click")
    page.get_by_label("asked").select_option("with a fix")
    assert "leaves out 3" in page.inner_text("#status") and "dropped the gold" in page.inner_text("#rows")
    page.reload()
    page.wait_for_selector("text=dropped the gold")
    page.get_by_role("link", name="Open these trials").first.click()
    page.wait_for_selector("text=3 of 12 trials match. Click")
    page.get_by_label("search the questions").fill(" built  2 ")
    assert page.inner_text("#status").startswith("1 of 12")
    assert_fits_a_phone_in_the_dark(page)


def without_gold(question, documents, scores):
    return documents[:2]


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
    page.wait_for_function("() => !location.hash.includes('trial=')")
    page.reload()
    page.wait_for_selector("td.mark:text('right')")
    with page.expect_download() as download:
        page.get_by_text("Save verdicts.csv").press("Enter")
    download.value.save_as(tmp_path / "verdicts.csv")
    judged = attnshare.judge(tmp_path / "run", verdicts=tmp_path / "verdicts.csv", out=tmp_path / "judged")
    page.evaluate("localStorage.clear()")
    page = visit(attnshare.report(tmp_path / "judged", out=tmp_path / "judged.html"))
    assert sorted(page.locator("td.mark").all_inner_texts()) == ["", "", "right"]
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


def test_a_comparison_shows_long_passages_a_lost_gold_and_the_missing_under_changed_ids(folder, visit):
    passage = f"{'In the long history of the harbour, ' * 4}the bridge was the work of Ada."
    old = [{"id": f"a{n}", "question": f"Who built {n}?", "answer": "Ada", "said": "Ada"} for n in range(3)]
    new = [row | {"id": f"b{n}", "said": "Bo", "documents": ["It rains."]} for n, row in enumerate(old[:2])]
    old, new = (
        attnshare.probe(folder, data=rows, fields={"reply": "said"})
        for rows in ([row | {"documents": [passage]} for row in old], new)
    )
    old = old.assign(source=passage[:80], source_sentence=passage)  # a random model's reply has no source
    attnshare.compare(old, new, out="page.html")
    page = visit(Path("page.html"))
    for words in ("the work of Ada", "no document holds the answer any more", "(id b1)", "Who built 2? (id a2)"):
        assert words in page.inner_text("body")
    assert_fits_a_phone_in_the_dark(page)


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
    page.keyboard.press("ArrowRight")
    page.locator(".prompt").click()
    assert page.get_attribute(".chosen", "data-step") == "1" and page.locator(".reply [tabindex='0']").count() == 1
    page.emulate_media(forced_colors="active")
    assert shaded(page)
    page.emulate_media(forced_colors="none")
    assert_fits_a_phone_in_the_dark(page)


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
