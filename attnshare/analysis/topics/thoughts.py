"""What a thought gains, what becomes of the answer in it, and whether the share still explains the loss after it."""

import re
from collections.abc import Iterator

import pandas as pd

from attnshare.analysis.display.numbers import cell, number
from attnshare.analysis.display.phrases import Claims, Row, doubt, under
from attnshare.analysis.plots.bars import stacked_bars
from attnshare.analysis.plots.layout import Drawn
from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.sheet import Sheet
from attnshare.analysis.statistics.fits import fittable, log_inverse
from attnshare.analysis.statistics.groups import DESIGN, Labels, groups, unfixed, untreated
from attnshare.analysis.statistics.intervals import auroc, rate, regress
from attnshare.analysis.statistics.multiplicity import clear_signs
from attnshare.analysis.statistics.pairs import in_pairs, paired_difference
from attnshare.analysis.topic import Table, Topic, Writer
from attnshare.defaults import BASE
from attnshare.results.column import Holds
from attnshare.results.column_types import given, has
from attnshare.results.declarations import Declarations

SHARES_AFTER_THOUGHT = ("share", "share_copies", "share_peak")
VERBS = {1: "raises accuracy", 0: "does not clearly change accuracy", -1: "lowers accuracy"}
COLOURS_OF_OUTCOMES = {
    "right": 2,
    "never found in the thought": 5,
    "found, and then lost": 7,
    "wrong, with no thought": 0,
}


