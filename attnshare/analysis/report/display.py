"""Tables as people read them: the few columns that matter, with intervals in brackets. For terminal and page alike."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from textwrap import shorten
from typing import Any

import pandas as pd

from attnshare.analysis.statistics.groups import ARM, DESIGN, SELECTION, describe, groups, has, untreated, varying
from attnshare.analysis.tables.fits import PREDICTORS
from attnshare.analysis.tables.lengths import MANY_RIVALS
from attnshare.folder import LABEL_PREFIX

PERCENT = {"accuracy", "published_accuracy", "recall", "gold_first", "gold_first_short", "prefers_rival", "remaining"}
PERCENT |= {"score", "base_accuracy", "failing_accuracy", "chosen"}
POINTS = {"accuracy_change", "accuracy_gap", "accuracy_over_control"}
TWO_PLACES = {"median_loss", "published_loss", "slope", "published_slope", "surprise", "ambiguity", "cost", "lead"}
WORDS = PREDICTORS | {"at_least": "at least", "top_heads": "top heads", "random_heads": "random heads"}
WORDS |= {"closed_book": "closed-book", "query_aware": "query-aware"}
HEADINGS = {
    "r2": "R²",
    "r2_added": "R² over condition",
    "r2_share": "R², log(1/share)",
    "r2_length": "R², log length",
    "r2_difference": "difference",
    "r2_answer": "R², deciding token",
    "r2_gain": "gain",
    "auroc": "AUROC",
    "auroc_answer": "AUROC, deciding token",
    "published_r2": "published R²",
    "published_r2_share": "published, share",
    "published_r2_length": "published, length",
    "n": "trials",
    "top_k": "heads",
    "loss": "loss, nats",
    "cost": "cost, nats",
    "loss_change": "loss change, nats",
    "lp_long_change": "log-probability change",
    "empty": "no answer",
    "surprise": "−log p(answer)",
    "ambiguity": "perfect reader",
    "gold_first": "heads rank gold first",
    "gold_first_short": "and in the short prompt",
    "remaining": "effect left after share",
    "accuracy_p": "p, accuracy",
    "loss_p": "p, loss",
    "base_accuracy": "base",
    "failing_length": "fails at",
    "failing_accuracy": "accuracy there",
    "share_right": "share, if right",
    "share_wrong": "share, if wrong",
    "share_top_document": "its share",
    "top_document": "top other document",
    "question_text": "asked",
    "output": "said",
}
OUTCOMES = "n accuracy score loss share"
PAIRED = "reference condition pairs accuracy_change loss_change lp_long_change share_change accuracy_over_control"
# The most wanted first.
LAYOUTS = {
    "by": ("By label", f"condition {{}} {OUTCOMES}"),
    "variants": ("Each variant against its reference, paired", f"variant {PAIRED}"),
    "lengths": ("By condition and length", "condition length n accuracy score published_accuracy loss share"),
    "planted_rivals": (
        "By planted rivals",
        "condition length rival_style rivals n accuracy prefers_rival loss surprise ambiguity",
    ),
    "doses": (
        "By dose; changes are paired with the unsteered trials",
        "condition planted target intervention dose n accuracy accuracy_change loss_change share",
    ),
    "gaps": ("By gap", "condition gap n empty accuracy published_accuracy accuracy_change loss share"),
    "positions": (
        "By position; changes are paired with the first position",
        "condition size position n accuracy accuracy_change loss share",
    ),
    "retrieved": ("By passages retrieved", "size n accuracy recall"),
    "regression": (
        "Does the share or the length predict the loss?",
        "condition size {} n r2_share published_r2_share r2_length published_r2_length r2_difference slope",
    ),
    "usable": (
        "Usable length: the longest that keeps 85% of the base accuracy",
        "condition rival_style planted bound usable_length base_accuracy failing_length failing_accuracy",
    ),
    "questions": (
        "The worst questions, by loss",
        "condition length question_text expected output loss share top_document share_top_document",
    ),
    "hops": ("Each gold document's share", "condition hop n share share_right share_wrong"),
    "position_effect": (
        "Best position against worst, tested by permutation",
        "condition size accuracy_gap accuracy_p loss_gap loss_p remaining gold_first gold_first_short",
    ),
    "causes": ("What each cause adds to the loss", "length cause n cost share"),
    "models": ("Each model against the first, paired", f"model {PAIRED}"),
    "deciding": (
        "The share as a predictor of loss, and of a wrong answer",
        "condition n r2 r2_answer r2_gain auroc auroc_answer",
    ),
    "rivals": ("By number of rivals", "condition rivals n accuracy loss"),
    "rivals_by_length": ("By number of rivals and length", "length rivals n loss published_loss"),
    "fits": (
        "Loss regressed on each predictor",
        "condition rival_style intervention target dose size length {} predictor "
        "n r2 published_r2 slope published_slope r2_added",
    ),
    "within": ("Loss on log(1/share), within one length", "condition rival_style length {} n r2 slope"),
    "published_gaps": ("Published, with a masked gap", "gap accuracy"),
    "heads": ("The heads that are chosen most often", "layer head chosen"),
}
PLAIN = {"dose": 0}  # as "none" elsewhere: a column of nothing else is left out
FIRST_ROWS = {"questions": 10, "heads": 8}  # of each model, in a summary


@dataclass(frozen=True)
class Shown:
    name: str
    title: str
    columns: list[str]
    records: list[dict[str, Any]]

    @property
    def headings(self) -> list[str]:
        return [
            HEADINGS.get(c, c.removeprefix(LABEL_PREFIX).replace("_", " ") + ", points" * (c in POINTS))
            for c in self.columns
        ]

    @property
    def rows(self) -> list[list[str]]:
        return [[cell(record, column) for column in self.columns] for record in self.records]


def number(value: Any, column: str) -> str:
    if column in PERCENT:
        return f"{value:.0%}"
    if column in POINTS:
        return f"{100 * value:.1f}" if column.endswith("gap") else f"{100 * value:+z.1f}"
    if column == "dose":
        return "knock-out" if value == -math.inf else f"{value:+g}" if value else "0"
    if column.endswith("_p"):
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    if column in TWO_PLACES or column.startswith(("loss", "lp_", "auroc")):
        return f"{value:z.2f}"
    if column.startswith(("r2", "share", "published_r2")):
        return f"{value:z.3f}"
    return str(value).lower() if isinstance(value, bool) else f"{value:,.0f}" if value % 1 == 0 else f"{value:.4g}"


def cell(row: Mapping[str, Any], column: str) -> str:
    """A value, with its interval if it has one."""
    value, low, high = (row.get(column + suffix) for suffix in ("", "_low", "_high"))
    if isinstance(value, str):
        return WORDS.get(value, value) if column in ("predictor", "bound", "intervention", "condition") else value
    if pd.isna(value):
        return ""
    interval = "" if pd.isna(low) else f" [{number(low, column)}, {number(high, column)}]".replace("%", "")
    return number(value, column) + interval


def short_names(models: Any) -> dict[str, str]:
    """Without the owner or the folder, where that leaves them distinct."""
    names = {model: PurePosixPath(str(model).replace("\\", "/")).name or str(model) for model in set(models)}
    return names if len(set(names.values())) == len(names) else {model: str(model) for model in names}


def laid_out(name: str, table: pd.DataFrame, by: list[str] | None = None) -> Shown:
    """One table, whole. Whatever differs between its rows gets a column, and the rest goes into its title."""
    title, layout = LAYOUTS.get(name) or (
        f"By {name.removeprefix('by_')}",
        f"condition {name.removeprefix('by_')} {OUTCOMES}",
    )
    wanted = [own for word in layout.split() for own in (by or [] if word == "{}" else [word])]
    differing = varying(table, DESIGN)
    if has(table, "filler") and table.groupby("condition")["filler"].nunique().max() > 1:
        wanted.insert(1, "filler")
    if name == "questions" and not has(table, "question_text"):
        wanted.insert(2, "question")
    columns = [
        c for c in dict.fromkeys([*differing, *wanted]) if has(table, c) and not table[c].eq(PLAIN.get(c, "none")).all()
    ]
    common = describe(
        {key: table[key].iloc[0] for key in DESIGN if key in table and key not in differing and len(table)}
    )
    named = [column for column in ("model", "reference") if column in columns]
    table = table.replace(dict.fromkeys(named, short_names(table[named].to_numpy().ravel()))) if named else table
    records = table.to_dict("records")
    for record in records:
        if name.startswith("rivals") and record["rivals"] == MANY_RIVALS:
            record["rivals"] = f"{MANY_RIVALS}+"
        if record.get("loss_p", 0) >= 0.05:  # there is no effect to explain
            record["remaining"] = None
    return Shown(
        name,
        f"{title}: {common}" if common and not title.endswith("?") else f"{title} {common}".strip(),
        columns,
        records,
    )


def shown(tables: Mapping[str, pd.DataFrame], by: list[str] | None = None) -> Iterator[Shown]:
    """For a summary: models and variants side by side, and a table for each design."""
    selected = _selected(tables)
    for name in [*(name for name in selected if name not in LAYOUTS), *LAYOUTS]:
        designs = [key for key in DESIGN if key not in (*ARM, *SELECTION, "chat_template")]
        for _, table in groups(selected.get(name, pd.DataFrame()), designs):
            if name in FIRST_ROWS:
                table = table.groupby(ARM, sort=False).head(FIRST_ROWS[name])
                texts = [c for c in ("question_text", "expected", "output", "top_document") if has(table, c)]
                table = table.assign(**{c: table[c].map(_brief, na_action="ignore") for c in texts})
            yield laid_out(name, table, by)


def _brief(text: str) -> str:
    words = shorten(text, 48, placeholder=" …")
    return words if len(words) > 20 or words == text.strip() else text[:47] + "…" * (len(text) > 47)


def _selected(tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    selected = dict(tables)
    if "fits" in tables:
        fits = tables["fits"].reindex(columns=tables["fits"].columns.union(["length"], sort=False))
        fits = own if len(own := untreated(fits, ["intervention"])) else fits
        selected["fits"] = fits[fits["length"].isna()]
        within = fits["length"].notna() & (fits["predictor"] == "log_inverse_share") & (fits["condition"] != "all")
        selected["within"] = fits[within]
    compared = selected.pop("rivals_by_length", pd.DataFrame())
    if has(compared, "published_loss"):
        selected["rivals_by_length"] = compared.dropna(subset="published_loss")
    return selected
