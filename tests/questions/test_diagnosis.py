import json
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import attnshare
from attnshare.analysis.topics.catalogue import findings
from attnshare.judging import matching
from attnshare.prompt import indices
from attnshare.reading import Reading, Steps
from attnshare.tasks.examples.task import Examples
from tests.models import eager
from tests.samples import unpacked, write_lines
from tests.tasks.examples.test_examples import ROWS, cases

TOWER = {
    "question": "who built the tower",
    "answer": "Ada",
    "documents": [
        {"title": "Bridge", "text": "Bram built the bridge."},
        {"title": "Tower", "text": "It is red. Ada built it. Cleo owns it.", "gold": True},
    ],
}


class PlantedReader:
    """A model that says one thing with the gold alone and another among documents, and copies what it can see."""

    def __init__(self, tokenizer, alone, among):
        self.tokenizer, self.alone, self.among = tokenizer, alone, among

    def retrieval_heads(self):
        return ((0, 0),)

    def keeping_prefill(self):
        return nullcontext()

    def __call__(self, prompts):
        return list(map(self.reading, prompts))

    def reading(self, prompt):
        mass = dict.fromkeys(prompt.spans, np.full((1, 8), 0.1))
        if prompt.decoding.most_tokens:
            ids = self.tokenizer.alone(self.among if "Bridge" in self.tokenizer.decode(prompt.ids) else self.alone)
            steps = Steps({}, np.ones((len(ids), len(prompt.ids))), None)
            return Reading((), (), mass, (0,), ids, decoded_log_probs=(-0.5,) * len(ids), steps=steps)
        visible = self.tokenizer.decode(np.delete(prompt.ids, indices(prompt.spans.get("out", ()))))
        said = self.tokenizer.decode(prompt.answers[0]).strip()
        is_lost = said in self.tokenizer.decode(prompt.ids) and said not in visible
        by_token = (-9.0 if is_lost else -0.5,) * len(prompt.answers[0])
        return Reading((sum(by_token),), (True,), mass, (0,), mass_deciding=mass, token_log_probs=by_token)


@pytest.mark.parametrize(
    ("alone", "among", "diagnosis", "source"),
    [
        ("Ada", "Ada", "right", "Tower"),
        ("Cleo", "Ada", "right", "Tower"),
        ("Cleo", "Bram", "fails_alone", "Bridge"),
        ("Ada", "Bram", "distracted", "Bridge"),
        ("Ada", "Cleo", "misread", "Tower"),
        ("Ada", "Dov", "ungrounded", None),
    ],
)
def test_each_planted_failure_gets_its_diagnosis(tokenizer, alone, among, diagnosis, source):
    task = Examples(data=[TOWER])
    rows = task.measure(tokenizer, task.units(), PlantedReader(tokenizer, alone, among))
    (row,) = (row for row in rows if row["condition"] == "given")
    assert (row["diagnosis"], row.get("source")) == (diagnosis, source)
    assert row.get("source_is_gold") == (source and source == "Tower")
    assert row["confidence"] == pytest.approx(np.exp(-0.5 * len(tokenizer.alone(among))))


@pytest.mark.hub
def test_a_real_model_that_copies_a_planted_distractor_is_called_distracted():
    gold = {"title": "Old notes", "text": "The harbour master of Kesmar was Ilse Varn.", "gold": True}
    planted = {"title": "Staff list", "text": "The harbour master of Kesmar is Otto Rask. Otto Rask is its master."}
    unrelated = {"title": "Weather", "text": "It rains often in the spring."}
    row = {
        "question": "Who is the harbour master of Kesmar?",
        "answer": "Varn",
        "documents": [gold, unrelated, planted],
    }
    trial = attnshare.probe(data=[row], lead_in="The answer is:", max_new_tokens=16, audit=False)
    trial = trial.set_index("condition").loc["given"]
    assert "Rask" in trial.output and (trial.diagnosis, trial.source) == ("distracted", "Staff list")


