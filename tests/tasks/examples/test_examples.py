import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import attnshare
from attnshare.errors import AttnshareError
from attnshare.judging.published_rule import ruler_score
from attnshare.prompt import indices
from attnshare.question import Document, span_name
from attnshare.questions.pool import Pool
from attnshare.readers.data.source import Data
from attnshare.tasks.examples.task import Examples
from attnshare.tasks.position.multi_document import MultiDocument
from attnshare.tasks.settings import validate
from tests.models import eager, generated
from tests.samples import prompts_of, write_lines

NAMES = ["Ada", "Bram", "Cleo", "Dov"]
ROWS = [
    {
        "question": f"who built tower {i}",
        "answer": name,
        "source": "ab"[i % 2],
        "documents": [f"Tower {i} is red.", f"{name} built it.", f"It has {i} doors."],
    }
    for i, name in enumerate(NAMES)
]
PAIRS = [["One", ["Far off.", " Quite so."]], ["Two", ["Ada built it."]], ["Three", ["The bridge is there."]]]
PASSAGES = [{"title": title, "text": "".join(text)} for title, text in PAIRS]
ASKED = {"question": "who", "answer": "Ada"}
BENCHMARKS = {
    "hotpot": ASKED | {"_id": "x", "context": PAIRS, "supporting_facts": [["Two", 0], ["Three", 0]]},
    "hub": ASKED
    | {
        "context": {"title": [p[0] for p in PAIRS], "sentences": [p[1] for p in PAIRS]},
        "supporting_facts": {"title": ["Three", "Two"], "sent_id": [0, 0]},
    },
    "musique": ASKED
    | {
        "answer_aliases": [],
        "question_decomposition": [{"paragraph_support_idx": 2}, {"paragraph_support_idx": 1}],
        "paragraphs": [
            {"title": p["title"], "paragraph_text": p["text"], "is_supporting": i > 0} for i, p in enumerate(PASSAGES)
        ],
    },
    "helmet": {
        "question": "who",
        "answers": ["Ada"],
        "ctxs": [p | {"has_answer": i == 1} for i, p in enumerate(PASSAGES)],
    },
    "longbench": {"input": "who", "answers": ["Ada"], "length": 9, "context": "Far off. Ada built it.\nAdam did not."},
    "ramdocs": {
        "question": "who",
        "gold_answers": ["Ada"],
        "documents": [{"text": "Ada built it.", "type": "correct"}, {"text": "Not Ada.", "type": "misinfo"}],
    },
}


def cases(tokenizer, index=0, **settings):
    """Each case's text, the text of its gold spans, and the prompt that is scored."""
    task = validate(Examples, {"chat_template": False} | settings)
    found = {}
    for question, text, prompt in prompts_of(task, tokenizer, index):
        places = sorted((one.number, place) for place, one in enumerate(question.documents) if one.is_gold)
        golds = [tokenizer.decode(np.take(prompt.ids, indices(prompt.spans[span_name(p)]))).strip() for _, p in places]
        found[question.labels["condition"], question.labels.get("length")] = text.text, golds, prompt, places
    return found


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmarks_rows_are_known_by_their_fields(tmp_path, tokenizer, name):
    (tmp_path / "b.json").write_text(json.dumps([BENCHMARKS[name]]))
    _, golds, *_ = cases(tokenizer, data=tmp_path / "b.json", document_template="{text}")["given", None]
    assert golds == ["The bridge is there."] * (name in ("hotpot", "hub", "musique")) + ["Ada built it."]


@pytest.mark.parametrize("name", ["r.jsonl", "r.json", "r.parquet", "r.csv", "typed.csv", "frame"])
def test_rows_are_the_same_however_they_are_saved(tmp_path, tokenizer, name):
    frame, path = pd.DataFrame(ROWS), tmp_path / name
    {
        "r.jsonl": lambda: write_lines(path, ROWS),
        "r.json": lambda: path.write_text(json.dumps({"data": ROWS}, indent=1), encoding="utf-8-sig"),
        "r.parquet": lambda: frame.to_parquet(path),
        "r.csv": lambda: frame.to_csv(path),
        "typed.csv": lambda: path.write_text(
            "My rows\n\n" + frame.rename(columns=str.title).to_csv(sep=";", index=False)
        ),
        "frame": lambda: None,
    }[name]()
    assert cases(tokenizer, 2, data=frame if name == "frame" else path) == cases(tokenizer, 2, data=ROWS)


