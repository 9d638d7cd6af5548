"""The figures in the manual are those of data/. Its folders are also stored examples of each format."""

import re
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

import attnshare
from attnshare.analysis.report.numbers import cell
from attnshare.share import READ_AT
from attnshare.tasks.needle.recipe import CONDITIONS
from experiments import patch_heads
from experiments.head_choice import head_choice
from experiments.paper_figures import EVERY_HEAD, HEAD_COUNTS

CAUSES = {condition.name: condition.cause for condition in CONDITIONS if condition.cause}

ROOT = Path(__file__).parents[1]
FOLDERS = sorted(path.parent for path in (ROOT / "data").glob("*/run.json"))
VERDICT = re.compile(r"reproduced|consistent under a changed protocol|differs|cannot tell|not run here: `(\S+)`")
OLMO, SMOL = "allenai/OLMo-2-0425-1B-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct"
LENGTHS, KNOCK_OUT = [512, 1024, 2048], -float("inf")
BASE, TUNED = "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"
REGRESSIONS = {
    "1 needle": ("paper-olmo", OLMO),
    "OLMo-2": ("regression-small", OLMO),
    "SmolLM2": ("regression-small", SMOL),
}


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


def regression(name, folder, model):
    def fit(columns):
        return at(folder, "regression", columns, model=model)

    return {
        f"{name}: trials": fit("n"),
        f"{name}: haystacks": fit("haystacks"),
        f"{name}: R² on log(1/share)": fit("r2_share"),
        f"{name}: R² on log length": fit("r2_length"),
        f"{name}: their difference": fit("r2_difference"),
        f"{name}: slope on log(1/share)": fit("slope"),
        f"{name}: loss without a rival": at(folder, "rivals", "loss", model=model, rivals=0),
    }


def first_study():
    def curve(condition):
        accuracy = at("conditions-olmo", "lengths", "accuracy", condition=condition, length=LENGTHS)
        return accuracy + at("conditions-olmo", "lengths", "loss", condition=condition, length=2048)

    return {
        **{
            f"{k} rival{'s' * (k > 1)}": [
                text
                for folder, model in REGRESSIONS.values()
                for text in at(folder, "rivals_by_length", "loss", length=2048, rivals=k, model=model)
            ]
            for k in range(1, 6)
        },
        "neutral, ours": curve("neutral"),
        "masked, ours": curve("masked"),
        "135M, ours": at("masked-mmlu", "gaps", "accuracy", condition="masked", gap=[0, 3750, 6500]),
    }


def second_study():
    def curve(folder, column, positions, **where):
        return at(folder, "positions", column, **{"condition": "standard", "position": positions} | where)

    def gap(folder, columns="accuracy_gap accuracy_p loss_p", **where):
        return at(folder, "position_effect", columns, **where)

    def both(folder, positions, **where):
        return curve(folder, "accuracy", positions, **where) + gap(folder, **where)

    qa, t5, kv = "qa-small", "qa-encoder-decoder", "key-value-small"
    return {
        "135M, QA": both(qa, [0, 4, 9], model=TUNED),
        "its base twin, QA": both(qa, [0, 4, 9], model=BASE),
        "flan-t5-base, QA with 3 passages": both(t5, [0, 1, 2], size=3),
        "flan-t5-base, QA": both(t5, [0, 4, 9], size=10),
        "135M, key-value": both(kv, [0, 9, 19], condition="standard"),
        "135M, key-value with the query first": both(kv, [0, 9, 19], condition="query_aware"),
        "no passage": at(qa, "positions", "accuracy", model=TUNED, condition="closed_book"),
        "1 passage": at("retriever-small", "retrieved", "accuracy recall", size=1),
        "10 passages": at("retriever-small", "retrieved", "accuracy recall", size=10),
        **{
            name: curve(folder, "share", positions, **where) + gap(folder, "remaining gold_first", **where)
            for name, folder, positions, where in [
                ("QA on 135M", qa, [0, 4, 9], {"model": TUNED}),
                ("QA on its base twin", qa, [0, 4, 9], {"model": BASE}),
                ("key-value on 135M", kv, [0, 9, 19], {"condition": "standard"}),
            ]
        },
    }


