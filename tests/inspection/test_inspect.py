import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import attnshare
from attnshare.inspection import conflicts, copies
from attnshare.model import retrieval_heads
from attnshare.prompt import Prompt, Reads, indices
from attnshare.question import Document, Question, span_name
from attnshare.questions.prompts import scoring_prompt
from attnshare.questions.source import find_support
from attnshare.questions.style import REPLY_TOKENS, Style
from attnshare.readers.documents.chunks import read_chunks
from attnshare.reading import Reading, Steps
from attnshare.rounds import run_to_end
from tests.models import batch, eager, generated, tiny, tiny_tokenizer
from tests.samples import write_lines

NOTES = Path(__file__).parents[2] / "examples/notes"
CHUNKS = [
    {"id": key, "title": key, "text": f"The code of the {key} is {i}."}
    for i, key in enumerate(["apple", "river", "stone"])
]


def knocked_out(model, ids, reply, tokens):
    """The reply's log-probability, with these tokens hidden from the last query token on."""
    n = len(ids) + len(reply)
    mask = torch.full((n, n), -1e9, device=model.device).triu(1)
    mask[len(ids) - 1 :, tokens] = -1e9
    with torch.no_grad():
        logits = model(batch(ids + reply), attention_mask=mask[None, None]).logits[0, len(ids) - 1 : -1]
    return float(logits.log_softmax(-1)[range(len(reply)), reply].sum())


def test_answer_support_shares_and_loss_follow_from_the_model(folder, tokenizer, engine, monkeypatch):
    monkeypatch.setattr("attnshare.questions.source.SUFFICES", np.inf)
    monkeypatch.setattr("attnshare.questions.source.FEWEST_TRACED", REPLY_TOKENS)
    found = attnshare.inspect(CHUNKS, question="the code of the river", answer="1", model=folder, dtype="float32")
    style, chunks = Style(tokenizer, True), tuple(read_chunks(CHUNKS))
    tokens = tokenizer.tokens(style.write(Question(found.question, chunks)))
    reply = generated(engine.model, tokens.ids, REPLY_TOKENS)
    assert found.answer == tokenizer.decode(reply).strip() and not found.correct
    whole, *without = (
        knocked_out(engine.model, tokens.ids, reply, indices(tokens.spans.get(span_name(i), ()))) for i in "x012"
    )
    np.testing.assert_allclose(found.chunks.support, whole - np.array(without), atol=2e-3)
    assert found.source == CHUNKS[np.argmin(without)]["id"]

    versions = (Question(found.question, some) for some in (chunks, *((chunk,) for chunk in chunks)))
    own = found._answer.question.own_words
    prompts = (scoring_prompt(version, style, [own.answer or "1"], own.opening) for version in versions)
    long, *shorts = (eager(engine.model, prompt)[0] for prompt in prompts)
    assert found.loss == pytest.approx(shorts[1] - long, abs=1e-4)

    prompts = []
    for text in (found.question, "N/A"):
        tokens = tokenizer.tokens(style.write(Question(text, chunks)))
        (rows,) = tokens.spans.pop("question")
        assert tokenizer.decode([tokens.ids[i] for i in rows]).strip() == text
        prompts.append(Prompt("p", tokens.ids, tokens.spans, reads=Reads(rows=rows)))
    top = tuple(np.transpose(retrieval_heads.rank_heads(tokenizer, engine.read)[:8]))
    asked, prior = (np.array([m[top].mean() for m in eager(engine.model, p, (4,))[2].values()]) for p in prompts)
    excess = np.maximum(asked - prior, 0.01 * asked)
    np.testing.assert_allclose(found.chunks.share, excess / excess.sum(), atol=1e-3)

    monkeypatch.setattr(retrieval_heads, "rank_heads", lambda *_: pytest.fail("the heads were not cached"))
    assert attnshare.inspect(CHUNKS, question=found.question, model=folder, dtype="float32").answer == found.answer


@pytest.mark.parametrize(
    ("needed", "nats", "source"), [("1", [0, 9, 0], 1), ("02", [9, 0, 9], 0), ("", [0, 0, 0], None)]
)
def test_two_chunks_that_say_the_same_do_not_hide_each_other(tokenizer, needed, nats, source):
    tokens = tokenizer.tokens(Style(tokenizer, True).write(Question("why", tuple(read_chunks(CHUNKS)))))
    starts = [tokens.spans[span_name(name)][0].start for name in needed]

    def reader(prompt: Prompt):  # it needs any one of these chunks
        lost = starts and set(starts) <= set(indices(prompt.spans.get("out", ())).tolist())
        return Reading((-9.0 * bool(lost),), (True,), {}, (0,), token_log_probs=(-9.0 * bool(lost),))

    steps = Steps({}, np.ones((1, 999)), None)
    replied = Reading((), (), {}, (0,), decoded=tokenizer.alone("a"), decoded_log_probs=(0.0,), steps=steps)
    spans = {place: tokens.spans[span_name(place)] for place in range(3)}
    step = find_support(
        Question("why"), Prompt("p", tokens.ids), replied, replied.decoded, spans, tokenizer, by_sentence=False
    )
    found = run_to_end(step, lambda prompts: list(map(reader, prompts)))
    assert (list(found.nats.values()), found.source) == (nats, source)