@pytest.mark.parametrize(
    ("text", "answer", "found"),
    [
        ("In 1990 it had 19 doors, and 19 keys.", "19", ["19", "19"]),
        ("It cost 1,000 in the U.S. then.", "1000", ["1,000"]),
        ("Ask O’Dea, not O'Deal.", "o'dea", ["O’Dea"]),
        ("首都は東京です", "東京", ["東京"]),
        ("New York is not York Minster.", "the New York", ["New York"]),
        ("Nothing here.", "Ada", []),
    ],
)
def test_the_answers_words_are_found_as_the_judge_finds_them(text, answer, found):
    assert [text[start:stop] for start, stop in matching.places(text, answer)] == found


@pytest.mark.parametrize(
    ("settings", "needle"),
    [
        ({}, "Ada built it."),
        ({"evidence": "document"}, "It is red. Ada built it. Cleo owns it."),
        ({"data": [TOWER | {"answer": "yes"}]}, "It is red. Ada built it. Cleo owns it."),
    ],
)
def test_the_needle_is_the_answers_sentence_or_else_the_whole_gold(tokenizer, settings, needle):
    text, _, prompt, _ = cases(tokenizer, **{"data": [TOWER], "document_template": "{text}"} | settings)["given", None]
    assert tokenizer.decode(np.take(prompt.ids, indices(prompt.spans["needle"]))).strip() == needle
    assert text.endswith("Answer:")


def test_the_share_of_the_answers_words_follows_from_eager_attention(folder, tokenizer, engine):
    trials = attnshare.probe(folder, data=[TOWER], chat_template=False, max_new_tokens=3, dtype="float32")
    made = cases(tokenizer, data=[TOWER])
    masses = []
    for condition in ("oracle", "given"):
        prompt = made[condition, None][2]
        assert tokenizer.decode(np.take(prompt.ids, indices(prompt.spans["answer words"]))).strip() == "Ada"
        masses.append(eager(engine.model, prompt.with_reads(rows=prompt.rows_read[1]))[2]["answer words"])
    top = np.argsort(-masses[0], axis=None)[:8]
    trial = trials.set_index("condition").loc["given"]
    assert [trial.share_words_short, trial.share_words] == pytest.approx([m.flat[top].mean() for m in masses], abs=1e-5)


def test_tracing_prefills_no_prompt_again(folder):
    rows = [
        row | {"documents": [*row["documents"], f"Tower {i} " + "is far away. " * 150]} for i, row in enumerate(ROWS)
    ]
    model = attnshare.Model(folder)
    model.retrieval_heads()
    before = model.engine.runner.tokens_run
    trials = attnshare.probe(model, data=rows, max_new_tokens=2, audit=False)
    head_selection = trials.query("condition == 'given'").n_tokens.sum()
    assert model.engine.runner.tokens_run - before < 1.1 * (trials.n_tokens.sum() + head_selection)


def test_the_report_has_the_padding_and_keeps_text_as_text(folder, cli):
    rows = [row | {"question": f"<b>{row['question']}</b>"} for row in ROWS]
    write_lines(Path("r.jsonl"), rows)
    flags = ["--data", "r.jsonl", "--lengths", 300, "--max-new-tokens", 3]
    status, output, errors = cli("probe", folder, *flags, "--out", "out")
    assert status == 0, errors
    assert "of 4 wrong replies, 4 were cut off before any answer" in output.splitlines()[0]
    assert "<b>who built tower 2" in unpacked("out/report.html") and "<b>" not in Path("out/report.html").read_text()
    padded = attnshare.read_trials("out").query("condition == 'padded'").iloc[0]
    prompt = "".join(text for text, *_ in json.loads(padded.shaded_prompt))
    assert prompt.count("Document [") == padded.documents > 3 and "Answer:" in prompt[-40:]

    assert cli("probe", folder, *flags, "--no-keep-outputs", "--out", "bare")[0] == 0
    stored = pd.read_parquet("bare/trials").drop(columns="settings").to_csv() + unpacked("bare/report.html")
    assert "tower" not in stored.lower() and "built it" not in stored


