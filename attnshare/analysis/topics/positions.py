"""The gold item's position: its curve, whether that is more than noise, and how much of it the share explains."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from attnshare.analysis.display.numbers import cell
from attnshare.analysis.display.phrases import Claims
from attnshare.analysis.plots.curves import draw_along, is_one_variant
from attnshare.analysis.plots.layout import Drawn
from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.sheet import Sheet
from attnshare.analysis.plots.style import GREY, curve, series_style
from attnshare.analysis.statistics.fits import log_inverse
from attnshare.analysis.statistics.groups import DESIGN, MODEL_VARIANT, Labels, groups, tabulate, unfixed
from attnshare.analysis.statistics.intervals import Estimate, rate, regress
from attnshare.analysis.statistics.multiplicity import LEVEL, are_clear
from attnshare.analysis.statistics.outcomes import changes, outcomes
from attnshare.analysis.study import Study
from attnshare.analysis.topic import Table, Topic, Writer
from attnshare.errors import AttnshareError
from attnshare.results.column import Holds
from attnshare.results.column_types import given, has
from attnshare.results.conditions import Role
from attnshare.results.declarations import Declarations

CURVE = [*DESIGN, "fix", "condition", "size"]
PERMUTATIONS = 4999
UNITS = {"accuracy": "points of accuracy", "loss": "nats"}
# The role of each baseline of a position task, with its label and its dashes.
BASELINE_LINES: tuple[tuple[Role, str, str], ...] = (
    ("gold_alone", "gold alone", "--"),
    ("no_context", "closed-book", ":"),
)


def by_position(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Tabulate by position, with the baselines. `_change` is the paired difference from the first position."""
    rows = []
    for labels, rows_of_curve in groups(trials[~declared.has_role(trials, "retrieved")], CURVE):
        first_position = rows_of_curve["position"].min()
        at_first = rows_of_curve[rows_of_curve["position"] == first_position]
        for position, at_position in groups(rows_of_curve, ["position"]):
            row = labels | position | outcomes(at_position)
            if position["position"] is not None and position["position"] > first_position:
                row |= changes(at_position, at_first, ["haystack"], "change")
            rows.append(row)
    return pd.DataFrame(rows)


