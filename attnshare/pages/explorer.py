"""Pack a run's trials for the report's explorer, within the room that the page has for them."""

import base64
import gzip
import json
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd

from attnshare.analysis.display.numbers import short_names
from attnshare.analysis.statistics.groups import MODEL_VARIANT
from attnshare.analysis.topics.questions import worst_first
from attnshare.judging.diagnosis import DIAGNOSES
from attnshare.judging.said import said
from attnshare.results.column import Holds
from attnshare.results.column_types import given, has
from attnshare.results.columns import REPLY_SOURCE
from attnshare.results.contents import holding, holds
from attnshare.results.declarations import Declarations

NUMBERS = ["length", "n_tokens", "share", "loss", "confidence", "depth", "rivals", "needle_index"]
TEXTS = ["model", "variant", "condition", "verdict", "diagnosis", "question_text", "expected", "output", "thought"]
TEXTS += [REPLY_SOURCE, "thought_outcome", "prefers", "trial", "sentences", "shaded_prompt"]
DIGITS = 4
MOST_SHADED = 12_000_000  # characters of shaded prompts, which is about all that can be packed into a page


def packed(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(errors="replace"), 6, mtime=0)).decode()


def plotting_library() -> str:
    return (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")


def packed_trials(trials: pd.DataFrame, declared: Declarations, room: int) -> str:
    """Pack the trials into at most `room` characters. Shaded prompts give way first, and then a sample is taken."""
    trials = _as_shown(trials, declared)
    n_trials, shaded_characters = len(trials), MOST_SHADED
    sizes = trials["shaded_prompt"].astype("str").str.len().fillna(0)
    order = np.random.default_rng(0).permutation(n_trials)
    while True:
        has_room = sizes.cumsum() <= shaded_characters
        some = trials.assign(shaded_prompt=trials["shaded_prompt"].where(has_room)).iloc[np.sort(order[:n_trials])]
        columns = {name: _column(some[name]) for name in (*NUMBERS, *TEXTS) if some[name].notna().any()}
        left_out = int(((sizes > 0) & ~has_room).sum())
        data = {"total": len(trials), "n": n_trials, "unshaded": left_out, "words": DIAGNOSES, "columns": columns}
        text = packed(json.dumps(data, ensure_ascii=False, separators=(",", ":")))
        if len(text) <= room or n_trials <= 1:
            return text
        shrinking = 0.9 * room / len(text)
        shaded_characters = int(min(shaded_characters, sizes.sum()) * shrinking**2)
        if shaded_characters < room / 2:
            n_trials = max(int(n_trials * shrinking), 1)


def _as_shown(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Put the worst trials first, and give each the columns that the explorer reads."""
    trials = trials[trials["top_k"] == trials.groupby(MODEL_VARIANT)["top_k"].transform("first")].reset_index(drop=True)
    if has(trials, "loss"):
        trials = trials.sort_values("loss", ascending=False, kind="stable")
    if holds(trials, Holds.QUESTIONS):
        worst = worst_first(trials, declared)
        trials = pd.concat([worst, trials.drop(index=worst.index)])
    shown = trials.reindex(columns=[*NUMBERS, *TEXTS])
    shown["model"] = shown["model"].map(short_names(shown["model"].unique()))
    if has(trials, "output"):  # a thought that a reply holds is shown apart from it
        cut = trials["output"].dropna().map(said)
        shown["output"] = cut.map(lambda reply: reply.without_thought)
        shown["thought"] = shown["thought"].astype(object).fillna(cut.map(lambda reply: reply.thought or None))
    if has(trials, "correct"):
        shown["verdict"] = trials["correct"].astype(object).map({True: "right", False: "wrong"})
    if holds(trials, Holds.NEEDLES) and has(trials, "key", "value"):
        shown["question_text"] = shown["question_text"].astype(object).fillna(trials["key"].astype(object))
        shown["expected"] = shown["expected"].astype(object).fillna(trials["value"].astype(object))
    if has(trials, "sentences", "sentence_sources"):
        traced = trials.loc[given(trials, "sentences"), ["sentences", "sentence_sources"]]
        pairs = [
            json.dumps([list(texts), [s if isinstance(s, str) else None for s in sources]])
            for texts, sources in traced.to_numpy()
        ]
        shown["sentences"] = pd.Series(pairs, traced.index)
    else:
        shown["sentences"] = None
    # Only a reply that `attnshare judge` can judge again takes a verdict, and its id is needed for nothing else.
    shown["trial"] = shown["trial"].where(
        given(trials, "output") & given(trials, "expected") & ~holding(trials, Holds.RULER)
    )
    return shown


def _column(values: pd.Series) -> dict[str, Any]:
    """Give a column as its distinct values, and each trial's place among them. A blank has the place -1."""
    if values.name in NUMBERS:
        numbers = pd.to_numeric(values, errors="coerce").replace([np.inf, -np.inf], np.nan)
        values = numbers.map(lambda number: number if number % 1 == 0 else float(f"{number:.{DIGITS}g}"), "ignore")
    else:
        values = values.astype(object).map(str, "ignore")
    places, distinct = pd.factorize(values)
    return {"values": distinct.tolist(), "places": places.tolist()}