def test_a_file_without_answers_gets_replies_sources_and_confidences(folder, cli):
    write_lines(Path("r.jsonl"), [{key: row[key] for key in ("question", "documents")} for row in ROWS])
    status, output, errors = cli("probe", folder, "--data", "r.jsonl", "--max-new-tokens", 3, "--out", "out")
    assert status == 0 and "has no answers" in errors and "who built tower" in output, errors
    trials = attnshare.read_trials("out")
    assert len(trials) == 4 and trials.confidence.between(0, 1).all() and "source" in trials
    assert trials.correct.isna().all() and trials.diagnosis.isna().all()
    assert "Drop lengths" in cli("probe", folder, "--data", "r.jsonl", "--lengths", 300)[2]


def diagnosed(n=120):
    rng = np.random.default_rng(0)
    is_known, ratio = np.arange(n) % 3 > 0, rng.uniform(0, 3, n)
    loss = np.where(is_known, 2 * ratio, 0) + rng.normal(0, 1, n)
    correct = is_known & (loss < 4)
    columns = {
        "haystack": range(n),
        "question": range(n),
        "length": 512 << np.arange(n) % 2,
        "correct": correct,
        "correct_short": is_known,
        "loss": loss,
        "share": rng.uniform(0.1, 0.5, n),
        "share_words": 0.4 * np.exp(-ratio),
        "confidence": rng.uniform(0, 0.6, n) + 0.3 * correct,
        "diagnosis": np.select([correct, is_known], ["right", "distracted"], "fails_alone"),
    }
    same = {"task": "examples", "model": "m", "condition": "padded", "golds": 1, "share_words_short": 0.4}
    return pd.DataFrame(columns).assign(**same, source="Some title", source_traced=True)


def test_the_headline_fit_is_on_known_questions_and_comes_after_the_others():
    trials = diagnosed()
    fits, known = attnshare.fit(trials), trials[trials.correct_short]
    assert list(fits.known.notna()) == sorted(fits.known.notna()) and fits.n[0] == 120
    (row,) = fits.query("predictor == 'log_share_ratio'").itertuples()
    assert (row.n, row.left_out) == (80, 40)
    assert row.r2 == pytest.approx(stats.pearsonr(np.log(0.4 / known.share_words), known.loss)[0] ** 2)


def test_the_findings_open_with_the_diagnoses_and_wrong_replies_come_first():
    trials = diagnosed()
    tables, n_distracted = attnshare.summarize(trials), (trials.diagnosis == "distracted").sum()
    assert f"40 are wrong with the gold alone too, and {n_distracted} were taken from another" in findings(tables)[0]
    assert list(tables["questions"].diagnosis.drop_duplicates()) == ["distracted", "fails_alone", "right"]
    assert set(tables["questions"].source) == {"Some title"}
    right, wrong = (trials.confidence[trials.correct == flag] for flag in (True, False))
    (row,) = tables["confidence"].itertuples()
    assert row.auroc == pytest.approx(stats.mannwhitneyu(right, wrong).statistic / len(right) / len(wrong))
    assert row.accuracy_surest_half == trials.nlargest(60, "confidence").correct.mean()


def test_an_older_label_with_the_name_of_a_new_column_stays_a_label():
    trials = (
        diagnosed().drop(columns="source_traced").assign(diagnosis="flu", fix="yes", kind="rare", confidence="high")
    )
    tables = attnshare.summarize(trials, by="diagnosis")
    assert not {"diagnoses", "confidence", "fixes"} & set(tables) and list(tables["by"].n) == [120]
    assert set(attnshare.read_trials(trials).confidence) == {"high"}
