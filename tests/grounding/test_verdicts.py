"""Which sentences of a reply the documents support."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import attnshare
from attnshare.grounding import reader, verdicts
from attnshare.grounding.documents import Documents
from attnshare.grounding.fitted import fitted
from attnshare.grounding.reader import Passage, SentenceReading
from attnshare.grounding.rules import is_english, ruling
from attnshare.grounding.verdicts import Claims, groundings
from experiments.support.rates import RESULTS, by_reply
from tests.browser import assert_fits_a_phone_in_the_dark

POLICY = (
    "Refunds are paid within 5 working days. They go to the card that was used for the order.",
    "The shop was founded by Maria Keller in March 1998. It sells kitchen knives with wooden handles.",
)
QUESTION = "How long does a refund take?"
RIGHT, WRONG = "Refunds are paid within 5 working days.", "Refunds are paid within 14 working days."


@pytest.mark.parametrize(
    ("sentence", "verdict"),
    [
        ("Here is what the passages say:", "no_claim"),
        ("Symptoms:", "no_claim"),
        ("I cannot answer from these passages.", "no_claim"),
        ("I hope this helps!", "no_claim"),
        (RIGHT, "supported"),
        ("refunds are paid within 5 working days", "supported"),
        (WRONG, "contradicted"),
        ("The shop was founded by Maria Keller in March 2004.", "contradicted"),
        ("The shop was founded by Maria Keller in June 1998.", "contradicted"),
        ("The shop was founded by Peter Brandt in March 1998.", "contradicted"),
        ("Refunds are paid within five working days.", "supported"),
        ("I cannot answer from these passages, but refunds usually take a month.", None),
        ("Yes, it is dishwasher safe.", None),
    ],
)
def test_the_rules_settle_only_what_is_sure(sentence, verdict):
    assert ruling(sentence, Documents(POLICY)) == verdict


def test_a_number_from_another_sentence_contradicts_unless_that_one_is_as_close():
    refunds, albums = "Refunds are paid within 5 working days, to the card.", "Albums are sent within 14 working days."
    assert ruling(WRONG, Documents([albums, refunds])) == "contradicted"
    assert ruling(WRONG, Documents(["Refunds are now paid within 14 working days.", refunds])) is None


@pytest.fixture
def read(monkeypatch):
    """Stand in for the reader, and list the passages that it is given."""
    passages = []

    def read_passages(asked):
        passages.extend(asked)
        return [[SentenceReading(np.zeros(2), np.full((2, 270), 0.2), []) for _ in one.sentences] for one in asked]

    monkeypatch.setattr(verdicts, "has_reader", lambda: True)
    monkeypatch.setattr(verdicts, "read_passages", read_passages)
    monkeypatch.setattr(verdicts, "count_tokens", lambda text: len(text.split()))
    return passages


def logged(folder, replies, **options):
    rows = [{"question": f"{QUESTION} ({n})", "documents": POLICY, "said": text} for n, text in enumerate(replies)]
    return attnshare.probe(folder, data=rows, fields={"reply": "said"}, **options)


def test_logged_replies_get_verdicts_and_the_gate_goes_by_them(folder, read, cli):
    old = logged(folder, [f"Here is what the passages say:\n{RIGHT} {RIGHT}\n\n(Passage 2)", RIGHT, RIGHT], out="old")
    new = logged(folder, [RIGHT, WRONG, RIGHT], out="new").sort_values("question")
    found = old.sort_values("question").sentence_verdicts.iloc[0]
    assert [verdict for verdict in found if verdict != "no_claim"] == ["supported"] * 2 and found[0] == "no_claim"
    assert not read and new.unsupported_sentences.tolist() == [0, 1, 0] and new.risk.argmax() == 1
    assert list(new.sentence_passages.iloc[1]) == [RIGHT]
    assert attnshare.summarize("new")["questions"].output[0] == WRONG

    status, out, _ = cli("compare", "old", "new", "--fail-if-worse", 5, "--out", "page.html")
    assert status == 1 and "1 became unsupported" in out and fitted().rates in out
    assert f"<mark>{WRONG}</mark>" in Path("page.html").read_text(encoding="utf-8")
    assert cli("compare", "new", "old", "--fail-if-worse", 5)[0] == 0
    assert "confidence" not in cli("fit", "new", "--all")[1].lower()


def test_the_report_opens_an_unsupported_sentence_beside_its_passage(folder, read, visit):
    logged(folder, [RIGHT, f"{RIGHT} {WRONG}", RIGHT], out="run")
    page = visit(attnshare.report("run", out="report.html"))
    assert "unsupported" in page.inner_text("#rows tbody tr >> nth=0")
    page.get_by_role("link", name="Open these trials").click()
    page.wait_for_selector("text=1 of 3 trials match")
    page.get_by_role("button", name="Open").click()
    assert page.inner_text("#sentences mark") == WRONG and RIGHT in page.inner_text("#sentences .card >> nth=1")
    assert page.inner_text("#rates") == fitted().rates
    assert_fits_a_phone_in_the_dark(page)


def test_without_its_text_a_run_keeps_the_verdicts_and_no_passage(folder, read, tmp_path):
    trials = logged(folder, [WRONG], keep_outputs=False, out=tmp_path)
    assert list(trials.sentence_verdicts[0]) == ["contradicted"]
    assert "Refunds" not in pd.read_parquet(tmp_path / "trials").to_json()


def test_long_documents_are_narrowed_to_what_is_nearest_and_that_is_said(read, caplog):
    filler = tuple(f"It is said that the tide at pier {n} was low on that day." for n in range(900))
    (found,) = groundings([Claims(QUESTION, (*filler, *POLICY), ("A refund takes about a week of working days.",))])
    shown = " ".join(read[0].documents)
    assert found.is_narrowed and "nearest each sentence" in caplog.text
    assert RIGHT in shown and len(shown.split()) <= verdicts.DOCUMENT_TOKENS


@pytest.mark.parametrize(
    "text", ["Die Erstattung wird nicht vor dem Ende der Woche gezahlt.", "退款将在五个工作日内支付。"]
)
def test_another_language_gets_no_verdict_and_a_reason(read, caplog, text):
    assert not is_english(text) and groundings([Claims("?", (text,), (text,))]) == [None]
    assert "not in English" in caplog.text


def test_the_rates_that_are_shown_are_those_of_the_stored_held_out_replies():
    rates = by_reply(pd.read_csv(RESULTS).query("way == 'as shipped' and kind == 'qa'"))
    assert (fitted().found, fitted().false_alarms) == pytest.approx((rates["found"], rates["false_alarms"]), abs=1e-3)


@pytest.mark.hub
def test_the_reader_gives_eager_attention_and_tells_an_invention_from_a_paraphrase():
    sentences = ("A refund is paid to your card within 5 working days.", "Yes, the knives are dishwasher safe.")
    ((first, second),) = reader.read_passages([Passage(QUESTION, POLICY, sentences)])
    tokenizer, model = reader.SENTENCE_READER.load()
    pieces = [reader.OPENING, "\n\n".join(POLICY), reader.ASKING.format(question=QUESTION), " ".join(sentences)]
    ids = [tokenizer.encode(piece, add_special_tokens=False, split_special_tokens=False) for piece in pieces]
    eager = type(model).from_pretrained(model.name_or_path, attn_implementation="eager", dtype=torch.float32)
    with torch.no_grad():
        attention = torch.cat(eager(torch.tensor([sum(ids, [])]), output_attentions=True).attentions, dim=1)[0]
    expected = attention[:, -len(ids[3]) - 1 : -1, len(ids[0]) : len(ids[0]) + len(ids[1])].sum(-1).T
    np.testing.assert_allclose(np.concatenate([first.on_documents, second.on_documents]), expected, atol=1e-3)

    paraphrase, invention = groundings([Claims(QUESTION, POLICY, (sentence,)) for sentence in sentences])
    assert paraphrase.verdicts == ["supported"] and invention.risk > 2 * paraphrase.risk