@pytest.mark.parametrize("chat", [False, True])
def test_a_prompt_of_ones_own_is_taken_as_it_is(folder, tokenizer, engine, cli, chat):
    text = "The apple is 1.\nIt is red.\n\nThe river is 2.\n\nQuestion: what is the river?\nAnswer:"
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]
    path = Path("p.json" if chat else "p.txt")
    path.write_text(json.dumps(messages) if chat else text + "\n")
    found = json.loads(
        cli("inspect", "--prompt", path, "--model", folder, "--dtype", "float32", "--answer", "2", "--json")[1]
    )
    hf_tokenizer = tokenizer.tokenizer
    ids = (hf_tokenizer.apply_chat_template(messages, add_generation_prompt=True) if chat else hf_tokenizer(text))[
        "input_ids"
    ]
    assert found["answer"] == tokenizer.decode(generated(engine.model, ids, REPLY_TOKENS)).strip()
    expected = ["message 1", "message 2.1", "message 2.2"] if chat else ["paragraph 1", "paragraph 2"]
    assert [chunk["id"] for chunk in found["chunks"]] == expected and found["question"] == "what is the river?"
    if chat:
        assert attnshare.inspect(path, model=folder, dtype="float32").answer == found["answer"]


def test_many_questions_share_the_documents_and_get_a_row_each(folder, tmp_path):
    model, questions = attnshare.Model(folder, dtype="float32"), ["the apple", "the river", "the stone"]
    chunks = [chunk | {"text": chunk["text"] * 30} for chunk in CHUNKS]
    attnshare.inspect(CHUNKS, question="warm", model=model)
    start = model.engine.runner.tokens_run
    apart = [attnshare.inspect(chunks, question=question, model=model) for question in questions]
    middle = model.engine.runner.tokens_run
    (tmp_path / "q.txt").write_text("\n\n".join(questions))
    rows = attnshare.inspect(chunks, questions=tmp_path / "q.txt", model=model, out=tmp_path / "rows.csv")
    assert list(rows.answer) == [result.answer for result in apart] and list(rows.source) == [
        result.source for result in apart
    ]
    saved = (middle - start) - (model.engine.runner.tokens_run - middle)
    assert saved > 2 * len(apart[0]._answer.tokens.ids) and len(pd.read_csv(tmp_path / "rows.csv")) == 3


def test_nothing_compared_is_no_all_clear(folder, cli):
    Path("one.txt").write_text("The code is 1.")
    assert "not checked" in cli("inspect", "one.txt", "--question", "why", "--model", folder)[1]


def test_a_copys_changed_words_are_tried_alone_and_from_a_word_earlier():
    text = "The old stone bridge over the river opened on 4 {} 1911 under {}."
    one, other = (Document(None, "", text.format(*facts)) for facts in (("June", "Otto Rask"), ("May", "Ada Varn")))
    assert copies.changes_between("when", one, other) == [
        "June",
        "4 June",
        "Otto",
        "under Otto",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--write", "c.jsonl"], "among the inputs"),
        (["--write", "x.txt"], "must be a file named .jsonl or .csv"),
        (["--prefer", "titel"], "Did you mean 'title'"),
        (["--keep", "0"], "keep must be"),
        (["--question", "a\udcff"], "not UTF-8"),
        (["--prompt", "long.txt"], "not both"),
        (["long.txt"], "has a 2,048-token window"),
    ],
)
def test_mistakes_are_refused_and_inputs_left_alone(folder, cli, arguments, message):
    before = write_lines(Path("c.jsonl"), CHUNKS).read_bytes()
    Path("long.txt").write_text("apple " * 3000)
    status, _, errors = cli("inspect", "c.jsonl", "--question", "why", "--model", folder, *arguments)
    assert status == 2 and message in errors and Path("c.jsonl").read_bytes() == before


def test_markup_stays_text_in_the_terminal(folder, cli):
    write_lines(Path("c.jsonl"), [{"id": "[bold]a[/bold]", "title": "\x1b[2J[/oops]", "text": "one"}, {"text": "two"}])
    status, output, _ = cli("inspect", "c.jsonl", "--question", "why", "--model", folder)
    assert status == 0 and "[bold]a[/bold]" in output and "[/oops]" in output and "\x1b" not in output


@pytest.mark.hub
def test_an_old_and_a_new_config_conflict_only_where_the_question_meets_their_difference(cli):
    shutil.copytree(NOTES, "notes")
    question = "What is the request timeout of the payment gateway?"
    found = json.loads(
        cli("inspect", "notes", "--question", question, "--answer", "75 seconds", "--json", "--write", "out.jsonl")[1]
    )
    assert found["loss"] > 0 and not found["correct"]
    assert (found["source"], found["sentence"]) == ("gateway-2024.yaml", "request_timeout_seconds: 30")
    assert [chunk["id"] for chunk in found["chunks"]] == sorted(path.name for path in NOTES.iterdir())
    assert max(found["chunks"], key=lambda chunk: chunk["share"])["id"].startswith("gateway")
    assert found["conflicts"] == [["gateway-2024.yaml", "gateway-2025.yaml"]]
    assert json.loads(Path("out.jsonl").read_text().splitlines()[0])["conflicts_with"]
    assert attnshare.inspect("notes", question="Which region does the payment gateway run in?").conflicts == []


