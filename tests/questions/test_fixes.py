import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import attnshare
from attnshare.analysis.topics.catalogue import findings
from attnshare.engine.engine import Engine
from attnshare.errors import AttnshareError
from attnshare.prompt import Prompt, Sharpening
from attnshare.question import Document, Question
from attnshare.questions.fixes import fixes_of
from tests.models import tiny
from tests.samples import gold_only, write_lines

TEXTS = ["The tower is red.", "Ada built the tower.", "It has three doors.", "Bram built the bridge.", "It rains."]


def marked(gold, answer="Ada"):
    documents = [{"text": text, "gold": index == gold} for index, text in enumerate(TEXTS)]
    return {"question": "who built the tower", "answer": answer, "documents": documents}


@pytest.mark.parametrize(
    ("name", "chosen"),
    [("keep:2", [0, 2]), ("Keep: 9", [0, 1, 2, 3, 4]), ("sort", [4, 1, 3, 0, 2]), ("keep-bm25:1", [1])],
)
def test_a_fix_chooses_by_the_scores(name, chosen):
    (fix,) = fixes_of(name)
    scores = np.array([0.3, 0.1, 0.4, 0.2, 0.0])
    question = Question("who built the tower", tuple(Document(place, "", text) for place, text in enumerate(TEXTS)))
    assert [document.id for document in fix.with_scores(question, scores, [0]).documents] == chosen


def test_moving_the_gold_mark_or_changing_the_answer_changes_no_reply(folder):
    def shortest_two(question, documents, scores):
        return [*sorted(documents, key=len)[:2], "A new note."]

    replies = []
    for row in (marked(1), marked(3, "Bram")):
        trials = attnshare.probe(folder, data=[row], fix=["keep:2,sort,sharpen:1.5", shortest_two], max_new_tokens=4)
        replies.append(trials.query("condition == 'given'").set_index("variant")[["output", "ids_sha256"]])
    pd.testing.assert_frame_equal(*replies)
    names = {"base", "keep:2", "sort", "sharpen:1.5", "shortest_two", "keep-bm25:2", "keep-random:2"}
    assert set(replies[0].index) == names


def test_keep_asks_with_the_documents_that_inspect_ranks_first_against_the_plain_short_prompt(folder):
    options = {"max_new_tokens": 4, "dtype": "float32"}
    trials = attnshare.probe(folder, data=[marked(1)], fix="keep:2", **options).query("condition == 'given'")
    found = attnshare.inspect(
        [{"text": text} for text in TEXTS], question="who built the tower", model=folder, fix="keep:2"
    )
    kept = sorted(found.chunks.share.nlargest(2).index)
    assert found.fixed.chunks == list(found.chunks.id[kept]) and "With keep:2" in repr(found)
    by_hand = attnshare.probe(folder, data=[marked(1) | {"documents": [TEXTS[i] for i in kept]}], **options)
    expected, fixed = by_hand.set_index("condition").loc["given"], trials.set_index("variant").loc["keep:2"]
    assert list(fixed.kept) == kept
    assert fixed.output == expected.output and fixed.lp_long == pytest.approx(expected.lp_long, abs=1e-4)
    assert trials.lp_short.nunique() == 1 and fixed.tokens_run == trials.n_tokens.iloc[0] + fixed.n_tokens


@pytest.mark.parametrize("family", ["llama", "falcon"])
def test_sharpening_equals_scaled_scores_in_an_ordinary_pass(family, monkeypatch):
    model, ids = tiny(family), tuple(range(5, 45))
    prompt = Prompt("p", ids, answers=((7, 8),))
    plain, sharp = Engine(model).read([prompt, prompt.with_changes(sharpening=Sharpening(1.7, 30))])
    softmax = torch.nn.functional.softmax

    def scaled(scores, *arguments, **options):
        return softmax(torch.cat([scores[:, :, :30], 1.7 * scores[:, :, 30:]], dim=2), *arguments, **options)

    monkeypatch.setattr(torch.nn.functional, "softmax", scaled)
    with torch.no_grad():
        logits = model(torch.tensor([[*ids, 7]], device=model.device), output_attentions=True).logits[0, -2:]
    assert sharp.log_probs[0] == pytest.approx(float(logits.log_softmax(-1)[[0, 1], [7, 8]].sum()), abs=1e-4)
    assert abs(sharp.log_probs[0] - plain.log_probs[0]) > 0.01


def test_the_fixes_of_a_question_share_its_first_prefill(folder):
    row = marked(1) | {"documents": ["Ada built it.", *(f"{word} is far away. " * 30 for word in "ABCDEF")]}
    model = attnshare.Model(folder)
    model.retrieval_heads()
    counts = []
    for fix in (None, "sharpen:1.2,sharpen:1.5,keep:9"):
        before = model.engine.runner.tokens_run
        trials = attnshare.probe(model, data=[row], fix=fix, max_new_tokens=1, audit=False)
        counts.append(model.engine.runner.tokens_run - before)
    assert counts[1] - counts[0] < trials.n_tokens.max()