def by_retrieved(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Tabulate by the number of passages retrieved. The same questions with no passages are the row for 0."""

    def summary(cell: pd.DataFrame) -> Labels:
        return outcomes(cell) | (rate("recall", cell["recall"], cell["haystack"]) if has(cell, "recall") else {})

    retrieved = trials[declared.has_role(trials, "retrieved")]
    unaided = trials[declared.has_role(trials, "no_context")].merge(
        retrieved[[*MODEL_VARIANT, "haystack"]].drop_duplicates()
    )
    return tabulate(pd.concat([unaided, retrieved]), [*DESIGN, "fix", "size"], summary)


def position_effect(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Test each curve's best position against its worst, on the questions that were asked at every position."""
    rows = []
    for labels, rows_of_curve in groups(trials[declared.has_role(trials, "swept")], CURVE):
        rows_of_curve = rows_of_curve.drop_duplicates(["haystack", "position"])
        n_positions = rows_of_curve["position"].nunique()
        rows_of_curve = rows_of_curve[rows_of_curve.groupby("haystack")["position"].transform("size") == n_positions]
        if n_positions < 2 or not has(rows_of_curve, "correct", "loss"):
            continue
        rows_of_curve = rows_of_curve.sort_values(["haystack", "position"])
        row = labels | {"haystacks": len(rows_of_curve) // n_positions}
        grids = {}
        for name, column in (("accuracy", "correct"), ("loss", "loss"), ("share", "share")):
            if given(rows_of_curve, column).all():  # where a fix drops the gold, there is no share
                grids[name] = rows_of_curve[column].to_numpy(dtype=float).reshape(-1, n_positions)
                row[f"{name}_gap"], row[f"{name}_p"] = gap_test(grids[name])
        if {"loss", "share"} <= grids.keys():
            row |= effect_remaining(grids["loss"], log_inverse(rows_of_curve["share"]).reshape(-1, n_positions))
        if has(rows_of_curve, "gold_first_short"):
            once = rows_of_curve.drop_duplicates("haystack")
            row |= rate("gold_first_short", once["gold_first_short"], once["haystack"])
        if has(rows_of_curve, "gold_first"):
            row |= rate("gold_first", rows_of_curve["gold_first"], rows_of_curve["haystack"])
        rows.append(row)
    return pd.DataFrame(rows)


def gap_test(values: np.ndarray) -> tuple[float, float]:
    """Give the best position's mean minus the worst's, and its p-value. `values` are [question, position].

    Each permutation picks its own best and worst. Testing the observed pair would reject many flat curves.
    """
    rng = np.random.default_rng(0)
    gap = float(np.ptp(values.mean(axis=0)))
    as_large = sum(np.ptp(rng.permuted(values, axis=1).mean(axis=0)) >= gap - 1e-12 for _ in range(PERMUTATIONS))
    return gap, (as_large + 1) / (PERMUTATIONS + 1)


def effect_remaining(loss: np.ndarray, log_inverse_share: np.ndarray) -> Labels:
    """Give the part of position's effect on the loss that remains when the share is held fixed.

    Both arrays are [question, position]. Centring each question is the same as giving it an effect of its own.
    The part is the projection of the adjusted curve on the raw one: 1 if the share explains nothing, and 0 if all.
    """
    n_questions, n_positions = loss.shape
    y = loss - loss.mean(axis=1, keepdims=True)
    x = log_inverse_share - log_inverse_share.mean(axis=1, keepdims=True)
    positions = np.tile(np.eye(n_positions)[:, 1:], (n_questions, 1))
    questions = np.repeat(np.arange(n_questions), n_positions)
    regression = regress(y.ravel(), np.column_stack([x.ravel(), positions]), questions)
    if regression is None or n_questions < 2 or not y.mean(axis=0).any():
        return {}
    slope = regression.slopes[0]

    def remaining(slopes: np.ndarray | float, y_curve: np.ndarray, x_curve: np.ndarray) -> np.ndarray:
        return np.asarray(1 - slopes * (x_curve * y_curve).sum(axis=-1) / (y_curve**2).sum(axis=-1))

    fraction = Estimate(
        float(remaining(slope.value, y.sum(axis=0), x.sum(axis=0))),
        remaining(slope.deleted, y.sum(axis=0) - y, x.sum(axis=0) - x),
    )
    return slope.columns("slope") | fraction.columns("remaining")


def _effect(table: pd.DataFrame, declared: Declarations) -> Claims:
    clear = are_clear(table.reindex(columns=[f"{measure}_p" for measure in UNITS]))
    for row, is_clear in zip(table.to_dict("records"), clear.to_dict("records"), strict=True):
        start = f"with {row['size']} items and the {declared.condition(row).in_sentence} prompt, "
        clear_gaps = [
            f"{cell(row, f'{measure}_gap')} {unit} (p {cell(row, f'{measure}_p')})"
            for measure, unit in UNITS.items()
            if is_clear[f"{measure}_p"]
        ]
        if not clear_gaps:
            tests = f"p {cell(row, 'accuracy_p')} for accuracy and {cell(row, 'loss_p')} for loss"
            if any(row.get(f"{measure}_p", 1) < LEVEL for measure in UNITS):
                tests += ", before allowing for the number of tests"
            yield row, f"{start}a sample of {row['haystacks']:,} cannot tell whether position matters ({tests})."
            continue
        finding = f"{start}the best position beats the worst by {' and '.join(clear_gaps)}."
        if is_clear["loss_p"] and pd.notna(row.get("remaining_low")):
            finding += f" With the share held fixed, {cell(row, 'remaining')} of the effect on loss remains."
        yield row, finding


def _gold_alone(table: pd.DataFrame, declared: Declarations) -> Claims:
    """Warn where the model mostly fails even with the gold item alone."""
    for row in table[declared.has_role(table, "gold_alone")].to_dict("records"):
        if row.get("accuracy", 1) < 0.5:
            sentence = (
                f"even with the gold item alone, accuracy is {cell(row, 'accuracy')}, so most "
                "failures are not about position."
            )
            yield row, sentence


def _retrieval(table: pd.DataFrame, declared: Declarations) -> Claims:
    if not has(table, "recall", "accuracy"):
        return
    for labels, rows_of_curve in groups(unfixed(table[table["size"] > 0]), DESIGN):
        first, last = rows_of_curve.iloc[0].to_dict(), rows_of_curve.iloc[-1].to_dict()
        sentence = (
            f"with {first['size']} and {last['size']} retrieved passages, recall is "
            f"{cell(first, 'recall')} and {cell(last, 'recall')}, and accuracy {cell(first, 'accuracy')} and "
            f"{cell(last, 'accuracy')}."
        )
        yield labels, sentence


def plot_position(trials: pd.DataFrame, measure: str, panel: Panel) -> None:
    swept = trials[panel.declared.has_role(trials, "swept")]
    draw_along(swept, "position", measure, panel, apart=("condition", "size"))
    if measure == "accuracy" and is_one_variant(swept):
        for role, label, dashes in BASELINE_LINES:
            baseline = trials[panel.declared.has_role(trials, role)]
            if len(baseline):
                panel.ax.axhline(baseline["correct"].mean(), color=GREY, linestyle=dashes, linewidth=0.8, label=label)
    sizes = " or ".join(f"{size:.0f}" for size in swept["size"].unique())
    panel.ax.set_xticks(sorted(swept["position"].unique()))
    panel.ax.set_xlabel(f"Gold's index, among {sizes}")


def plot_retrieval(trials: pd.DataFrame, panel: Panel) -> None:
    """Plot the reader's accuracy and the retriever's recall, against the number of passages retrieved."""
    retrieved = trials[given(trials, "recall")]
    if retrieved.empty:
        raise AttnshareError("This plot needs trials behind a retriever, and there are none.")
    reader = pd.concat([retrieved, trials[panel.declared.has_role(trials, "no_context")]])
    n_series = len(draw_along(reader.assign(condition="reader's accuracy"), "size", "accuracy", panel))
    once = retrieved.drop_duplicates(["haystack", "size"])
    recall = tabulate(once, ["size"], lambda cell: rate("recall", cell["recall"], cell["haystack"]))
    curve(panel.ax, recall["size"], recall, "recall", "retriever's recall", **series_style(n_series))
    panel.ax.set_xticks(sorted(reader["size"].unique()))
    panel.ax.set(xlabel="Passages retrieved", ylabel="Questions (%)")


def _lists(study: Study) -> pd.DataFrame:
    trials = study.holding(Holds.POSITIONS)
    return trials if "position" in trials else trials.assign(position=float("nan"))


def _of_swept_models(study: Study) -> pd.DataFrame:
    trials = _lists(study)
    return trials[study.declared.has_role(trials, "swept").groupby(trials["model"]).transform("any")]


def _without_idle_remainder(row: Labels) -> Labels:
    """Where position has no clear effect on the loss, there is nothing for the share to explain."""
    return row | {"remaining": None} if row.get("loss_p", 0) >= LEVEL else row


def _figures(sheet: Sheet, trials: pd.DataFrame) -> Iterator[Drawn]:
    is_swept = sheet.study.declared.has_role(trials, "swept") & given(trials, "position")
    for labels, of_size in groups(trials[is_swept], ["size"]):
        figure = sheet.by_measure(pd.concat([of_size, trials[~is_swept]]), plot_position, "accuracy", "share", "loss")
        caption = "The same questions, with the gold item at each position."
        yield Drawn(f"position_{labels['size']}_items", "position", figure, caption)
    if has(trials, "recall", "correct"):
        figure, (ax,) = sheet.canvas(1)
        plot_retrieval(trials, sheet.panel(ax))
        caption = "More passages hold the answer more often; the reader may not gain as much."
        yield Drawn("retriever_reader", "retrieval", figure, caption)


TOPIC = Topic(
    needs=Holds.POSITIONS,
    tables=[
        Table(
            "positions",
            "By position; changes are paired with the first position",
            "condition size position n accuracy accuracy_change loss share",
            lambda study: by_position(_of_swept_models(study), study.declared),
            rank=90,
        ),
        Table(
            "retrieved",
            "By passages retrieved",
            "size n accuracy recall",
            lambda study: by_retrieved(_lists(study), study.declared),
            rank=100,
        ),
        Table(
            "position_effect",
            "Best position against worst, tested by permutation",
            "condition size accuracy_gap accuracy_p loss_gap loss_p remaining gold_first gold_first_short",
            lambda study: position_effect(_of_swept_models(study), study.declared),
            rank=180,
            as_shown=_without_idle_remainder,
        ),
    ],
    headings={"remaining": "effect left after share", "accuracy_p": "p, accuracy", "loss_p": "p, loss"},
    writers=[
        Writer("position_effect", _effect, rank=120, figure="position"),
        Writer("positions", _gold_alone, rank=130),
        Writer("retrieved", _retrieval, rank=140, figure="retrieval"),
    ],
    figures_of_setup=_figures,
)
