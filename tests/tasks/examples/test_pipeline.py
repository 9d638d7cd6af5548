"""A team's own pipeline: their prompt, their logs, the gate, and a fix to ship."""

import json
from pathlib import Path

import pandas as pd
import pytest

import attnshare
from attnshare import AttnshareError
from attnshare.model.chat import Chat
from attnshare.questions.written import question_in
from attnshare.tasks.examples.task import Examples
from tests.models import tiny, tiny_tokenizer
from tests.samples import write_lines

EXAMPLES = Path(__file__).parents[3] / "examples"
TURNS = (
    "{% for m in messages %}{% if m.role != 'developer' %}{{ bos_token }}{{ m.role }}\n{{ m.content | trim }}"
    "{% for call in m.tool_calls or [] %}{{ call.function.arguments | tojson }}{% endfor %}{{ eos_token }}{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}{{ bos_token }}assistant\n{% endif %}"
)
ROW = {"question": "Who built it?", "answer": "Ada", "documents": ["Bram sold it. It is red.", "Ada built it."]}


@pytest.fixture(scope="module")
def model():
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = TURNS
    return attnshare.Model(tiny(), tokenizer=tokenizer)


def tokens_of(model, row=ROW, **settings):
    task, tokenizer = Examples(data=[row], **settings), model.prompt_tokenizer
    (given,) = (
        one for one in task.in_each_condition(tokenizer, task.units()[0].item) if one.labels["condition"] == "given"
    )
    return tokenizer.tokens(task.style(tokenizer, given).write(given))


def test_a_users_messages_get_the_tokens_of_apply_chat_template(model, tmp_path):
    template = [
        {"role": "user", "content": " {documents}"},
        {"role": "assistant", "content": "Ask."},
        {"role": "user", "content": "{question}"},
    ]
    filled = [" <1>Bram sold it. It is red.\n<2>Ada built it.", "Ask.", "Who built it?"]
    messages = [
        {"role": "system", "content": "Be brief."},
        *(one | {"content": text} for one, text in zip(template, filled, strict=True)),
    ]
    expected = model.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    (tmp_path / "t.json").write_text(json.dumps(template), encoding="utf-8-sig")
    (tmp_path / "s.txt").write_text("Be brief.\n")
    for given, system in ((template, "Be brief."), (str(tmp_path / "t.json"), str(tmp_path / "s.txt"))):
        tokens = tokens_of(model, template=given, system=system, document_template="<{index}>{text}")
        assert list(tokens.ids) == expected
    (span,) = tokens.spans["document 1"]
    assert model.tokenizer.decode(tokens.ids[span.start : span.stop]).strip() == "<2>Ada built it."
    with pytest.raises(AttnshareError, match="sytem.txt"):
        attnshare.probe(model, data=[ROW], system="sytem.txt")
    (tmp_path / "t.json").write_text(f"// exported\n{json.dumps(template)}")
    with pytest.raises(AttnshareError, match="not valid JSON"):
        attnshare.probe(model, data=[ROW], template=tmp_path / "t.json")


def test_special_tokens_are_tokens_in_a_template_and_text_in_the_data(model):
    end, token = model.tokenizer.eos_token, model.tokenizer.eos_token_id
    row = ROW | {"question": f"Who{end}?", "documents": [{"title": end, "text": f"Ada{end} built it."}]}
    settings = {"template": f"{{documents}}{end}{{question}}", "document_template": f"{{title}}{end}{{text}}"}
    assert tokens_of(model, row, chat_template=False, **settings).ids.count(token) == 2
    assert tokens_of(model, row, system=f"Be{end}", **settings).ids.count(token) == 5


def test_show_prompt_loads_no_weights(folder, cli, monkeypatch):
    monkeypatch.setattr("attnshare.model.loading.load_weights", None)
    write_lines(Path("r.jsonl"), [ROW])
    status, output, _ = cli("probe", folder, "--data", "r.jsonl", "--document-template", "- {text}", "--show-prompt")
    assert status == 0 and "- Bram sold it. It is red.\n- Ada built it." in output and not Path("results").exists()