def test_rows_follow_from_generate_and_eager_attention(folder, tokenizer, engine, caplog):
    both = ROWS[0] | {"documents": [{"text": text, "gold": i < 2} for i, text in enumerate(ROWS[0]["documents"])]}
    settings = {
        "data": [both, *ROWS[1:], ROWS[1] | {"answer": "yes"}],
        "lengths": [230, 400],
        "conditions": ["padded", "masked"],
        "evidence": "document",
    }
    trials = attnshare.probe(folder, max_new_tokens=5, chat_template=False, dtype="float32", **settings)
    assert "3 of 5 rows mark no gold" in caplog.text and "1 of 5 rows have no gold" in caplog.text
    assert trials.groupby("question").size().tolist() == [7, 7, 7, 7, 2] and set(trials.data_source) == {"a", "b"}
    made = cases(tokenizer, max_new_tokens=5, **settings)
    for row in trials.query("question == 0").itertuples():
        text, _, prompt, golds = made[row.condition, None if pd.isna(row.length) else row.length]
        lp_long, _, mass = eager(engine.model, prompt)
        assert row.loss == pytest.approx(eager(engine.model, made["oracle", None][2])[0] - lp_long, abs=2e-4)
        if not prompt.masked:
            assert row.output == tokenizer.decode(generated(engine.model, prompt.ids, 5)).split("\n")[0]
        if mass:
            top = tuple(np.transpose(list(row.heads)))
            assert list(row.share_golds) == pytest.approx([mass[span_name(p)][top].mean() for _, p in golds], abs=1e-5)
            assert row.share == pytest.approx(sum(row.share_golds), abs=1e-5)
        if pd.notna(row.length):
            assert row.length - 45 < row.n_tokens <= row.length and text.count("Ada") == 1
    masked = made["masked", 400][2]
    visible = tokenizer.decode(np.delete(masked.ids, indices(masked.masked)))
    assert masked.ids == made["padded", 400][2].ids and visible.count("Document") == 3

    tables = attnshare.summarize(trials, by="source")
    given = trials.query("condition == 'given'")
    assert list(tables["by"].query("condition == 'given'").loss) == pytest.approx(
        list(given.groupby("data_source").loss.mean())
    )
    assert tables["questions"].loss[0] == trials.query("condition not in ('oracle', 'closed_book')").loss.max()
    assert "log_length" in set(tables["fits"].query("condition == 'padded'").predictor) and set(tables["hops"].hop) == {
        1,
        2,
    }
    some = trials.iloc[[9, 4, 29]]
    again = attnshare.replay(some, data=settings["data"], dtype="float32")
    assert list(again.trial) == list(some.trial) and list(again.lp_long) == pytest.approx(list(some.lp_long), abs=1e-4)


def test_stray_spaces_and_blank_labels_change_no_row():
    row = {"question": "Who?", "answer": "Ada", "documents": ["Ada did."], "topic": "art"}
    loose = row | {"answer": " Ada ", "topic": "art ", "year": float("nan"), "note": " "}
    assert Data([loose]).questions() == Data([row]).questions()


def test_a_template_of_ones_own_may_have_other_braces(tokenizer):
    made = cases(tokenizer, data=ROWS, template='{"q": "{question}"}\n{context}\nA:', document_template="- {text}")
    assert made["oracle", None][0] == '{"q": "who built tower 0"}\n- Ada built it.\nA:'


def test_a_whole_prompt_is_taken_as_it_is(folder, engine):
    row = {"prompt": "x=7; y=2; x=", "short": "x=7; x=", "answer": 7, "needle": "x=7"}
    (trial,) = (
        attnshare.probe(folder, data=[row], max_new_tokens=2, dtype="float32")
        .query("condition == 'given'")
        .itertuples()
    )
    model = attnshare.Model(folder)
    short, long = (
        eager(engine.model, model.prompt(row[key], spans={"n": "x=7"}, answers="7")) for key in ("short", "prompt")
    )
    top = np.argsort(-short[2]["n"], axis=None)[:8]
    assert (trial.loss, trial.share) == pytest.approx((short[0] - long[0], long[2]["n"].flat[top].mean()), abs=1e-4)


