"""The folders in data/, and what the README and paper_figs/ say of them."""

import json
import re

import pandas as pd
import pytest

import attnshare
from attnshare.analysis.display.numbers import cell
from attnshare.sweep.experiment import read_experiment
from experiments.inspection.evaluate import stored_rates
from experiments.paper_figures import FIGURES, OUT, table_files
from tests.test_results import FOLDERS, ROOT, table_rows


def test_the_papers_tables_are_up_to_date_and_each_figure_has_its_caption():
    assert all((OUT / name).read_text(encoding="utf-8") == text for name, text in table_files().items())
    assert re.findall(r"\((\w+)\.png\)", (OUT / "README.md").read_text(encoding="utf-8")) == list(FIGURES)
    assert {path.name for path in OUT.glob("*.p??")} == {f"{n}.{kind}" for n in FIGURES for kind in ("pdf", "png")}


def test_every_folder_opens_whole_with_the_trials_that_the_card_and_the_readme_count():
    card = {row["folder"].strip("`"): row["trials"] for row in table_rows("data/README.md") if "folder" in row}
    trials = {folder.name: attnshare.read_trials(folder).trial for folder in FOLDERS}
    assert card == {name: f"{len(rows):,}" for name, rows in trials.items()}
    assert f"{pd.concat(trials).nunique():,} distinct trials" in (ROOT / "README.md").read_text(encoding="utf-8")
    assert {json.loads((folder / "run.json").read_text())["format_version"] for folder in FOLDERS} == {1, 2, 3, 4}


@pytest.mark.parametrize(
    "name",
    [
        "regression-small",
        "steering",
        "steering-olmo",
        "rivals",
        "lookalike",
        "conditions-olmo",
        "conditions-small",
        "key-value-small",
        "deciding-token",
        "paper-olmo",
    ],
)
def test_a_folder_was_made_by_the_experiment_file_of_its_name(name):
    settings = read_experiment(ROOT / "experiments" / f"{name}.toml").task.settings()
    stored = json.loads((ROOT / "data" / name / "run.json").read_text())["experiment"]
    assert stored.items() <= settings.items()


def test_steering_ran_on_haystacks_of_the_regression_and_agrees_with_it():
    steering, regression = (
        attnshare.read_trials(ROOT / "data" / name).set_index("trial") for name in ("steering-olmo", "regression-small")
    )
    unsteered = steering.query("intervention == 'none'")[["loss", "share"]]
    pd.testing.assert_frame_equal(unsteered, regression.loc[unsteered.index, ["loss", "share"]], atol=1e-4)


def test_format_2_gives_the_trials_of_format_1():
    new, old = (
        attnshare.read_trials(ROOT / "data" / name).set_index("trial")[["loss", "share", "correct"]]
        for name in ("deciding-token", "regression-small")
    )
    pd.testing.assert_frame_equal(new, old.loc[new.index], atol=5e-4)


def test_the_demo_reaches_its_verdict_as_often_as_the_readme_says():
    wins = (pd.read_csv(ROOT / "data/demo-power.csv")["r2_difference_low"] > 0).sum()
    assert f"{wins} of 10 seeds" in (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_inspect_page_has_the_stored_rates():
    page = (ROOT / "docs/inspect.md").read_text(encoding="utf-8")
    for name, row in stored_rates(ROOT / "data/inspect").iterrows():
        assert cell(row.rename(lambda column: column.replace("rate", "accuracy")), "accuracy") in page, name