def test_logged_replies_are_judged_and_traced_and_nothing_is_decoded(model, monkeypatch):
    asked, read = [], model.engine.read
    monkeypatch.setattr(
        model.engine, "read", lambda prompts, *more, **rest: asked.extend(prompts) or read(prompts, *more, **rest)
    )
    rows = [
        ROW | {"said": reply, "question": f"Who built it {n}?"}
        for n, reply in enumerate(["Ada did.", "Bram did. He is old.", ""])
    ]
    trials = attnshare.probe(model, data=rows, fields={"reply": "said"})
    assert trials["output"].tolist() == ["Ada did.", "Bram did. He is old.", ""] and trials["correct"].tolist() == [
        True,
        False,
        False,
    ]
    assert all(prompt.decoding.forced for prompt in asked if prompt.decoding.most_tokens) and "fails_alone" not in set(
        trials["diagnosis"]
    )
    assert list(trials["sentences"][1]) == ["Bram did.", "He is old."]
    assert "only stands in" in repr(attnshare.summarize(trials))
    with pytest.raises(AttnshareError, match="cannot be compared with logged"):
        attnshare.probe(model, data=rows, fields={"reply": "said"}, fix="sort")


def test_a_layout_with_replies_offers_the_flag(folder, cli):
    assert "--field reply=response" in cli("probe", folder, "--data", EXAMPLES / "logs-old.jsonl", "--show-prompt")[2]


CALL = {
    "role": "assistant",
    "content": None,
    "tool_calls": [{"function": {"name": "find", "arguments": '{"q": "it"}'}}],
}
HITS = [{"id": 1, "text": "Bram [sold] it?"}, {"id": 2, "text": "Ada built it."}]
LOG = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": "Who built it"},
    CALL,
    {"role": "tool", "content": json.dumps({"took": [1, 2], "hits": HITS})},
]


def test_a_log_with_a_tool_has_the_users_question_and_a_chunk_for_each_hit(model):
    found = question_in(LOG, model.prompt_tokenizer, None)
    assert found.text == "Who built it"
    assert [chunk.text for chunk in found.documents] == ["Be brief.", *map(json.dumps, HITS)]
    assert '{"q": "it"}' in found.prompt.text and "system\nBe brief." in found.prompt.text


def test_each_text_part_is_a_chunk_and_the_last_is_the_question(model):
    parts = [{"type": "text", "text": text} for text in ("Bram sold it.", "Ada built it.", "Name its builder")]
    found = question_in([{"role": "user", "content": parts}], model.prompt_tokenizer, None)
    assert (found.text, [chunk.text for chunk in found.documents]) == (
        "Name its builder",
        ["Bram sold it.", "Ada built it."],
    )


def test_a_message_that_a_template_drops_is_refused():
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = TURNS.replace("developer", "tool")
    with pytest.raises(AttnshareError, match="leaves out message 4, whose role is 'tool'"):
        Chat("tiny", tokenizer).conversation(LOG)


def test_a_log_that_ends_with_a_reply_is_judged_in_inspect_and_as_a_row(model):
    log = [*LOG, {"role": "assistant", "content": "It was Ada."}]
    found = attnshare.inspect(prompt=log, answer="Ada", model=model)
    assert (found.answer, found.correct) == ("It was Ada.", True) and "stands in" in repr(found)
    (trial,) = attnshare.probe(model, data=[{"id": "a", "messages": log, "answer": "Ada"}]).itertuples()
    assert (trial.output, trial.correct, trial.golds, trial.question_text, trial.id) == (
        "It was Ada.",
        True,
        1,
        "Who built it",
        "a",
    )


@pytest.mark.parametrize(
    "row",
    [
        {
            "prompt": json.dumps([{"role": "user", "content": "Ada built it.\n\nIt is red.\n\nWho built it?"}]),
            "answer": "Ada",
        },
        {
            "question": "Who?",
            "golden_answers": ["Ada"],
            "output": {"retrieval_result": [{"id": "1", "contents": "Ada built it."}]},
        },
        {"question": "Who?", "passage": "Ada and Bo built it.", "answers_spans": {"spans": ["Ada", "Bo"]}},
    ],
    ids=["MRCR", "FlashRAG", "DROP"],
)
def test_other_layouts_run(model, row):
    trials = attnshare.probe(model, data=[row], max_new_tokens=2).set_index("condition")
    assert trials.golds["given"] == 1 and not trials.correct["given"]


