"""The figures in the manual are those of data/. Its folders are also the stored examples of format 1."""

import json
import re
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

import attnshare
from attnshare.analysis.display import cell
from attnshare.sweep.experiment import read_experiment, settings_of
from experiments.inspection.evaluate import stored_rates
from experiments.paper_figures import FOLDERS, main_table

ROOT = Path(__file__).parents[1]
NUMBER = re.compile(r"<?[-+]?\d+(?:,\d{3})*(?:\.\d+)?")
VERDICT = re.compile(r"reproduced|consistent under a changed protocol|differs|not run here: `(\S+)`")
OLMO, SMOL = "allenai/OLMo-2-0425-1B-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct"
LENGTHS = [512, 1024, 2048]
BASE, TUNED = "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"


@cache
def tables(folder):
    return attnshare.summarize(ROOT / "data" / folder)


def at(folder, table, columns, **where):
    """Cells of the rows that match, in order. A list gives several rows, and None a missing label."""
    several = next((key for key, value in where.items() if isinstance(value, list)), None)
    if several:
        return [text for value in where[several] for text in at(folder, table, columns, **where | {several: value})]
    rows = tables(folder)[table]
    for key, value in where.items():
        rows = rows[rows[key].isna() if value is None else rows[key] == value]
    (row,) = rows.to_dict("records")
    return [cell(row, column) for column in columns.split()]


def regression(name, model):
    def fit(predictor, columns, length=None):
        return at("regression-small", "fits", columns, model=model, predictor=predictor, length=length)

    return {
        f"{name}: trials": fit("log_inverse_share", "n haystacks"),
        f"{name}: R² on log(1/share)": fit("log_inverse_share", "r2"),
        f"{name}: R² on log length": fit("log_length", "r2"),
        f"{name}: their difference": fit("log_inverse_share", "r2_difference"),
        f"{name}: slope on log(1/share)": fit("log_inverse_share", "slope"),
        f"{name}: loss without a rival": at("regression-small", "rivals", "loss", model=model, rivals=0),
        f"{name}: loss grows with rivals": at(
            "regression-small", "rivals_by_length", "loss", model=model, length=2048, rivals=[1, 2, 3, 4, 5]
        ),
    }


def first_study():
    def curve(condition):
        accuracy = at("conditions-olmo", "lengths", "accuracy", condition=condition, length=LENGTHS)
        return accuracy + at("conditions-olmo", "lengths", "loss", condition=condition, length=2048)

    return {
        "Neutral filler is cheap": curve("neutral"),
        "Masked filler has a cost too": curve("masked"),
        "A masked gap lowers accuracy on MMLU": at(
            "masked-mmlu", "gaps", "accuracy", condition="masked", gap=[0, 3750, 6500]
        ),
    }


def second_study():
    def curve(folder, column, positions, **where):
        return at(folder, "positions", column, **{"condition": "standard", "position": positions} | where)

    def gap(folder, columns="accuracy_gap accuracy_p", **where):
        return at(folder, "position_effect", columns, **where)

    qa, t5, kv = "qa-small", "qa-encoder-decoder", "key-value-small"
    return {
        "Accuracy is U-shaped in position": curve(qa, "accuracy", [0, 4, 9], model=TUNED) + gap(qa, model=TUNED),
        "The middle can be worse than no passages": curve(qa, "accuracy", 4, model=TUNED)
        + at(qa, "positions", "accuracy", model=TUNED, condition="closed_book"),
        "Base models show the U too": curve(qa, "loss", [0, 4, 9], model=BASE)
        + gap(qa, "loss_p accuracy_gap accuracy_p", model=BASE),
        "An encoder-decoder is flat inside its training length": gap(t5, "accuracy_gap accuracy_p loss_p", size=3),
        "It is U-shaped past that length": curve(t5, "accuracy", [0, 4, 9], size=10) + gap(t5, "accuracy_p", size=10),
        "Key-value retrieval sags in the middle": curve(kv, "accuracy", [0, 9, 19]),
        "The query first all but solves key-value retrieval": curve(
            kv, "accuracy", [0, 9, 19], condition="query_aware"
        ),
        "A reader gains less than recall does": at("retriever-small", "retrieved", "recall accuracy", size=[1, 10]),
        "Does the share follow the U?": curve(qa, "share", [0, 4, 9], model=TUNED),
        "How much of the position effect on loss is left once share is fixed?": gap(
            qa, "remaining", model=[TUNED, BASE]
        )
        + gap(kv, "remaining", condition="standard"),
        "Do the heads rank the gold item first in the long prompt?": gap(qa, "gold_first", model=[TUNED, BASE])
        + gap(kv, "gold_first", condition="standard"),
    }


