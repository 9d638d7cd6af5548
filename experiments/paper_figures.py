"""`make figures`: redraw paper_figs/ from data/. No model, no network. Its README has the captions."""

import logging
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import attnshare
from attnshare import plot
from attnshare.analysis.analysis import Results
from attnshare.analysis.display import formats
from attnshare.analysis.display.shown import laid_out
from attnshare.analysis.plots import regression
from attnshare.analysis.plots.layout import canvas, finished, save_figures
from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.style import GREY, curve, paper_style, series_style
from attnshare.analysis.selection import Selection
from attnshare.analysis.topics.catalogue import TABLES as LAYOUTS
from attnshare.results.declarations import Declarations
from attnshare.share import READ_AT
from experiments import filler_harm
from experiments.support import rates as support

ROOT = Path(__file__).parents[1]
DATA, OUT = ROOT / "data", ROOT / "paper_figs"
ROWS = {"query": "last query token", "answer": "deciding token"}
HEAD_COUNTS = (1, 2, 4, 8, 16, 32, 128)
EVERY_HEAD = {"paper-olmo": 256, "deciding-token": 768}
REGRESSIONS = ("paper-olmo", "paper-smollm2", "regression-small")
REAL_TEXT = ("real-text-360m", "real-text-olmo")
PREDICTORS = {"r2_ratio": "on the log share ratio", "r2_share": "on log(1/share)", "r2_length": "on log length"}
RULER_TASKS = {
    "niah_single_1": "one needle",
    "niah_multikey_2": "one needle among\nits look-alikes",
    "vt": "tracking variables",
    "fwe": "frequent words",
}
TITLES = {"paper-olmo": "OLMo-2-1B, 1 needle", "deciding-token": "SmolLM2-1.7B, 24 needles"}


@cache
def opened(folder: str) -> Results:
    return Results([DATA / folder], heads=False)


def stacked(name: str, *folders: str) -> pd.DataFrame:
    """Stack one table of several folders. Read together, a model in two dtypes would be two unpublished variants."""
    return pd.concat([opened(folder).table(name) for folder in folders], ignore_index=True)


def drawn(folder: str, name: str) -> Figure:
    """Take one figure as `attnshare figures` draws it."""
    return next(found.figure for key, found in opened(folder).figures.items() if key.startswith(name))


def three_conditions() -> Figure:
    figure, axes = canvas(3, 2.3)
    for ax, y in zip(axes, ("accuracy", "loss", "share"), strict=True):
        plot.accuracy_by_length(DATA / "conditions-small", ax=ax, y=y)
    return finished(figure, "SmolLM2-135M-Instruct, 4 needles")


def both_protocols() -> Figure:
    figure, (ax,) = canvas(1, 3.0)
    regression.r2(stacked("regression", *REGRESSIONS), Panel(ax, Declarations()))
    return finished(figure)


def deciding_token() -> Figure:
    figure, axes = canvas(2, 2.6, sharey=True)
    for ax, read_at in zip(axes, READ_AT, strict=True):
        trials = Results([DATA / "paper-olmo"], Selection(read_at=read_at), heads=False).trials
        regression.loss(trials, "share", Panel(ax, Declarations()))
        ax.set_xlabel(f"Needle share, at the {ROWS[read_at]}")
        ax.label_outer()
    return finished(figure, TITLES["paper-olmo"])


def number_of_heads() -> Figure:
    figure, axes = canvas(2, 2.3, sharey=True)
    for ax, (folder, every) in zip(axes, EVERY_HEAD.items(), strict=True):
        counts = (*HEAD_COUNTS, every)
        for number, read_at in enumerate(READ_AT):
            fits = attnshare.fit(DATA / folder, top_k=counts, read_at=read_at)
            fits = fits[(fits["predictor"] == "log_inverse_share") & fits["length"].isna()].sort_values("top_k")
            curve(ax, fits["top_k"] * 1.08 ** (2 * number - 1), fits, "r2", ROWS[read_at], **series_style(number))
        ax.set(xscale="log", xlabel=f"Top heads, of {every}", ylabel="R² on log(1/share)", title=TITLES[folder])
        ax.set_xticks(counts, map(str, counts))
        ax.minorticks_off()
        ax.label_outer()
    axes[0].set_ylim(0, None)
    return finished(figure)


def real_text() -> Figure:
    figure, axes = canvas(2, 2.0, sharex=True)
    for ax, folder in zip(axes, REAL_TEXT, strict=True):
        (row,) = opened(folder).table("regression").query("condition == 'padded' and known == True").to_dict("records")
        for place, column in enumerate(PREDICTORS):
            errors = [[row[column] - row[f"{column}_low"]], [row[f"{column}_high"] - row[column]]]
            ax.errorbar(row[column], place, xerr=errors, capsize=1.5, **series_style(int(column == "r2_length")))
        ax.set_yticks(range(len(PREDICTORS)), PREDICTORS.values())
        ax.set(xlabel="R² of the loss", ylim=(len(PREDICTORS) - 0.5, -0.5), title=Path(row["model"]).name)
        ax.label_outer()
    return finished(figure, "Known questions of NaturalQuestions, XQuAD and HotpotQA, with BM25 padding")


def of_literal_needles(name: str) -> Figure:
    literal = opened("profile").trials.query("kind == 'literal'")
    return Results([literal], heads=False).figures[name].figure


