"""reference.jsonl holds trials measured with the harness of Liu, arXiv 2611.04169 (float32, CPU)."""

import json
from pathlib import Path

import pandas as pd
import pytest

import attnshare
from attnshare.api.replay import open_replay
from attnshare.defaults import MODEL
from attnshare.errors import AttnshareError
from attnshare.model.model import Model
from attnshare.options import LoadOptions
from attnshare.tasks.needle.haystack import Haystack
from attnshare.tasks.needle.recipe import Recipe
from attnshare.tasks.needle.wording import NeedleWording
from attnshare.tasks.task import ids_digest
from tests.samples import write_lines

REFERENCE = [json.loads(line) for line in Path(__file__).with_name("reference.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def real_tokenizer():
    return Model(MODEL).prompt_tokenizer


@pytest.mark.hub
def test_token_ids_are_the_published_harness(real_tokenizer):
    for row in REFERENCE:
        recipe = Recipe(
            *(row[k] for k in ("seed", "length", "condition", "filler")), 1, row["depth"], row["distractors"]
        )
        prompt = Haystack(real_tokenizer, NeedleWording(), recipe).long(0)
        assert ids_digest(prompt.ids + prompt.answers[0]) == row["ids_sha256"]


@pytest.mark.hub
def test_measurements_are_the_published_harness(tmp_path, cli):
    rows = [REFERENCE[i] for i in (0, 11, 13)]
    status, output, _ = cli("replay", write_lines(tmp_path / "rows.jsonl", rows), "--device", "cpu")
    assert status == 0
    for expected, line in zip(rows, output.splitlines(), strict=True):
        for column, value in expected.items():
            tolerance = 0.0005 if "share" in column else 0.002
            assert json.loads(line)[column] == (pytest.approx(value, abs=tolerance) if type(value) is float else value)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("recipe", "digest"),
    [
        (Recipe(1, 200, "competing", "records"), "46d13b633762923e"),
        (Recipe(2, 200, "neutral", "words", 4), "a26454dba6eff0a1"),
        (Recipe(3, 200, "competing", "records", 24), "b8a7dfdf10b69e6f"),
        (Recipe(4, 200, "lookalike", "records", 2, rival_style="plain", planted=3), "c29665ca4c159291"),
        (Recipe(5, 200, "masked", "numbers", 2, rival_style="outdated", planted=2), "b4d37b4236d4e7e8"),
    ],
)
def test_the_order_of_draws_never_changes(real_tokenizer, recipe, digest):
    haystack = Haystack(real_tokenizer, NeedleWording(), recipe)
    assert ids_digest(haystack.long(0).ids + haystack.short(recipe.needles - 1).ids) == digest


@pytest.mark.parametrize(
    "settings",
    [
        "needles = 1\nconditions = ['masked', 'competing']\nchat_template = true",
        "needles = 8\ndoses = [-inf]",
        "needles = 2\nrivals = [0, 2]\nrival_styles = ['outdated']\ndoses = [2]\ntargets = ['rivals']",
        "conditions = ['neutral']\nfiller_text = 'a b c d'\nkeys = ['x', 'y', 'z']",
    ],
)
def test_any_row_of_a_folder_replays(folder, tmp_path, settings):
    (tmp_path / "e.toml").write_text(f"models = ['{folder}']\nlengths = [120]\ntrials = 2\n{settings}")
    stored, again = attnshare.run(tmp_path / "e.toml", out=tmp_path / "out"), attnshare.replay(tmp_path / "out")
    assert list(again.trial) == list(stored.trial)
    columns = ["loss", "share", "share_rivals", "needle_start", "rivals"]
    pd.testing.assert_frame_equal(again[columns], stored[columns], atol=1e-4)
    if "keys" in settings:
        with pytest.raises(AttnshareError, match="wording of its own"):
            attnshare.replay(stored)


def test_show_marks_the_spans_of_a_harness_row(folder):
    row = {"model": folder, "seed": 5, "L": 20, "depth": 0.0, "nd": 0}
    (text,) = open_replay(pd.DataFrame([row]), LoadOptions()).shown()
    assert "question.\n[needle: The secret code of the pillow is 8244.][filler:The secret" in text
    assert text.endswith("pillow is[answer: 8244]\n")
