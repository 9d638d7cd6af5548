"""`make results`: write the tables of the manual from data/. It needs no model and no network.

In its page, each table stands between a comment with its name and a comment that ends it.
"""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import attnshare
from attnshare.analysis.display import formats
from attnshare.analysis.display.numbers import cell, number, short_names
from attnshare.analysis.display.shown import ShownTable, laid_out
from attnshare.analysis.profile_answer import profile_answers
from attnshare.analysis.statistics.fits import SHARE_FLOOR
from attnshare.analysis.statistics.intervals import rate, regress
from attnshare.analysis.topics.catalogue import TABLES as LAYOUTS
from attnshare.analysis.topics.causes import at_telling_length
from attnshare.cache_policy import ROUNDING_BITS
from attnshare.results.declarations import Declarations
from experiments import ablate_heads, filler_harm, fix_scores, patch_heads
from experiments.head_choice import head_choice
from experiments.paper_figures import DATA, EVERY_HEAD, REAL_TEXT, REGRESSIONS, ROOT, opened, stacked
from experiments.real_text_rows import CORPORA
from experiments.support import rates as support
from experiments.two_losses import two_losses

PAGES = sorted((ROOT / "docs").glob("*.md"))
BLOCK = re.compile(r"(<!-- table: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


@dataclass(frozen=True)
class Table:
    """Some rows and columns of a table that `attnshare fit FOLDER --table NAME` prints."""

    folders: tuple[str, ...]
    name: str
    columns: str
    where: str = ""

    def __call__(self) -> str:
        table = stacked(self.name, *self.folders)
        table = table.query(self.where) if self.where else table
        return formats.markdown(laid_out(LAYOUTS[self.name], table, Declarations(), chosen=self.columns.split()))


def _markdown(rows: list[dict[str, Any]], headings: dict[str, str]) -> str:
    """Write rows under headings of their own."""
    _, *rest = formats.markdown(ShownTable("", "", list(headings), rows)).splitlines()
    return "\n".join([f"| {' | '.join(headings.values())} |", *rest])


def choice_of_heads() -> str:
    rows = []
    for folder in EVERY_HEAD:
        (model,) = short_names(opened(folder).trials["model"]).values()
        rows += head_choice(DATA / folder).assign(model=model).to_dict("records")
    headings = {
        "model": "model",
        "read_at": "read at",
        "r2": "R², each trial's own 8",
        "r2_fixed": "one fixed set of 8",
    }
    return _markdown(rows, headings | {"r2_rivals_gain": "held-out R² that the rivals add"})


def both_losses() -> str:
    headings = {"model": "model", "measure": "loss", "n": "trials", "r2_ratio": "R², log share ratio"}
    headings |= {"r2_length": "R², log length", "auroc": "AUROC of the loss", "accuracy": "answers under −5 nats"}
    return _markdown([row for folder in REAL_TEXT for row in two_losses(DATA / folder)], headings)


def logged_sources() -> str:
    trials = opened("logged-sources").trials.query("condition == 'given'")
    is_gold = trials["source_is_gold"]
    row = {"n": len(trials), "no_source": int(is_gold.isna().sum()), "wrong_source": int(is_gold.isin([False]).sum())}
    headings = {"n": "replies", "accuracy": "source is right"}
    headings |= {"no_source": "none is named", "wrong_source": "another is named"}
    return _markdown([row | rate("accuracy", is_gold.isin([True]), trials["haystack"])], headings)


def written_by_heads() -> str:
    table = opened("written").table("written")
    names = short_names(table["model"])
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for row in table.query("chosen_by != 'all' and n_heads in (1, 4, 8, 32)").to_dict("records"):
        labels = {"model": names[row["model"]], "heads": row["chosen_by"]}
        rows.setdefault((row["model"], row["chosen_by"]), labels)[str(row["n_heads"])] = cell(row, "r2")
    return _markdown(list(rows.values()), {name: name for name in next(iter(rows.values()))})


def ablated_heads() -> str:
    table = ablate_heads.summary(pd.read_csv(DATA / "ablated-heads.csv"))
    table["model"] = table["model"].map(short_names(table["model"]))
    headings = {"model": "model", "n": "trials", "in_common": "heads in both sets"}
    headings |= {f"loss_{choice}": f"{choice} heads" for choice in ablate_heads.CHOICES}
    return _markdown(table.to_dict("records"), headings)


def real_text_by_corpus() -> str:
    tables = []
    for folder in REAL_TEXT:
        trials = attnshare.read_trials(DATA / folder)
        # A folder without its outputs keeps no labels, but the sets take turns.
        trials["corpus"] = [CORPORA[question % len(CORPORA)] for question in trials["question"]]
        tables.append(attnshare.summarize(trials, by="corpus")["regression"])
    table = pd.concat(tables)
    known = table.query("condition == 'padded' and known == True")
    columns = ["model", "corpus", "n", "r2_ratio", "r2_share", "r2_length"]
    return formats.markdown(laid_out(LAYOUTS["regression"], known, Declarations(), chosen=columns))


def scores_of_documents() -> str:
    table = fix_scores.summary(pd.read_csv(DATA / "fix-scores.csv")).rename_axis("scored_by").reset_index()
    return _markdown(table.to_dict("records"), {name: name.replace("_", " ") for name in table})


def patched_heads() -> str:
    table = patch_heads.summary(pd.read_csv(DATA / "patched-heads.csv"))
    names = [
        "the loss without copying, in nats",
        "the part that the top heads remove",
        "the part that random heads remove",
    ]
    rows = [
        {"name": name, "loss": value, "loss_low": low, "loss_high": high}
        for name, (value, low, high) in zip(names, table.to_numpy(), strict=True)
    ]
    return _markdown(rows, {"name": "with outputs copied from the short prompt", "loss": "ours"})


def harm_of_filler() -> str:
    rows = filler_harm.summary(pd.read_csv(DATA / "filler-harm.csv")).to_dict("records")
    headings = {"model": "model", "n": "trials", "loss": "loss, nats", "repair": "repair", "recovered": "won back"}
    return _markdown(rows, headings)


def support_rates() -> str:
    table = support.summary(pd.read_csv(support.RESULTS))
    headings = {"way": "scored", "kind": "on", "n": "replies", "auroc": "AUROC", "f1": "F1", "found": "found"}
    headings |= {"false_alarms": "false alarms", "auroc_sentences": "sentences: AUROC", "f1_sentences": "F1"}
    formats = {"f1": "{:.2f}", "f1_sentences": "{:.2f}", "found": "{:.0%}", "false_alarms": "{:.0%}"}
    table = table.assign(**{column: table[column].map(form.format) for column, form in formats.items()})
    return _markdown(table.to_dict("records"), headings)


def compression_by_model(folder: str, columns: Mapping[str, str]) -> str:
    """Make a row for each variant, with these columns for each model in turn."""
    table = opened(folder).table("compression")
    rows: dict[str, dict[str, Any]] = {"unchanged": {"variant": "unchanged"}}
    headings = {"variant": "variant"}
    for row in table.to_dict("records"):
        model = SHORT_NAMES[row["model"]]
        headings |= {f"{model} {column}": f"{model}: {words}" for column, words in columns.items()}
        rows["unchanged"][f"{model} accuracy"] = number(row["plain_accuracy"], "accuracy")
        own = rows.setdefault(row["variant"], {"variant": row["variant"]})
        own |= {f"{model} {column}": cell(row, column) for column in columns}
    return _markdown(list(rows.values()), headings)


def share_under_compression(folder: str) -> str:
    """Fit the loss on the share over all the evictions of a model together, and over all its roundings."""
    rows = []
    trials = opened(folder).trials.dropna(subset=["cache_kept", "share"])
    kinds = trials["variant"].isin(ROUNDING_BITS).map({False: "evictions", True: "roundings"})
    for (model, kind), group in trials.groupby(["model", kinds]):
        row = {"model": SHORT_NAMES[model], "kind": kind, "n": len(group)}
        haystacks = pd.factorize(group["haystack"])[0]
        for name, values in {
            "share": -np.log(group["share"].clip(SHARE_FLOOR)),
            "kept": np.log(group["cache_kept"]),
        }.items():
            fitted = regress(group["loss"].to_numpy(float), values.to_numpy(float), haystacks)
            row |= fitted.r2.columns(f"r2_{name}", (0, 1)) if fitted else {}
        rows.append(row)
    headings = {"model": "model", "kind": "under", "n": "trials", "r2_share": "R², log(1/share)"}
    return _markdown(rows, headings | {"r2_kept": "R², log cache kept"})


def profiles() -> str:
    tables = []
    for answer in profile_answers(opened("profile")):
        lines = [[f"**{answer.title}**", *answer.headings[1:]], ["---"] * len(answer.headings), *answer.rows]
        tables.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    return "\n\n".join(tables)


def causes() -> str:
    table = at_telling_length(opened("profile").table("causes").query("kind == 'literal'"))
    names = short_names(table["model"])
    rows: dict[str, dict[str, Any]] = {}
    for row in table.to_dict("records"):
        rows.setdefault(row["model"], {"model": names[row["model"]], "length": row["length"]})
        rows[row["model"]][row["cause"]] = cell(row, "cost")
    return _markdown(list(rows.values()), {name: name for name in next(iter(rows.values()))})


def number_of_heads(folder: str) -> str:
    counts = [1, 4, 8, 32, EVERY_HEAD[folder]]
    rows = []
    for read_at in ("query", "answer"):
        fits = attnshare.fit(DATA / folder, top_k=counts, read_at=read_at)
        fits = fits[(fits["predictor"] == "log_inverse_share") & fits["length"].isna()]
        rows.append({"read at": read_at} | {f"top {row['top_k']}": cell(row, "r2") for row in fits.to_dict("records")})
    return _markdown(rows, {name: name for name in rows[0]})


FIXES = "variant n accuracy accuracy_change gap_recovered accuracy_over_bm25 tokens_run"
SHORT_NAMES = {"HuggingFaceTB/SmolLM2-360M-Instruct": "360M", "allenai/OLMo-2-0425-1B-Instruct": "OLMo"}
COMPRESSED = {"accuracy": "accuracy", "lp_long_change": "nats", "restored_part": "won back"}
POSITIONS = Table(("qa-small", "qa-encoder-decoder", "key-value-small"), "positions", "", "size > 1")
TABLES: dict[str, Callable[[], str]] = {
    "regression": Table(
        REGRESSIONS,
        "regression",
        "model needles n r2_share published_r2_share r2_length published_r2_length slope published_slope",
    ),
    "published bins": Table(
        REGRESSIONS, "published_bins", "model needles n loss published_loss loss_difference loss_distance"
    ),
    "rivals": Table(
        REGRESSIONS[:2], "rivals_by_length", "model rivals n loss published_loss", "length == 2048 and 0 < rivals < 6"
    ),
    "no rival": Table(REGRESSIONS, "rivals", "model needles n accuracy loss", "rivals == 0"),
    "conditions": Table(("conditions-olmo",), "lengths", "condition length accuracy published_accuracy loss"),
    "deciding token": Table(
        tuple(EVERY_HEAD), "deciding", "model r2 r2_answer r2_gain r2_all_heads r2_all_heads_answer auroc auroc_answer"
    ),
    "softplus": Table(tuple(EVERY_HEAD), "deciding", "model r2_softplus r2_softplus_answer"),
    "number of heads": partial(number_of_heads, "paper-olmo"),
    "choice of heads": choice_of_heads,
    "real text": Table(
        REAL_TEXT,
        "regression",
        "model known n r2_ratio r2_share r2_length r2_ratio_difference",
        "condition == 'padded'",
    ),
    "real text by corpus": real_text_by_corpus,
    "real text auroc": Table(REAL_TEXT, "deciding", "model known n auroc auroc_answer", "condition == 'padded'"),
    "real text accuracy": Table(REAL_TEXT, "lengths", "model condition length n accuracy loss"),
    "both losses": both_losses,
    "confidence": Table(("diagnoses",), "confidence", "condition n auroc accuracy accuracy_surest_half"),
    "logged sources": logged_sources,
    "thoughts": Table(
        ("thoughts",),
        "thoughts",
        "condition n thought_tokens accuracy plain_accuracy accuracy_change never_found found_then_lost "
        "unfinished_thoughts empty_thoughts",
    ),
    "thought fits": Table(("thoughts",), "thought_fits", "variant predictor n r2 r2_gain auroc"),
    "written": Table(
        ("written",), "written", "model chosen_by n_heads n r2 r2_softplus", "n_heads == 8 or chosen_by == 'all'"
    ),
    "written by heads": written_by_heads,
    "written against share": Table(("written",), "deciding", "model r2 r2_answer r2_softplus_answer"),
    "ablated heads": ablated_heads,
    "fixes": Table(("fixes-known",), "fixes", f"{FIXES} plain_accuracy accuracy_gap"),
    "fix scores": scores_of_documents,
    "fixes by position": Table(
        ("fixes-qa-small",), "position_effect", "variant accuracy_gap accuracy_p loss_gap loss_p"
    ),
    "fixes on qa": Table(("fixes-qa-small",), "fixes", f"{FIXES} plain_accuracy"),
    "filler harm": harm_of_filler,
    "support": support_rates,
    "compressed needles": partial(compression_by_model, "compression-needles", COMPRESSED),
    "compressed questions": partial(compression_by_model, "compression-questions", COMPRESSED),
    "compressed share": partial(share_under_compression, "compression-needles"),
    "profiles": profiles,
    "causes": causes,
    "ruler": Table(("ruler-small",), "deciding", "condition n auroc auroc_answer", "auroc == auroc and known != True"),
    "to the window's end": Table(("conditions-small",), "lengths", "condition length accuracy loss", "length >= 4096"),
    "within one length": Table(
        ("regression-small",), "fits", "model length r2", "predictor == 'log_inverse_share' and length > 0"
    ),
    "without rivals": Table(
        ("conditions-olmo", "conditions-small"),
        "regression",
        "model condition r2_share r2_length",
        "condition != 'competing'",
    ),
    "steering": Table(
        ("steering-olmo", "steering"),
        "doses",
        "model intervention dose accuracy loss",
        "target == 'needle' and dose in (0, 3)",
    ),
    "patched heads": patched_heads,
    "planted rivals": Table(
        ("lookalike", "rivals"),
        "planted_rivals",
        "model rival_style rivals accuracy surprise ambiguity",
        "rivals in (0, 1, 4)",
    ),
    "gaps": Table(("masked-mmlu",), "gaps", "condition gap n accuracy loss_over_masked", "gap in (0, 6500)"),
    "several needles": Table(("needles-1", "needles-4", "needles-24"), "lengths", "needles n accuracy loss"),
    "positions": replace(POSITIONS, columns="model condition size position n accuracy share", where="size >= 10"),
    "position effect": replace(
        POSITIONS,
        name="position_effect",
        columns="model condition size accuracy_gap accuracy_p loss_p remaining gold_first",
    ),
    "retrieval": Table(("retriever-small",), "retrieved", "size n accuracy recall", "size in (0, 1, 10)"),
}


def with_tables(page: str) -> str:
    return BLOCK.sub(lambda block: f"{block[1]}\n{TABLES[block[2]]()}\n\n{block[3]}", page)


if __name__ == "__main__":
    logging.getLogger("attnshare").setLevel(logging.ERROR)
    for page in PAGES:
        page.write_text(with_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