@pytest.mark.parametrize("settings", ["task = 'key_value'", "task = 'multi_document'\ndata = 'gold.jsonl'"])
def test_fixes_run_resume_and_replay_in_the_position_tasks(folder, cli, tmp_path, settings):
    gold_only(tmp_path)
    for trials in (2, 3):
        common = f"models = ['{folder}']\nsizes = [3]\nmax_new_tokens = 2\nfix = ['keep:1', 'sharpen:2']"
        Path("e.toml").write_text(f"{settings}\n{common}\ntrials = {trials}")
        status, _, errors = cli("run", "e.toml", "--out", "out")
        assert status == 0, errors
    rows = json.loads(cli("fit", "out", "--table", "fixes")[1])
    assert {row["variant"]: row["n"] for row in rows} == dict.fromkeys(
        ["keep:1", "sharpen:2", "keep-bm25:1", "keep-random:1"], 9
    )
    assert "no gap to recover" in cli("fit", "out")[1] and cli("report", "out", "--out", "r.html")[0] == 0
    again = attnshare.replay("out", data="gold.jsonl" if "data" in settings else None)
    assert list(again.trial) == list(pd.read_parquet("out/trials").trial)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data r.jsonl --fix kep:3", "no fix named 'kep:3'"),
        ("--data r.jsonl --fix keep", "keep takes a number"),
        ("--data r.jsonl --fix sharpen:0", "sharpen takes a factor"),
        ("--fix sort", "fix does not apply to needle trials"),
        ("--data whole.jsonl --fix sort", "no documents to fix"),
    ],
)
def test_a_fix_that_cannot_work_is_refused_before_the_weights_load(folder, cli, monkeypatch, flags, message):
    monkeypatch.setattr("attnshare.model.loading.load_weights", lambda *_: pytest.fail("the weights were loaded"))
    write_lines(Path("r.jsonl"), [marked(1)])
    write_lines(Path("whole.jsonl"), [{"prompt": "a=1 b=2 a=", "short": "a=1 a=", "answer": "1", "needle": "a=1"}])
    status, _, errors = cli("probe", folder, *flags.split())
    assert status == 2 and message in errors


def tried(rng, accuracies, n=80):
    """Trials of a plain run and its fixes. Half of the questions go the same way under all of them."""
    luck = rng.random(n)
    tables = []
    for name, accuracy in accuracies.items():
        correct = np.where(np.arange(n) % 2, luck, rng.random(n)) < accuracy
        columns = {"haystack": range(n), "correct": correct, "correct_short": luck < 0.8, "loss": 0.0}
        tables.append(pd.DataFrame(columns).assign(variant=name, fix=None if name == "base" else name, tokens_run=100))
    return pd.concat(tables).assign(task="examples", model="m", condition="given", golds=1)


def test_the_best_fix_is_named_with_the_part_of_the_gap_that_it_recovers():
    trials = tried(np.random.default_rng(0), {"base": 0.3, "keep:2": 0.7, "sort": 0.3, "keep-bm25:2": 0.35})
    tables, accuracy = attnshare.summarize(trials), trials.groupby("variant").correct.mean()
    row = tables["fixes"].set_index("variant").loc["keep:2"]
    gain = accuracy["keep:2"] - accuracy["base"]
    assert row.gap_recovered == pytest.approx(gain / (trials.correct_short.mean() - accuracy["base"]))
    assert "the best fix is keep:2" in findings(tables)[0] and "It beats the BM25 control" in findings(tables)[0]


@pytest.mark.parametrize(
    ("accuracies", "said"),
    [
        (
            {"base": 0.5, "keep:1": 0.1, "keep-bm25:1": 0.55},
            "no fix clearly helps. The largest gain is that of keep-bm25:1",
        ),
        ({"base": 0.3, "keep:1": 0.6, "keep-bm25:1": 0.9}, "the best fix is keep-bm25:1, a control"),
        ({"base": 0.5, "keep:1": 0.1}, "None raises accuracy at all. keep:1 does harm"),
    ],
)
def test_only_a_fix_that_helps_is_recommended_and_it_may_be_a_control(accuracies, said):
    sentence = findings(attnshare.summarize(tried(np.random.default_rng(0), accuracies, n=200)))[0]
    assert said in sentence and sentence.count("best") == said.count("best")


def test_kept_and_question_index_the_users_file(folder):
    documents = [{"text": text, "type": "correct" if "Ada" in text else "noise"} for text in TEXTS]
    row = {"question": "who built the tower", "gold_answers": ["Ada"], "documents": documents}  # RAMDocs is shuffled
    rows = [row | {"gold_answers": []}, row, row | {"question": "who built the tower?", "documents": documents[::-1]}]
    fixed = attnshare.probe(folder, data=rows, fix="keep-bm25:1", max_new_tokens=1).query("fix == fix")
    assert {trial.question: list(trial.kept) for trial in fixed.itertuples()} == {1: [1], 2: [3]}


def first_few(n):
    def mine(question, documents, scores):
        return documents[:n]

    return mine


def test_an_edited_fix_is_refused_even_where_the_stored_trials_do_not_show_it(folder, tmp_path):
    settings = {"data": [marked(1), marked(3, "Bram")], "max_new_tokens": 1, "out": tmp_path}
    attnshare.probe(folder, fix=[first_few(5)], trials=1, **settings)
    with pytest.raises(AttnshareError, match="The fix mine has changed"):
        attnshare.probe(folder, fix=[first_few(6)], **settings)
    assert len(attnshare.probe(folder, fix=[first_few(5)], **settings)) == 8


def test_a_fix_whose_own_settings_have_changed_is_refused(folder, tmp_path):
    options = {"n": 2}

    def mine(question, documents, scores):
        return documents[: options["n"]]

    attnshare.probe(folder, data=[marked(1)], fix=[mine], max_new_tokens=1, out=tmp_path)
    options["n"] = 3
    with pytest.raises(AttnshareError, match="A fix has changed"):
        attnshare.probe(folder, data=[marked(1)], fix=[mine], max_new_tokens=1, out=tmp_path)