def open_questions():
    def dose(column, intervention, dose, target="needle", folder="steering"):
        return at(folder, "doses", column, target=target, intervention=intervention, dose=dose)

    def restored(folder):
        steered = dose("accuracy", ["top_heads", "random_heads"], 3, folder=folder)
        return dose("accuracy", "none", 0, folder=folder) + steered

    def without_rivals(folder):
        where = {"length": None, "condition": ["neutral", "masked"], "predictor": ["log_inverse_share", "log_length"]}
        return at(folder, "fits", "r2", **where)

    def planted(style):
        return at("rivals", "planted_rivals", "surprise", rival_style=style, rivals=[0, 1, 8])

    def within(model):
        return at("regression-small", "fits", "r2", model=model, predictor="log_inverse_share", length=LENGTHS)

    def needles(table, columns, **where):
        return [text for n in (1, 4, 24) for text in at(f"needles-{n}", table, columns, **where)]

    return {
        "Does share predict when length is fixed?": within(OLMO),
        "Does it predict on neutral and masked filler?": without_rivals("conditions-olmo"),
        "And over a whole window?": without_rivals("conditions-small"),
        "Is neutral filler cheap to the window's end?": at(
            "conditions-small", "lengths", "loss", condition="neutral", length=[2048, 4096, 8000]
        )
        + at("conditions-small", "lengths", "loss", condition=["masked", "competing"], length=8000),
        "Does more attention on the needle restore the answer?": restored("steering-olmo"),
        "And on a weaker model?": restored("steering"),
        "Is it the look of the records that costs, or their conflict?": at(
            "lookalike", "planted_rivals", "accuracy loss", rivals=[0, 1, 4]
        ),
        "Does a knock-out of the needle cost it?": dose("loss_change", ["top_heads", "random_heads"], -float("inf")),
        "Does a knock-out of the rivals help?": dose("accuracy_over_control", "top_heads", -float("inf"), "rivals"),
        "What do rivals cost at a fixed length?": planted("plain"),
        "And if they are marked as outdated?": planted("outdated"),
        "Does a visible gap cost more than a masked one?": at(
            "masked-mmlu", "gaps", "loss_over_masked", gap=6500, condition=["text", "whitespace"]
        ),
        "Do several needles change the loss?": needles("lengths", "loss"),
        "Do they change the slope?": needles("fits", "slope", predictor="log_inverse_share"),
    }


def measured():
    models = regression("OLMo-2", OLMO) | regression("SmolLM2", SMOL)
    return models | first_study() | second_study() | open_questions()


def table_rows(page):
    """Each row of each table in a Markdown page, by its headings."""
    for table in re.findall(r"(?:^\|.*\n)+", (ROOT / page).read_text(encoding="utf-8"), re.MULTILINE):
        headings, _, *rows = ([text.strip() for text in line.strip("|").split("|")] for line in table.splitlines())
        yield from (dict(zip(headings, row, strict=True)) for row in rows)


def test_the_results_page_has_the_figures_of_the_data_and_no_others():
    written = {next(iter(row.values())): NUMBER.findall(row["ours"]) for row in table_rows("docs/results.md")}
    expected = {claim: NUMBER.findall(" ".join(cells)) for claim, cells in measured().items()}
    assert {claim: numbers for claim, numbers in written.items() if numbers} == expected


@pytest.mark.parametrize(("name", "model"), [("OLMo-2", OLMO), ("SmolLM2", SMOL)])
def test_the_published_regression_is_quoted_rightly(name, model):
    written = {row.get("claim"): row.get("published") for row in table_rows("docs/results.md")}
    for claim, predictor, column in [
        ("trials", "log_inverse_share", "published_n"),
        ("R² on log(1/share)", "log_inverse_share", "published_r2"),
        ("R² on log length", "log_length", "published_r2"),
        ("slope on log(1/share)", "log_inverse_share", "published_slope"),
    ]:
        expected = at("regression-small", "fits", column, model=model, predictor=predictor, length=None)
        assert [written[f"{name}: {claim}"]] == expected


def test_each_claim_has_one_verdict_and_what_was_not_run_has_its_file():
    verdicts = [VERDICT.fullmatch(row["verdict"]) for row in table_rows("docs/results.md") if row.get("verdict")]
    assert len(verdicts) > 20 and all(verdicts)
    assert all((ROOT / "experiments" / f"{match[1]}.toml").is_file() for match in verdicts if match[1])


def test_the_main_table_is_up_to_date():
    saved = pd.read_csv(ROOT / "paper_figs/main_table.csv", dtype=str, keep_default_na=False)
    assert saved.equals(main_table({folder.name: tables(folder.name) for folder in FOLDERS})[saved.columns])


def test_every_folder_opens_whole_with_the_trials_that_the_card_and_the_readme_count():
    card = {row["folder"].strip("`"): row["trials"] for row in table_rows("data/README.md") if "folder" in row}
    trials = {folder.name: attnshare.read_trials(folder).trial for folder in FOLDERS}
    assert card == {name: f"{len(own):,}" for name, own in trials.items()}
    assert f"{pd.concat(trials).nunique():,} distinct trials" in (ROOT / "README.md").read_text(encoding="utf-8")
    assert {json.loads((folder / "run.json").read_text())["format_version"] for folder in FOLDERS} == {1}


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
    ],
)
def test_a_folder_was_made_by_the_experiment_file_of_its_name(name):
    settings = settings_of(read_experiment(ROOT / "experiments" / f"{name}.toml").task)
    stored = json.loads((ROOT / "data" / name / "run.json").read_text())["experiment"]
    assert stored.items() <= settings.items()


def test_steering_ran_on_haystacks_of_the_regression_and_agrees_with_it():
    steering, regression = (
        attnshare.read_trials(ROOT / "data" / name).set_index("trial") for name in ("steering-olmo", "regression-small")
    )
    unsteered = steering.query("intervention == 'none'")[["loss", "share"]]
    pd.testing.assert_frame_equal(unsteered, regression.loc[unsteered.index, ["loss", "share"]], atol=1e-4)


def test_the_inspect_page_has_the_stored_rates():
    page = (ROOT / "docs/inspect.md").read_text(encoding="utf-8")
    for name, row in stored_rates(ROOT / "data/inspect").drop(index="paired change").iterrows():
        assert cell(row.rename(lambda column: column.replace("rate", "accuracy")), "accuracy") in page, name