@pytest.fixture(scope="module")
def real():
    return attnshare.Model()


TIMEOUT = (
    "What is the request timeout of the payment gateway?",
    "Requests to the payment gateway time out after 30 seconds.",
)
LEAD = (
    "Who leads the search team in Marlow?",
    "The search team in Marlow is led by Priya Raman, who joined last year.",
)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("question", "one", "other", "verdict"),
    [
        (
            *TIMEOUT,
            "As of last spring, the payment gateway request timeout is 75 seconds for every client.",
            "conflict",
        ),
        (*TIMEOUT, "As of last spring, the payment gateway request timeout is 30 seconds for every client.", "none"),
        (*LEAD, "Since the reorganisation, Tom Okafor leads the search team at our Marlow office.", "conflict"),
        (*LEAD, "Lunch in Marlow comes from Okafor, and every team should search the menu early.", "none"),
        ("退款期限是多少天？", "本店的退款期限是30天，请保留收据。", "本店的退款期限是14天，请保留收据。", "conflict"),
        ("كم عدد سكان المدينة؟", "يبلغ عدد سكان المدينة ٥٠٠٠ نسمة.", "يبلغ عدد سكان المدينة ٩٠٠٠ نسمة.", "possible"),
    ],
)
def test_chunks_conflict_only_if_they_give_different_answers(real, question, one, other, verdict):
    step = conflicts.find_conflicts(
        Question(question, tuple(read_chunks([{"text": one}, {"text": other}]))), real.prompt_tokenizer
    )
    found = run_to_end(step, real.engine.read)
    assert (len(found.groups), len(found.possible)) == (verdict == "conflict", verdict == "possible")


@pytest.mark.hub
def test_a_possible_conflict_is_shown_apart_from_the_conflicts(real, monkeypatch):
    monkeypatch.setattr(conflicts, "SURE", 1e9)
    question, old = TIMEOUT
    new = "As of last spring, the payment gateway request timeout is 75 seconds for every client."
    found = attnshare.inspect([{"id": "old", "text": old}, {"id": "new", "text": new}], question=question, model=real)
    assert "Possible conflict: old, new" in str(found) and not found.conflicts


def test_of_many_chunks_only_those_that_the_reply_attends_to_are_knocked_out(folder, monkeypatch, cli):
    monkeypatch.setattr("attnshare.questions.source.MOST_KNOCKED_OUT", 2)
    write_lines(Path("c.jsonl"), [{"text": f"The code is {i}."} for i in range(6)])
    flags = ["c.jsonl", "--question", "why", "--model", folder]
    supports = [chunk["support"] for chunk in json.loads(cli("inspect", *flags, "--json")[1])["chunks"]]
    assert supports.count(None) == 4
    status, output, _ = cli("inspect", *flags, "--out", "page.html")
    assert status == 0 and "nan" not in output.lower() and ">nan<" not in Path("page.html").read_text()


def test_the_documents_are_prefilled_once(folder):
    model = attnshare.Model(folder)
    documents = [{"text": "The secret code of the river is 4821. " * 80}]
    model.retrieval_heads()
    before = model.engine.runner.tokens_run
    found = attnshare.inspect(documents, question="why", model=model)
    assert model.engine.runner.tokens_run - before < 2 * len(found._answer.tokens.ids)
    assert not model.engine.runner.prefills


def test_probe_and_inspect_give_one_reply_to_one_question(folder):
    row = json.loads((NOTES.parent / "towns.jsonl").read_text().splitlines()[0])
    trial = attnshare.probe(folder, data=[row]).set_index("condition").loc["given"]
    found = attnshare.inspect(row["documents"], question=row["question"], answer=row["answer"], model=folder)
    assert found.answer == trial.output.strip() and found.lp_long == pytest.approx(trial.lp_long, abs=1e-3)


def test_probe_and_inspect_give_one_loss_and_one_diagnosis_under_a_template_of_ones_own(folder):
    documents = [{"title": "Tug", "text": "Jon Tarrow repaired the tug."}, {"title": "Ferry", "text": "Mira did. Yes."}]
    wording = {"template": "Read:\n{documents}\nQ: {question}", "system": "Be brief."}
    model = attnshare.Model(
        tiny(), tokenizer=tiny_tokenizer(chat="{% for m in messages %}{{ m.content }}\n{% endfor %}")
    )
    rows = [{"question": "Who?", "answer": "Mira", "documents": documents}]
    (trial,) = attnshare.probe(model, data=rows, **wording).query("condition == 'given'").itertuples()
    found = attnshare.inspect(documents, question="Who?", answer="Mira", model=model, **wording)
    assert (found.loss, found.lp_long) == pytest.approx((trial.loss, trial.lp_long), abs=1e-3)
    assert found.diagnosis == trial.diagnosis and f"Diagnosis: {trial.diagnosis}" in repr(found)