def test_ruler_is_read_by_task_and_length_and_scored_by_its_own_rule(folder, tmp_path, tokenizer, engine):
    chain = "Track the variable assignment.\nVAR AB = 5\nGrass is green.\nVAR CD = VAR AB\nWhich have 5?"
    rows = {"vt": (chain, ["AB", "CD"]), "fwe": ("Read the coded text. a b a\nWhich?", ["a"])}
    for name, (text, outputs) in rows.items():
        (tmp_path / "512" / name).mkdir(parents=True)
        write_lines(
            tmp_path / "512" / name / "validation.jsonl",
            [{"index": 0, "input": text, "outputs": outputs, "length": 500, "answer_prefix": " They are"}] * 2,
        )
    made = cases(tokenizer, 1, data=tmp_path, chat_template=True)
    assert made["vt", 512][0].endswith("5?</s>assistant: They are") and made["vt", 512][1] == [
        "VAR AB = 5",
        "VAR CD = VAR AB",
    ]
    assert "Grass" not in made["oracle", None][0] and made["oracle", None][1] == made["vt", 512][1]
    trials = attnshare.probe(folder, data=tmp_path, trials=1, dtype="float32").set_index("condition")
    assert trials.output["vt"] == tokenizer.decode(generated(engine.model, made["vt", 512][2].ids, 30))
    assert trials.share.isna().to_dict() == {"fwe": True, "vt": False} and trials.loss["fwe"] == -trials.lp_long["fwe"]
    task = Examples(data=tmp_path)
    assert [ruler_score(task.units()[1].item.question, reply) for reply in ("ab, cd", "x\nCD", "")] == [1, 0.5, 0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            {"question": "q"},
            r"line 2: it lacks answer and documents \(or context\) \(it has question\). A good row is \{",
        ),
        (
            {"prompt": "a a", "short": "a", "answer": "b", "needle": "a"},
            "line 2: The span 'needle 0', 'a', occurs more than once",
        ),
        (ROWS[0] | {"documents": ["Ada " * 3000]}, r"line 2 needs \d+,\d{3} tokens.*--skip-long"),
    ],
)
def test_a_bad_row_is_named_before_the_weights_load(folder, tmp_path, monkeypatch, row, message):
    monkeypatch.setattr("attnshare.model.loading.load_weights", lambda *_: pytest.fail("the weights were loaded"))
    with pytest.raises(AttnshareError, match=message):
        good = row | {"prompt": "a c"} if "prompt" in row else ROWS[0]
        attnshare.probe(folder, data=write_lines(tmp_path / "r.jsonl", [good, row]))


def test_the_command_skips_long_rows_aloud_and_its_folder_replays(folder, cli):
    write_lines(Path("r.jsonl"), [*ROWS[:2], ROWS[0] | {"documents": ["Ada " * 3000]}])
    status, output, errors = cli(
        "probe", folder, "--data", "r.jsonl", "--skip-long", "--max-new-tokens", 2, "--out", "out"
    )
    assert status == 0, errors
    assert "1 of 3 questions are skipped" in errors and "as given" in output.splitlines()[0]
    assert "who built tower 1" in Path("out/report.html").read_text() and "pass --data" in cli("replay", "out")[2]
    replayed = [json.loads(line)["trial"] for line in cli("replay", "out", "--data", "r.jsonl")[1].splitlines()]
    assert replayed == list(attnshare.read_trials("out").trial)


def test_the_shipped_example_is_valid():
    assert len(Examples(data=Path(__file__).parents[3] / "examples/questions.jsonl").units()) == 3


def test_one_question_of_different_documents_is_several_haystacks():
    rows = [row | {"question": "What is the total?"} for row in ROWS]
    for task in (Examples(data=rows), MultiDocument(data=rows, sizes=[2])):
        assert len({unit.item.haystack for unit in task.units()}) == 4


def test_bm25_needs_no_spaces():
    cities = ["北京", "上海", "广州", "深圳", "成都", "西安"]
    pool = Pool(Document(None, "", f"{city}的人口很多，历史悠久。") for city in cities)
    assert [next(pool.ordered(f"{city}的人口是多少？")).text[:2] for city in cities] == cities
