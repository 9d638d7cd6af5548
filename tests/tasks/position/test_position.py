import gzip
import json

import pytest

from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import indices
from attnshare.question import Question
from attnshare.tasks.position.key_value import KeyValue
from attnshare.tasks.position.multi_document import MultiDocument
from attnshare.tasks.settings import validate
from tests.models import eager, generated
from tests.samples import gold_only, prompts_of, verdicts, write_lines

INSTRUCTION = (
    "Write a high-quality answer for the given question using only the provided search results "
    "(some of which might be irrelevant).\n\n"
)
GIVEN = {
    "question": "who",
    "answers": ["Ann", "Annie"],
    "ctxs": [
        {"title": "A", "text": "one\ntwo", "isgold": False, "hasanswer": False},
        {"title": "G", "text": "Ann did.", "isgold": True, "hasanswer": True},
        {"title": "B", "text": "three", "isgold": False, "hasanswer": False},
    ],
}


def prompts(task, tokenizer):
    return {(one.labels["condition"], one.labels["position"]): prompt for one, _, prompt in prompts_of(task, tokenizer)}


def test_qa_prompts_equal_the_protocols(tmp_path, tokenizer):
    data = tmp_path / "qa.jsonl.gz"
    data.write_bytes(gzip.compress(json.dumps(GIVEN).encode()))
    task = MultiDocument(
        data=data, sizes=[3], positions=[2], conditions=["standard", "query_aware"], chat_template=False
    )
    made = prompts(task, tokenizer)
    documents = "Document [1](Title: A) one\ntwo\nDocument [2](Title: B) three\nDocument [3](Title: G) Ann did."
    assert {key: tokenizer.decode(prompt.ids) for key, prompt in made.items()} == {
        ("standard", 2): f"{INSTRUCTION}{documents}\n\nQuestion: who\nAnswer:",
        ("query_aware", 2): f"{INSTRUCTION}Question: who\n\n{documents}\n\nQuestion: who\nAnswer:",
        ("oracle", 0): f"{INSTRUCTION}Document [1](Title: G) Ann did.\n\nQuestion: who\nAnswer:",
        ("closed_book", None): "Question: who\nAnswer:",
    }
    prompt = made["standard", 2]
    assert (
        tokenizer.decode([prompt.ids[i] for i in indices(prompt.spans["needle"])]) == "Document [3](Title: G) Ann did."
    )
    assert tokenizer.decode(prompt.answers[0]) == " Ann"


def test_key_value_prompts_equal_the_protocols(tmp_path, tokenizer):
    row = {"ordered_kv_records": [["k", "v"], ["a", "b"], ["c", "d"]], "key": "k", "value": "v"}
    settings = {"sizes": [3], "positions": [1], "conditions": ["standard", "query_aware"], "chat_template": False}
    made = prompts(KeyValue(data=write_lines(tmp_path / "kv.jsonl", [row]), **settings), tokenizer)
    start = "Extract the value corresponding to the specified key in the JSON object below.\n\n"
    rest = 'JSON data:\n{"a": "b",\n "k": "v",\n "c": "d"}\n\nKey: "k"\nCorresponding value:'
    assert tokenizer.decode(made["standard", 1].ids) == start + rest
    assert tokenizer.decode(made["query_aware", 1].ids) == start + 'Key: "k"\n\n' + rest


@pytest.mark.parametrize(
    ("output", "correct"), [("It was THE  beatles.", True), ("a U.S.A band", True), ("Beetles", False), ("", False)]
)
def test_qa_scoring(tmp_path, output, correct):
    question = Question("who", answers=("The Beatles", "USA", "A"))
    assert verdicts(MultiDocument(data=gold_only(tmp_path)), question, [output]) == [correct]