@pytest.fixture(scope="module")
def runs(folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs")
    for name in ("old", "new"):
        attnshare.probe(folder, data=EXAMPLES / f"logs-{name}.jsonl", fields={"reply": "response"}, out=out / name)
    return out / "old", out / "new"


def test_compare_counts_what_was_mended_and_broken_and_gates_on_it(runs, cli):
    found = attnshare.compare(*runs)
    assert (found.mended["id"].tolist(), found.broken["id"].tolist()) == (["q2"], ["q1", "q4", "q7"])
    assert found.accuracy_change == -0.25 and found.accuracy_change_low < -0.25 < found.accuracy_change_high
    assert found.diagnoses.set_index("diagnosis")["change"]["right"] == -2
    assert [cli("compare", *runs, "--fail-if-worse", points)[0] for points in (24.9, 25, -1)] == [1, 0, 2]
    assert cli("compare", *reversed(runs), "--fail-if-worse", 0, "--out", "page.html")[0] == 0
    assert "The free trial lasts 30 days." in Path("page.html").read_text()


def test_compare_pairs_by_text_in_any_order(runs):
    old, new = (attnshare.read_trials(run) for run in runs)
    shorter = attnshare.compare(old, new.iloc[:0:-1].assign(id=range(7), question=range(7)))
    assert (shorter.only_old, shorter.only_new, len(shorter.broken)) == (1, 0, 2)
    assert attnshare.compare(old.drop(columns="id"), new.iloc[::-1].assign(question=range(8))).accuracy_change == -0.25
    with pytest.raises(AttnshareError, match="attnshare judge"):
        attnshare.compare(old, new.assign(judge="meaning"))


DOCUMENTS = [
    {"title": f"T{n}", "text": f"Tower {n} is {word}. Who knows.", "url": n}
    for n, word in enumerate(["red", "old", "far", "low", "new"])
]


@pytest.mark.parametrize("fix", ["keep:2", "sort", "keep-bm25:2", "keep-random:2", "highlight"])
def test_apply_fix_gives_the_documents_that_probe_measured(model, fix):
    row, settings = {"question": "Who built tower 3?", "answer": "low", "documents": DOCUMENTS}, {"system": "Be brief."}
    measured = attnshare.probe(model, data=[row], fix=fix, max_new_tokens=1, **settings).set_index("variant").loc[fix]
    fixed = attnshare.apply_fix(fix, row["question"], DOCUMENTS, model, **settings)
    assert [document["url"] for document in fixed] == list(measured["kept"])
    again = attnshare.probe(model, data=[row | {"documents": fixed}], max_new_tokens=1, **settings)
    assert again.query("condition == 'given'")["ids_sha256"].item() == measured["ids_sha256"]
    frame = attnshare.apply_fix(fix, row["question"], pd.DataFrame(DOCUMENTS), model, **settings)
    assert frame.to_dict("records") == fixed


def test_highlight_marks_the_sentences_with_half_of_the_top_score(model):
    texts = [document["text"] for document in DOCUMENTS]
    marked = attnshare.apply_fix("highlight", "Who?", texts, model, document_template="{text}")
    row = {"question": "Who?", "documents": texts}
    shown = attnshare.probe(model, data=[row], document_template="{text}", show_prompt=True)["prompt"][0]
    sentences = [
        (start, start + len(one))
        for text in texts
        for one in (text[:-11], text[-10:])
        if (start := shown.index(text) + text.index(one))
    ]
    prompt = model.prompt(shown, spans={str(number): place for number, place in enumerate(sentences)})
    reading = model.read(prompt)
    scores = [reading.mass[name][2:].mean() / len(span[0]) for name, span in prompt.spans.items()]
    expected = [
        shown[slice(*place)] for place, score in zip(sentences, scores, strict=True) if score >= max(scores) / 2
    ]
    found = "".join(marked).partition("\n\nThe sentences between")[0].split("<evidence>")[1:]
    assert [part.partition("</evidence>")[0] for part in found] == expected


def test_a_fix_that_needs_no_model_loads_none_and_one_that_changes_the_model_is_refused():
    assert attnshare.apply_fix("keep-bm25:1", "Who built it?", ("It is red.", "Ada built it.")) == ("Ada built it.",)
    assert attnshare.apply_fix("keep-bm25:1", "Who built it?", "It is red. Ada built it.") == "Ada built it."
    with pytest.raises(AttnshareError, match="sharpen"):
        attnshare.apply_fix("sharpen:1.2", "Who?", ["One."])


@pytest.mark.hub
def test_the_reranker_keeps_the_passage_that_answers_in_other_words():
    documents = ["A refund is a word.", "You get your money back within five days.", "How soon it rains."]
    assert attnshare.apply_fix("keep-rerank:1", "How soon will my money be returned?", documents) == [documents[1]]


@pytest.mark.hub
def test_a_real_model_traces_logged_replies_to_their_documents():
    trials = attnshare.probe(data=EXAMPLES / "logs-old.jsonl", fields={"reply": "response"}, audit=False).set_index(
        "id"
    )
    assert trials.diagnosis["q2"] == "distracted" and trials.source["q2"].startswith("Printed albums")
    assert trials.drop("q2")["source_is_gold"].all() and list(trials.sentence_verdicts["q2"]) == ["contradicted"]
    assert trials.risk.drop("q2").idxmax() == "q6"  # it invents a fee
