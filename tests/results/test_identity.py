"""A row's results depend on that row alone, and runs that differ are never pooled."""

import json
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import attnshare

NOTES = ["It is red.", "It has three doors.", "It rains.", "Cows graze."]
ROWS = [
    {"id": f"row{i}", "question": f"who built tower {i % 4}", "answer": "Ada", "documents": ["Ada did.", *NOTES[:i]]}
    for i in range(5)
]
RESULTS = ["output", "ids_sha256", "loss", "share", "correct", "diagnosis"]


@cache
def model(folder):
    return attnshare.Model(folder, dtype="float32")


def probe(folder, rows=ROWS, **options):
    return attnshare.probe(model(folder), **{"data": rows, "max_new_tokens": 2, "audit": False} | options)


@cache
def of_all_rows(folder):
    return probe(folder, fix="keep-random:1").set_index(["id", "variant", "condition"])[RESULTS]


@settings(max_examples=6)
@given(st.lists(st.sampled_from(range(len(ROWS))), min_size=1, unique=True))
def test_shuffling_adding_or_removing_other_rows_changes_nothing(folder, places):
    some = probe(folder, [ROWS[place] for place in places], fix="keep-random:1")
    some = some.set_index(["id", "variant", "condition"])[RESULTS]
    pd.testing.assert_frame_equal(some, of_all_rows(folder).loc[some.index], atol=1e-4, check_dtype=False)


@pytest.mark.parametrize(
    "change",
    [
        {"data": [row | {"documents": [*row["documents"], "Far off."]} for row in ROWS[:4]][::-1]},
        {"max_new_tokens": 3},
        {"lead_in": "It was"},
        {"evidence": "document"},
        {"chat_template": False},
        {"seed": 1},
    ],
    ids=lambda change: next(iter(change)),
)
def test_two_runs_that_differ_are_variants_paired_by_question(folder, tmp_path, change):
    common = {"data": ROWS[:4], "fix": "keep-bm25:1"}
    frames = probe(folder, out=tmp_path / "a", **common), probe(folder, out=tmp_path / "b", **common | change)
    for sources in ((tmp_path / "a", tmp_path / "b"), frames, [pd.concat(frames)]):
        tables = attnshare.summarize(*sources)
        assert list(tables["lengths"].query("condition == 'given'").n) == [4] * 4
        assert list(tables["variants"].pairs) == [4] * 3 and len(tables["fixes"]) == 2


def test_runs_that_only_choose_other_trials_are_one_variant(folder):
    runs = probe(folder, trials=2), probe(folder, trials=4, attention=False)
    assert attnshare.read_trials(*runs).variant.value_counts().to_dict() == {"base": 12}


def test_the_findings_say_how_much_of_the_plan_is_missing(folder, cli):
    Path("e.toml").write_text(f"models = ['{folder}']\nlengths = [1900]\ntrials = 6")
    for shard in range(3):
        attnshare.run("e.toml", shard=f"{shard}/3", out=f"s{shard}", audit=False)
    assert "2 of the 6 planned" in cli("fit", "s0", "s1")[1].splitlines()[0]
    assert "2 of the 6 planned" in attnshare.report("s0", "s1", out="r.html").read_text()
    assert "planned" not in cli("fit", "s0", "s1", "s2")[1]


def test_accuracies_that_are_compared_rest_on_the_same_questions():
    columns = {
        "haystack": range(14),
        "correct": [True] * 2 + [False] * 12,
        "correct_short": [True] * 4 + [False] + [None] * 9,
    }
    as_given = pd.DataFrame(columns).assign(condition="given")
    alone = as_given[:5].assign(condition="oracle", correct=as_given.correct_short)
    said = repr(attnshare.summarize(pd.concat([as_given, alone]).assign(task="examples", golds=1, loss=0.0)))
    assert "14% [4, 40] as given (14 questions). On the 5 that have gold, it is 40% [12, 77] as given and 80%" in said


def test_a_table_says_which_measure_differs_and_every_row_has_every_column(cli):
    base = pd.DataFrame({"haystack": range(20), "length": 64, "correct": False, "correct_short": False, "loss": 1.0})
    pd.concat([base.assign(variant="base", lp_long=-1.0), base.assign(variant="b", lp_long=-3.0)]).to_csv("t.csv")
    (row,) = json.loads(cli("fit", "t.csv", "--table", "variants")[1])
    assert (row["differs"], row["differs_in"]) == (True, "lp_long")
    assert [row["usable_length"] for row in json.loads(cli("fit", "t.csv", "--table", "usable")[1])] == [None, None]