@pytest.mark.parametrize("source", ["bm25", "random"])
def test_drawn_distractors_never_hold_an_answer(tmp_path, source):
    task = MultiDocument(data=gold_only(tmp_path), sizes=[6], distractors=source)
    shuffled = task.model_copy(update={"shuffle": True})
    for unit in task.units():
        gold, *others = unit.item.question.documents
        assert len({passage.text for passage in (gold, *others)}) == 6
        assert not any(unit.item.question.answers[0] in passage.text for passage in others)
        assert set(shuffled.others_at(unit.item, 6)) == set(others)
    assert shuffled.others_at(unit.item, 6) != others
    if source == "bm25":
        assert any(word in others[0].text for word in ("grey", "tunnel"))


def test_an_answer_that_every_passage_contains_costs_only_its_own_question(tmp_path, caplog):
    rows = [json.loads(line) for line in gold_only(tmp_path).read_text().splitlines()]
    rows[2]["answers"] = ["B"]
    units = MultiDocument(data=write_lines(tmp_path / "letter.jsonl", rows), sizes=[4]).units()
    assert [unit.index for unit in units] == [0, 1, *range(3, 12)]
    assert "line 3 is left out" in caplog.text
    with pytest.raises(AttnshareError, match="11 usable passages, and sizes asks for 12"):
        MultiDocument(data=gold_only(tmp_path), sizes=[12]).units()


def test_a_list_of_questions_restricts_the_run(tmp_path):
    (tmp_path / "only.txt").write_text("\nWho built the Red castle?\n")
    task = MultiDocument(data=gold_only(tmp_path), sizes=[4], only=tmp_path / "only.txt")
    assert [unit.item.question.text for unit in task.units()] == ["who built the red castle"]


def test_rows_follow_from_generate_and_eager_attention(tmp_path, tokenizer, engine):
    task = MultiDocument(data=gold_only(tmp_path), sizes=[5], positions=[0, 4], trials=1, max_new_tokens=10)
    asked, made = [], prompts(task, tokenizer)
    rows = task.measure(tokenizer, task.units(), lambda batch: asked.extend(batch) or engine.read(batch))
    (selection,) = {prompt for prompt in asked if "short" in prompt.name and len(prompt.spans) == 6}
    top = (-eager(engine.model, selection)[2]["needle"]).argsort(axis=None)[:8]
    for row in rows:
        prompt = made[row["condition"], row["position"]]
        lp_long, _, mass = eager(engine.model, prompt)
        assert row["chat_template"] and tokenizer.decode(prompt.ids).endswith("assistant:")
        assert row["output"] == tokenizer.decode(generated(engine.model, prompt.ids, 10)).split("\n")[0]
        assert row["loss"] == pytest.approx(eager(engine.model, made["oracle", 0])[0] - lp_long, abs=2e-4)
        assert row.get("share") == (pytest.approx(mass["needle"].flat[top].mean(), abs=1e-5) if mass else None)


def test_a_retrievers_miss_has_no_position_or_share(tmp_path, tokenizer, engine):
    lost = GIVEN | {"question": "why", "ctxs": [GIVEN["ctxs"][0], GIVEN["ctxs"][2]]}
    task = MultiDocument(
        data=write_lines(tmp_path / "r.jsonl", [GIVEN, lost]), sizes=[1, 2], retrieved=True, max_new_tokens=2
    )
    rows = [row for row in task.measure(tokenizer, task.units(), engine.read) if row["condition"] == "retrieved"]
    missed = (None, False, False)
    assert [(r["position"], r["recall"], "share" in r) for r in rows] == [missed, (1, True, True), missed, missed]


def test_faults_are_found_before_the_run(tmp_path, tokenizer):
    data = write_lines(tmp_path / "qa.jsonl", [GIVEN, GIVEN | {"answers": None}])
    with pytest.raises(AttnshareError, match="qa.jsonl, line 2: it lacks answer"):
        MultiDocument(data=data, sizes=[3]).units()
    with pytest.raises(AttnshareError, match="position 3 is outside a list of 3"):
        validate(KeyValue, {"sizes": [3], "positions": [0, 3]})
    task = KeyValue(sizes=[20], trials=2)
    with pytest.raises(AttnshareError, match=r"needs 1,\d{3} tokens, and small has a 900-token window"):
        task.check(PromptTokenizer("small", tokenizer.tokenizer, window=900), task.units())