def open_questions():
    def dose(column, intervention, dose, target="needle", folder="steering"):
        return at(folder, "doses", column, target=target, intervention=intervention, dose=dose)

    def restored(folder):
        steered = dose("accuracy", ["top_heads", "random_heads"], 3, folder=folder)
        return dose("accuracy", "none", 0, folder=folder) + steered

    def both(folder, condition):
        return at(folder, "regression", "r2_share r2_length", condition=condition)

    def planted(style):
        return at("rivals", "planted_rivals", "surprise", rival_style=style, rivals=[0, 1, 8])

    def needles(table, columns, **where):
        return [text for n in (1, 4, 24) for text in at(f"needles-{n}", table, columns, **where)]

    within = {"model": OLMO, "predictor": "log_inverse_share"}
    return {
        **{f"OLMo-2, competing, at {n:,}": at("regression-small", "fits", "r2", length=n, **within) for n in LENGTHS},
        **{f"OLMo-2, {condition}, to 2,048": both("conditions-olmo", condition) for condition in ("neutral", "masked")},
        **{f"135M, {condition}, to 8,000": both("conditions-small", condition) for condition in ("neutral", "masked")},
        **{
            condition: at("conditions-small", "lengths", "loss", condition=condition, length=[2048, 4096, 8000])
            for condition in ("neutral", "masked", "competing")
        },
        "OLMo-2": restored("steering-olmo"),
        "135M": restored("steering"),
        "the needle's, in the top heads: rise in loss": dose("loss_change", "top_heads", KNOCK_OUT),
        "the needle's, in random heads: rise in loss": dose("loss_change", "random_heads", KNOCK_OUT),
        "the rivals', in the top heads: points of accuracy over random heads": dose(
            "accuracy_over_control", "top_heads", KNOCK_OUT, "rivals"
        ),
        "accuracy": at("lookalike", "planted_rivals", "accuracy", rivals=[0, 1, 4]),
        "loss": at("lookalike", "planted_rivals", "loss", rivals=[0, 1, 4]),
        "worded like the needle": planted("plain"),
        "marked as outdated": planted("outdated"),
        "loss, over a masked gap's": at(
            "masked-mmlu", "gaps", "loss_over_masked", gap=6500, condition=["text", "whitespace"]
        ),
        "mean loss": needles("lengths", "loss"),
        "slope": needles("fits", "slope", predictor="log_inverse_share"),
    }


def deciding_token(folder):
    choice = head_choice(ROOT / "data" / folder).to_dict("records")
    top = {f"top {k}": k for k in HEAD_COUNTS if k != 8} | {"all heads": EVERY_HEAD[folder]}
    fits = [
        attnshare.summarize(ROOT / "data" / folder, top_k=list(top.values()), read_at=read_at) for read_at in READ_AT
    ]
    counts = [tables["regression"].set_index("top_k").to_dict("index") for tables in fits]
    return {
        "R² on log(1/share)": at(folder, "deciding", "r2 r2_answer"),
        "its gain at the deciding token": at(folder, "deciding", "r2_gain"),
        "AUROC for a wrong answer": at(folder, "deciding", "auroc auroc_answer"),
        "its gain": at(folder, "deciding", "auroc_gain"),
        **{f"R², {name}": [cell(tables[k], "r2_share") for tables in counts] for name, k in top.items()},
        "R², one fixed set of 8": [cell(row, "r2_fixed") for row in choice],
        "its gain over each trial's own 8": [cell(row, "r2_fixed_gain") for row in choice],
        "held-out R² of the share": [cell(row, "r2_held_out") for row in choice],
        "what the rivals add to that": [cell(row, "r2_rivals_gain") for row in choice],
    }


def real_text():
    hotpot = {"OLMo-2": "hotpot-olmo", "135M": "hotpot-small"}
    return {
        **{
            f"{model}, {condition}": at(folder, "regression", "n r2_share r2_length r2_difference", condition=condition)
            for model, folder in hotpot.items()
            for condition in ("padded", "given")
        },
        **{
            f"{model}, accuracy": at(folder, "lengths", "accuracy", condition=["closed_book", "oracle", "given"])
            + at(folder, "lengths", "accuracy", condition="padded", length=[512, 1536])
            for model, folder in hotpot.items()
        },
        **{
            f"{model}, {name}": at(folder, "hops", "share_right share_wrong share_drop", condition="padded", hop=hop)
            for model, folder in hotpot.items()
            for hop, name in ((1, "first hop"), (2, "second hop"))
        },
        **{
            f"`{task}`": at("ruler-small", "lengths", "score", condition=task, length=[1024, 2048])
            + (at("ruler-small", "deciding", "auroc auroc_answer", condition=task) if mixed else [])
            for task, mixed in {"niah_single_1": False, "niah_multikey_2": True, "vt": True, "fwe": False}.items()
        },
    }