def ruler() -> Figure:
    figure, (ax,) = canvas(1, 2.3)
    table = opened("ruler-small").table("lengths")
    places = {task: place for place, task in enumerate(RULER_TASKS)}
    for number, (length, rows) in enumerate(table.groupby("length")):
        errors = [rows["score"] - rows["score_low"], rows["score_high"] - rows["score"]]
        heights = rows["condition"].map(places) + 0.36 * (number - 0.5)
        look = {"color": series_style(number)["color"], "error_kw": {"elinewidth": 0.7, "capsize": 1.5}}
        ax.barh(heights, rows["score"], 0.36, xerr=errors, label=f"{length:,} tokens", **look)
    ax.set_yticks(range(len(places)), RULER_TASKS.values())
    ax.set(xlabel="RULER's score (%)", xlim=(0, 1.02), ylim=(len(places) - 0.5, -0.5))
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0, symbol=""))
    return finished(figure, "SmolLM2-360M-Instruct")


def where_filler_harms() -> Figure:
    figure, (ax,) = canvas(1, 2.2)
    table = filler_harm.summary(pd.read_csv(DATA / "filler-harm.csv"))
    for number, (model, rows) in enumerate(table.groupby("model", sort=False)):
        errors = [rows["recovered"] - rows["recovered_low"], rows["recovered_high"] - rows["recovered"]]
        heights = np.arange(len(rows)) + 0.24 * (number - 0.5)
        look = series_style(number, "variant") | {"linestyle": "none"}
        ax.errorbar(rows["recovered"], heights, xerr=errors, label=model, capsize=1.5, **look)
    ax.axvline(0, color="black", linewidth=0.6)
    ax.axvline(1, color=GREY, linestyle="--", linewidth=0.9, label="the masked prompt")
    ax.set_yticks(range(len(filler_harm.REPAIRS)), [fill(words, 18) for words in filler_harm.REPAIRS.values()])
    ax.set(xlabel="Loss won back (%)", ylim=(len(filler_harm.REPAIRS) - 0.5, -0.5))
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0, symbol=""))
    return finished(figure)


def calibration() -> Figure:
    figure, axes = canvas(2, 2.5, sharey=True)
    sentences = pd.read_csv(support.RESULTS).query("way == 'as shipped'")
    for ax, (title, rows) in zip(
        axes, {"Sentences": sentences, "Replies": support.replies_of(sentences)}.items(), strict=True
    ):
        ax.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=0.9, label="perfect")
        for number, (kind, words) in enumerate(support.KINDS.items()):
            bins = support.calibration(rows[rows["kind"] == kind])
            curve(ax, bins["risk"], bins, "marked", words, **series_style(number))
        ax.set(xlabel="Risk (%)", ylabel="Marked by people (%)", title=title)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter(PercentFormatter(1, decimals=0, symbol=""))
        ax.label_outer()
    return finished(figure, "RAGTruth's held-out sources")


FIGURES: dict[str, Callable[[], Figure]] = {
    "01_share_against_length": both_protocols,
    "02_loss_olmo": partial(drawn, "paper-olmo", "loss_by_share_and_length"),
    "03_loss_smollm": partial(drawn, "paper-smollm2", "loss_by_share_and_length"),
    "04_three_conditions": three_conditions,
    "05_rivals": partial(drawn, "paper-olmo", "loss_by_rivals"),
    "06_planted_rivals": partial(drawn, "rivals", "planted_rivals"),
    "07_steering": partial(drawn, "steering", "dose_response_needle"),
    "08_deciding_token": deciding_token,
    "09_number_of_heads": number_of_heads,
    "10_position": partial(drawn, "qa-small", "position"),
    "11_real_text": real_text,
    "12_diagnoses": partial(drawn, "diagnoses", "diagnoses"),
    "13_fixes": partial(drawn, "fixes-known", "fixes"),
    "14_ruler": ruler,
    "15_usable_lengths": partial(of_literal_needles, "usable_length"),
    "16_causes": partial(of_literal_needles, "causes"),
    "17_thoughts": partial(drawn, "thoughts", "thoughts"),
    "18_written": partial(drawn, "written", "written"),
    "19_filler_harm": where_filler_harms,
    "20_compression": partial(drawn, "compression-needles", "compression"),
    "21_compression_questions": partial(drawn, "compression-questions", "compression"),
    "22_support": calibration,
}
TABLES = {
    "main_table": (REGRESSIONS, "regression"),
    "conditions_table": (("conditions-small",), "lengths"),
    "steering_table": (("steering-olmo",), "doses"),
}
ON_A_PAGE = {  # the columns that fit into 5.5 inches
    "main_table": ["model", "needles", "n", "r2_share", "published_r2_share", "r2_length", "published_r2_length"],
}


def table_files() -> dict[str, str]:
    files = {}
    for file, (folders, name) in TABLES.items():
        table = stacked(name, *folders)
        files[f"{file}.csv"] = formats.spreadsheet(laid_out(LAYOUTS[name], table, Declarations())) + "\n"
        for_page = laid_out(LAYOUTS[name], table, Declarations(), chosen=ON_A_PAGE.get(file, ()))
        files[f"{file}.tex"] = formats.latex(for_page) + "\n"
    return files


def redraw(name: str) -> str:
    logging.getLogger("attnshare").setLevel(logging.ERROR)
    with paper_style():
        save_figures({name: FIGURES[name]()}, OUT, ("pdf", "png"))
    return name


def main() -> None:
    with ProcessPoolExecutor() as pool:
        for name in pool.map(redraw, FIGURES):
            print(name, flush=True)
    for name, text in table_files().items():
        (OUT / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