def by_thought(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Make a row for each budget, from the trials that were also run without a thought, if any were.

    `never_found` and `found_then_lost` count the wrong answers alone.
    """
    trials = untreated(trials[~declared.is_baseline(trials)], ["intervention"])
    rows = []
    for _, group in groups(trials, [*(key for key in DESIGN if key != "variant"), "condition"]):
        for labels, thinking in groups(group[given(group, "thought_tokens")], [*DESIGN, "condition"]):
            without = re.sub(r" ?think \d+", "", labels["variant"]) or BASE
            paired, plain = in_pairs(thinking, group[(group["variant"] == without) & ~given(group, "thought_tokens")])
            if len(paired):
                thinking = paired
            row = labels | {"think": int(thinking["think"].max()), "n": len(thinking)}
            row["thought_tokens"] = thinking["thought_tokens"].mean()
            row["empty_thoughts"] = int((thinking["thought_tokens"] == 0).sum())
            row["unfinished_thoughts"] = int(thinking["thought_finished"].isin([False]).sum())
            rows.append(row | _after_thought(thinking, plain))
    return pd.DataFrame(rows)


def _after_thought(thinking: pd.DataFrame, plain: pd.DataFrame) -> Labels:
    if not has(thinking, "correct"):
        return {}
    wrong = thinking[thinking["correct"].isin([False])]
    row: Labels = rate("accuracy", thinking["correct"], thinking["haystack"])
    row |= {outcome: int((wrong["thought_outcome"] == outcome).sum()) for outcome in ("never_found", "found_then_lost")}
    if plain.empty:
        return row
    return row | {"plain_accuracy": plain["correct"].mean()} | paired_difference(thinking, plain, "change")


def by_share_after_thought(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Fit the loss on the log of each share, over all conditions. `r2_gain` is the gain over the needle's share."""
    if not has(trials, "share_copies", "loss"):
        return pd.DataFrame()
    trials = untreated(fittable(trials, declared), ["intervention"])
    rows = []
    for labels, group in groups(trials[given(trials, "share")], DESIGN):
        for name in SHARES_AFTER_THOUGHT:
            measured = group[given(group, name)]
            if measured.empty:
                continue
            haystacks, distinct = pd.factorize(measured["haystack"])
            loss = measured["loss"].to_numpy(float)
            fitted, plain = (regress(loss, log_inverse(measured[one]), haystacks) for one in (name, "share"))
            row = labels | {"predictor": name, "n": len(measured), "haystacks": len(distinct)}
            if fitted:
                row |= fitted.r2.columns("r2", (0, 1))
            if fitted and plain and name != "share":
                row |= (fitted.r2 - plain.r2).columns("r2_gain", (-1, 1))
            is_wrong = measured.reindex(columns=["correct"])["correct"].isin([False]).to_numpy()
            if area := auroc(-measured[name].to_numpy(float), is_wrong, haystacks):
                row |= area.columns("auroc", (0, 1))
            rows.append(row)
    return pd.DataFrame(rows)


def _gains(table: pd.DataFrame, declared: Declarations) -> Claims:
    signs = clear_signs(table, ["accuracy_change"])["accuracy_change"]
    for row, sign in zip(table.to_dict("records"), signs, strict=True):
        start = f"{under(row, declared)}, a thought"
        if pd.notna(row.get("accuracy_change")):
            before, after = (number(row[column], "accuracy") for column in ("plain_accuracy", "accuracy"))
            start += f" {VERBS[sign]}, from {before} to {after} ({cell(row, 'accuracy_change')} points), and"
        start += f" takes {row['thought_tokens']:,.0f} tokens on average.{doubt(row, 'accuracy_change', sign)}"
        sentences = [start, _failures(row)]
        sentences.append(
            f"Of {row['n']:,} thoughts, {row['unfinished_thoughts']:,} ran out of budget "
            f"and {row['empty_thoughts']:,} {'was' if row['empty_thoughts'] == 1 else 'were'} empty."
        )
        yield row, " ".join(filter(None, sentences))


def _failures(row: Row) -> str:
    n_wrong = row.get("never_found", 0) + row.get("found_then_lost", 0)
    if not n_wrong > 0:
        return ""
    return (
        f"Of {n_wrong:,.0f} wrong, the thought never found the answer in {row['never_found']:,.0f}, "
        f"and found it and then lost it in {row['found_then_lost']:,.0f}."
    )


def _plot(table: pd.DataFrame, panel: Panel) -> None:
    """Draw what became of the answer under each condition and budget, from the `thoughts` table of one model."""
    parts = {}
    for row in table.sort_values(["condition", "think"]).to_dict("records"):
        condition, plain = panel.declared.condition(row).in_table, row.get("plain_accuracy")
        if pd.notna(plain):
            parts[f"{condition}, no thought"] = [plain, 0, 0, 1 - plain]
        wrong = [row[outcome] / row["n"] for outcome in ("never_found", "found_then_lost")]
        parts[f"{condition}, {row['variant']}"] = [row["accuracy"], *wrong, 0]
    stacked_bars(pd.DataFrame(parts, list(COLOURS_OF_OUTCOMES)).T, COLOURS_OF_OUTCOMES, panel)


def _figures(sheet: Sheet) -> Iterator[Drawn]:
    table = sheet.study.table("thoughts")
    if has(table, "accuracy"):
        by_model = list(groups(table.dropna(subset="accuracy"), [key for key in DESIGN if key != "variant"]))
        height = 0.8 + 0.45 * max(len(rows) for _, rows in by_model)
        for figure in sheet.panels(_plot, by_model, height):
            yield Drawn("thoughts", "thoughts", figure, "What became of the answer, with a thought and without one.")


TOPIC = Topic(
    needs=Holds.THOUGHTS,
    tables=[
        Table(
            "thoughts",
            "What a thought gains, paired, and where wrong answers were lost",
            "condition n thought_tokens accuracy plain_accuracy accuracy_change never_found found_then_lost "
            "unfinished_thoughts empty_thoughts",
            lambda study: by_thought(unfixed(study.once), study.declared),
            rank=30,
        ),
        Table(
            "thought_fits",
            "Each share as a predictor, after a thought",
            "predictor n r2 r2_gain auroc",
            lambda study: by_share_after_thought(unfixed(study.once), study.declared),
            rank=220,
        ),
    ],
    headings={"plain_accuracy": "plain", "unfinished_thoughts": "unfinished", "empty_thoughts": "empty"},
    writers=[Writer("thoughts", _gains, rank=10, figure="thoughts", opens={"verdict": "wrong"})],
    figures_of_all=_figures,
)
