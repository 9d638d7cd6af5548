"""Whether the share or the length predicts the loss better, and how our loss compares with the published one."""

from collections.abc import Iterator

import pandas as pd

from attnshare.analysis.display.numbers import cell, number
from attnshare.analysis.display.phrases import Claims, doubt, headline, large_enough, subject_of
from attnshare.analysis.plots import regression
from attnshare.analysis.plots.layout import Drawn, is_drawn, label_left_only
from attnshare.analysis.plots.sheet import Sheet
from attnshare.analysis.published import by_published_bin
from attnshare.analysis.statistics.fits import POOLED, fit, side_by_side
from attnshare.analysis.statistics.groups import DESIGN, Labels, of_known_questions, unfixed, untreated
from attnshare.analysis.statistics.multiplicity import clear_signs
from attnshare.analysis.topic import Table, Topic, Writer
from attnshare.results.column_types import given, has
from attnshare.results.declarations import Declarations

VERDICTS = {
    0: "these trials cannot tell whether {} or length predicts the loss better",
    1: "{} predicts the loss better than length does",
    -1: "{} predicts the loss worse than length does",
}


def leading_fits(table: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    leading = headline(table[~given(table, "size")], declared)
    is_by_label = leading.duplicated([key for key in DESIGN if key in leading]).any()
    return leading.iloc[:0] if is_by_label else large_enough(leading)


def _share_or_length(table: pd.DataFrame, declared: Declarations) -> Claims:
    leading = leading_fits(table, declared)
    signs = clear_signs(leading, ["r2_difference", "r2_ratio_difference"])
    for row, sign in zip(leading.to_dict("records"), signs.to_dict("records"), strict=True):
        start = subject_of(row, declared)
        if pd.notna(row.get("r2_length")):
            verdict = VERDICTS[sign["r2_difference"]].format("the needle's share")
            sentence = (
                f"{start}, {verdict} (R² {number(row['r2_share'], 'r2')} against {number(row['r2_length'], 'r2')}; "
                f"difference {cell(row, 'r2_difference')}; {row['n']:,} trials in {row['haystacks']:,} haystacks)."
            )
            sentence += doubt(row, "r2_difference", sign["r2_difference"])
        elif pd.notna(row["r2_share_low"]):
            sentence = f"{start}, the needle's share gives R² {cell(row, 'r2_share')}; there are no lengths to compare."
        else:
            continue
        if pd.notna(row.get("r2_ratio_low")):
            sentence += f" The fall of attention on the answer's own words gives R² {cell(row, 'r2_ratio')}"
            if row["n_ratio"] < row["n"]:
                sentence += f" on the {row['n_ratio']:,.0f} trials whose gold has those words"
            sentence += ", clearly more than length." if sign["r2_ratio_difference"] > 0 else "."
        if row.get("left_out", 0) > 0:
            sentence += f" Questions left out, since the gold alone does not give their answer: {row['left_out']:,.0f}."
        yield row, sentence


def _share_at_half(table: pd.DataFrame, declared: Declarations) -> Claims:
    for row in leading_fits(table, declared).to_dict("records"):
        if pd.notna(row.get("share_at_half_low")) and row["share_at_half_high"] < 4 * row["share_at_half_low"]:
            yield row, f"{subject_of(row, declared)}, accuracy crosses 50% at a share of {cell(row, 'share_at_half')}."


def _unsteered_fits(fits: pd.DataFrame) -> pd.DataFrame:
    fits = large_enough(fits)
    unsteered = untreated(fits, ["intervention"])
    return unsteered if len(unsteered) else fits


def _across_lengths(fits: pd.DataFrame) -> pd.DataFrame:
    fits = _unsteered_fits(fits)
    return fits[~given(fits, "length")]


def _within_lengths(fits: pd.DataFrame) -> pd.DataFrame:
    fits = _unsteered_fits(fits)
    return fits[given(fits, "length") & (fits["predictor"] == "log_inverse_share") & (fits["condition"] != POOLED)]


def _r2_figure(sheet: Sheet) -> Iterator[Drawn]:
    fits = sheet.study.table("regression")
    fits = large_enough(headline(fits[~given(fits, "size")], sheet.study.declared))
    if has(fits, "r2_length"):
        figure, (ax,) = sheet.canvas(1, 1.0 + 0.5 * len(fits))
        regression.r2(fits, sheet.panel(ax))
        caption = "How much of the variation in loss each predictor explains."
        if has(fits, "published_r2_share"):
            caption += " Hollow marks are published values."
        yield Drawn("r2_by_model", "r2", figure, caption)


def _loss_figure(sheet: Sheet, trials: pd.DataFrame, _: Labels) -> Iterator[Drawn]:
    known = of_known_questions(trials)
    fitted = regression.fitted_trials(known if len(known) else trials, sheet.study.declared)
    predictors = ["share"] if has(fitted, "share") else []
    if has(fitted, "length") and fitted["length"].nunique() > 1:
        predictors.append("length")
    if not predictors:
        return
    figure, axes = sheet.canvas(len(predictors), 2.6, sharey=True)
    for name, ax in zip(predictors, axes, strict=True):
        regression.loss(fitted, name, sheet.panel(ax))
    label_left_only(axes)
    caption = "Each point is a trial of a known question." if len(known) else "Each point is a trial."
    if len(fitted) > regression.MOST_POINTS:
        caption += f" A sample of {regression.MOST_POINTS:,} is drawn."
    captions = {
        "binned means": " Open circles are the means of bins of equal size.",
        "least squares": " The line is the least-squares fit.",
        "published bins": " The study's own bins lie under ours.",
    }
    caption += "".join(sentence for label, sentence in captions.items() if is_drawn(label, axes))
    yield Drawn("loss_by_share_and_length", "loss", figure, caption, "known questions" if len(known) else "")


TOPIC = Topic(
    tables=[
        Table(
            "fits",
            "Loss regressed on each predictor",
            "condition rival_style intervention target dose size length BY known predictor "
            "n r2 published_r2 slope published_slope r2_added",
            lambda study: fit(unfixed(study.trials), study.declared, study.by),
            rank=270,
            in_summary=_across_lengths,
        ),
        Table(
            "within",
            "Loss on log(1/share), within one length",
            "condition rival_style length BY n r2 slope",
            make="fits",
            rank=280,
            in_summary=_within_lengths,
        ),
        Table(
            "regression",
            "Does the share or the length predict the loss?",
            "condition size BY known n r2_share published_r2_share r2_ratio r2_length published_r2_length "
            "r2_difference slope",
            lambda study: side_by_side(study.table_as_measured("fits"), study.by),
            rank=110,
            in_summary=large_enough,
        ),
        Table(
            "published_bins",
            "Our loss against the study's, at the same share",
            "n loss published_loss loss_difference loss_distance",
            lambda study: by_published_bin(study.trials),
            rank=240,
        ),
    ],
    headings={
        "r2": "R²",
        "r2_added": "R² over condition",
        "r2_share": "R², log(1/share)",
        "r2_length": "R², log length",
        "r2_difference": "difference",
        "r2_ratio": "R², log share ratio",
        "r2_ratio_difference": "ratio over length",
        "loss_difference": "difference",
        "loss_distance": "mean distance of a bin",
        "known": "questions",
        "published_r2": "published R²",
        "published_r2_share": "published, share",
        "published_r2_length": "published, length",
    },
    writers=[
        Writer("regression", _share_or_length, rank=150, figure="loss"),
        Writer("regression", _share_at_half, rank=200),
    ],
    figures_of_all=_r2_figure,
    figures_of_design=_loss_figure,
)