def profiles():
    usable, causes = (tables("profile")[name] for name in ("usable", "causes"))
    models = [TUNED, "HuggingFaceTB/SmolLM2-360M-Instruct", OLMO]
    rows = usable.set_index(["condition", "model"]).to_dict("index")
    bound = {"below": "under ", "at_least": "at least ", "measured": ""}
    found = {"longest length run": [f"{causes.length[causes.model == model].max():,}" for model in models]}
    for condition, cause in CAUSES.items():
        found[f"usable length, `{condition}`"] = [
            f"{bound[row['bound']]}{row['usable_length']:,}{'' if row['certain'] else '*'}"
            for row in (rows[condition, model] for model in models)
        ]
        found[f"cost of {cause}"] = at("profile", "causes", "cost", cause=cause, length=1024, model=models)
    return found


def patched_heads():
    table = patch_heads.summary(pd.read_csv(ROOT / "data/patched-heads.csv"))
    parts = (f"the part of it that {heads} heads remove" for heads in ("the top", "eight random"))
    cells = (["{:.2f} [{:.2f}, {:.2f}]".format(*row)] for row in table.to_numpy())
    return dict(zip(["the loss without copying", *parts], cells, strict=True))


def measured():
    found = patched_heads() | first_study() | second_study() | open_questions() | real_text() | profiles()
    for name, where in REGRESSIONS.items():
        found |= regression(name, *where)
    olmo, smol = map(deciding_token, EVERY_HEAD)
    return found | {name: olmo[name] + smol[name] for name in olmo}


def table_rows(page):
    """Each row of each table in a Markdown page, by its headings."""
    for table in re.findall(r"(?:^\|.*\n)+", (ROOT / page).read_text(encoding="utf-8"), re.MULTILINE):
        headings, _, *rows = ([text.strip() for text in line.strip("|").split("|")] for line in table.splitlines())
        yield from (dict(zip(headings, row, strict=True)) for row in rows)


def test_the_results_page_has_the_figures_of_the_data_one_a_cell_and_no_others():
    written = {}
    for row in table_rows("docs/results.md"):
        name, *ours = (text for heading, text in row.items() if not re.match("published|verdict|why", heading))
        if (ours := list(filter(None, ours))) and not re.search("published|perfect reader", name):
            written[name] = ours
    assert written == measured()


@pytest.mark.parametrize("name", REGRESSIONS)
def test_the_published_regression_is_quoted_rightly(name):
    folder, model = REGRESSIONS[name]
    written = {row.get("claim"): row.get("published") for row in table_rows("docs/results.md")}
    for claim, predictor, column in [
        ("trials", "log_inverse_share", "published_n"),
        ("R² on log(1/share)", "log_inverse_share", "published_r2"),
        ("R² on log length", "log_length", "published_r2"),
        ("slope on log(1/share)", "log_inverse_share", "published_slope"),
    ]:
        expected = at(folder, "fits", column, model=model, predictor=predictor, length=None)
        assert [written[f"{name}: {claim}"]] == expected


def test_each_claim_has_one_verdict_and_what_was_not_run_has_its_file():
    verdicts = [VERDICT.fullmatch(row["verdict"]) for row in table_rows("docs/results.md") if row.get("verdict")]
    assert len(verdicts) > 20 and all(verdicts)
    assert all((ROOT / "experiments" / f"{match[1]}.toml").is_file() for match in verdicts if match[1])


def test_a_claim_is_reproduced_only_on_the_published_protocol_with_the_published_value_in_our_interval():
    written = list(table_rows("docs/results.md"))
    rows = [row for row in written if row.get("verdict") == "reproduced" and "ours" in row]
    rows += [
        {"claim": "1 needle", "published": row["published, OLMo-2"], "ours": row["OLMo-2, 1 needle"]}
        for row in written
        if "OLMo-2, 1 needle" in row
    ]
    assert rows and set(attnshare.read_trials(ROOT / "data/paper-olmo").needles) == {1}
    for row in rows:
        (published, *_), (_, low, high) = (re.findall(r"-?[\d.]+", row[side]) for side in ("published", "ours"))
        assert row["claim"].startswith("1 needle") and float(low) <= float(published) <= float(high)
