"""The section for a model card."""

import shlex
import shutil
from pathlib import Path

import pytest

import attnshare
from attnshare import AttnshareError
from attnshare.analysis.display.numbers import usable_length
from tests.samples import DATA, simulated


def test_a_card_sets_models_side_by_side_and_leaves_out_what_was_not_measured(cli):
    assert cli("report", DATA / "profile", "--card", "--out", "cards/my card.md")[0] == 0
    card = Path("cards/my card.md").read_text(encoding="utf-8")
    usable = attnshare.summarize(DATA / "profile")["usable"].query("kind == 'literal' and condition == 'neutral'")
    line = next(line for line in card.splitlines() if line.startswith("| Usable length with neutral filler |"))
    assert all(usable_length(row) in line for row in usable.to_dict("records"))
    assert "Costliest cause" in card and "R² of the loss" in card and "Change in accuracy" not in card
    assert "(my%20card-figure.png)" in card and Path("cards/my card-figure.png").stat().st_size > 10_000
    assert card.count("attnshare profile ") == 3


def test_the_cards_command_measures_the_same_trials_and_other_settings_are_marked(folder, cli, tmp_path):
    other = shutil.copytree(folder, tmp_path / "other")
    settings = {"lengths": [64], "conditions": ["neutral"], "trials": 24, "needles": 2, "cache": "streaming:0.5"}
    first = attnshare.probe(folder, seed=3, out="first", **settings)
    attnshare.probe(other, seed=4, out="second", **settings)
    card = attnshare.report("first", "second", card=True, out="card.md").read_text(encoding="utf-8")
    assert "was measured under other settings than the first: seed." in card and "under streaming:0.5" in card
    _, *arguments = shlex.split(next(line for line in card.splitlines() if line.startswith("attnshare probe")))
    assert cli(*arguments, "--out", "again")[0] == 0
    assert set(attnshare.read_trials("again").trial) == set(first.trial)


def test_a_name_stays_text_and_a_card_of_nothing_is_refused(tmp_path):
    card = attnshare.report(simulated().assign(model="<b>|[x](y)"), card=True, out=tmp_path / "card.md")
    assert r"\<b\>\|\[x\](y)" in card.read_text(encoding="utf-8")
    with pytest.raises(AttnshareError, match="nothing that a card shows"):
        attnshare.report(simulated().head(3), card=True, out=tmp_path / "card.md")
