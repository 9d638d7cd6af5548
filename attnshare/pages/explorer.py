"""Pack a run's trials for the report's explorer, within the room that the page has for them."""

import base64
import gzip
import hashlib
import json
import shlex
from collections.abc import Sequence
from importlib.resources import files
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from pandas.api.types import is_list_like

from attnshare.analysis.analysis import Results
from attnshare.analysis.display.numbers import short_names
from attnshare.analysis.finding import AS_GIVEN
from attnshare.analysis.topics.questions import worst_first
from attnshare.judging.diagnosis import DIAGNOSES
from attnshare.judging.said import said
from attnshare.results.column import Holds
from attnshare.results.column_types import given, has
from attnshare.results.columns import REPLY_SOURCE
from attnshare.results.contents import holding, holds
from attnshare.results.declarations import Declarations
from attnshare.results.folder import parts

NUMBERS = ["length", "n_tokens", "share", "loss", "risk", "depth", "rivals", "needle_index"]
STORED_TEXTS = [
    "model",
    "variant",
    "condition",
    "diagnosis",
    "question_text",
    "expected",
    "output",
    "preferred",
    "trial",
]
STORED_TEXTS += [REPLY_SOURCE, "source_sentence", "thought", "thought_outcome", "prefers", "shaded_prompt"]
OF_SENTENCES = ["sentences", "sentence_sources", "sentence_verdicts", "sentence_passages"]
VERDICTS = {True: "right", False: "wrong"}
SCRIPTS = ("trials.js", "marks.js", "points.js", "trial.js", "explorer.js")
DIGITS = 4
MOST_SHADED = 12_000_000  # characters of shaded prompts, which is about all that can be packed into a page


def packed(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(errors="replace"), 6, mtime=0)).decode()


def plotting_library() -> str:
    return (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")


def packed_trials(results: Results, room: int) -> str:
    """Pack the trials into at most `room` characters. Shaded prompts give way first, and then a sample is taken."""
    trials = _as_shown(results)
    n_trials, shaded_characters = len(trials), MOST_SHADED
    sizes = trials["shaded_prompt"].astype("str").str.len().fillna(0)
    order = np.random.default_rng(0).permutation(n_trials)
    while True:
        has_room = sizes.cumsum() <= shaded_characters
        some = trials.assign(shaded_prompt=trials["shaded_prompt"].where(has_room)).iloc[np.sort(order[:n_trials])]
        columns = {name: _column(some[name]) for name in some if some[name].notna().any()}
        left_out = int(((sizes > 0) & ~has_room).sum())
        data = {"total": len(trials), "n": n_trials, "unshaded": left_out, "words": DIAGNOSES, "columns": columns}
        text = packed(json.dumps(data, ensure_ascii=False, separators=(",", ":")))
        if len(text) <= room or n_trials <= 1:
            return text
        shrinking = 0.9 * room / len(text)
        shaded_characters = int(min(shaded_characters, sizes.sum()) * shrinking**2)
        if shaded_characters < room / 2:
            n_trials = max(int(n_trials * shrinking), 1)


def _as_shown(results: Results) -> pd.DataFrame:
    """Put the worst trials first, and give each the columns that the explorer reads."""
    trials = _in_order(results.study.once.reset_index(drop=True), results.declared)
    stored = trials.reindex(columns=[*NUMBERS, *STORED_TEXTS, "correct", "verdict_by_user", "key", "value"])
    shown = stored[[*NUMBERS, *STORED_TEXTS]].astype(dict.fromkeys(STORED_TEXTS, object))
    shown["model"] = shown["model"].map(short_names(shown["model"].unique()))
    cut = shown["output"].dropna().map(said)  # a thought that a reply holds is shown apart from it
    shown["output"] = cut.map(lambda reply: reply.without_thought)
    shown["thought"] = shown["thought"].fillna(cut.map(lambda reply: reply.thought or None))
    if holds(trials, Holds.NEEDLES):
        shown["question_text"] = shown["question_text"].fillna(stored["key"].astype(object))
        shown["expected"] = shown["expected"].fillna(stored["value"].astype(object))
    if holds(trials, Holds.SUPPORT) and has(trials, "risk"):
        is_flagged = trials.loc[given(trials, "risk"), "unsupported_sentences"] > 0
        shown["support"] = is_flagged.map({True: "unsupported", False: "supported"})
    return shown.assign(
        verdict=stored["correct"].astype(object).map(VERDICTS),
        verdict_by_user=stored["verdict_by_user"].astype(object).map(VERDICTS),
        asked=_ways_of_asking(trials, results.declared),
        note=_notes(trials),
        sentences=_sentences(trials),
        digest=_digests(trials),
        replay=_replay_commands(shown["trial"], results),
    )


def _in_order(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    if has(trials, "loss"):
        trials = trials.sort_values("loss", ascending=False, kind="stable")
    if not holds(trials, Holds.QUESTIONS):
        return trials
    worst = worst_first(trials, declared)
    ordered = pd.concat([worst, trials.drop(index=worst.index)])
    return ordered.loc[(_ways_of_asking(ordered, declared) != AS_GIVEN).sort_values(kind="stable").index]


def _ways_of_asking(trials: pd.DataFrame, declared: Declarations) -> pd.Series:
    """Tell a user's own prompts from the controls, and from those that a condition or a fix has changed."""
    is_as_given = declared.has_role(trials, "as_given")
    is_changed = ~is_as_given & is_as_given.groupby(trials["task"]).transform("any")
    cases = [
        (declared.is_baseline(trials), "as a control"),
        (given(trials, "fix"), "with a fix"),
        (is_changed, "changed"),
    ]
    return pd.Series(AS_GIVEN, trials.index, object).case_when(cases)


def _notes(trials: pd.DataFrame) -> pd.Series | None:
    if not (holds(trials, Holds.FIXES) and holds(trials, Holds.QUESTIONS)):
        return None
    has_fix = given(trials, "fix")
    prompts = [trials[key] for key in ("model", "question", "condition")]
    had_gold = trials["golds"].mask(has_fix).groupby(prompts).transform("max") > 0
    return (has_fix & had_gold & (trials["golds"] == 0)).map({True: "The fix dropped the gold."})


def _sentences(trials: pd.DataFrame) -> pd.Series:
    """Give each sentence of a reply with its source, its verdict and its nearest passage."""

    def listed(columns: Sequence[Any]) -> str:
        sentences = zip_longest(*(column if is_list_like(column) else () for column in columns))
        return json.dumps([[part if isinstance(part, str) else None for part in parts] for parts in sentences])

    traced = trials[given(trials, "sentences")].reindex(columns=OF_SENTENCES)
    return pd.Series(list(map(listed, traced.to_numpy())), traced.index, object)


def _digests(trials: pd.DataFrame) -> pd.Series:
    """Name each reply that `attnshare judge` can judge again. The browser keeps a reader's verdict under this name."""
    is_judgeable = given(trials, "output") & given(trials, "expected") & given(trials, "trial")
    replies = trials[is_judgeable & holding(trials, Holds.QUESTIONS) & ~holding(trials, Holds.RULER)]
    texts = replies.reindex(columns=["trial", "output"]).to_numpy()
    digests = [hashlib.sha256(ascii(tuple(pair)).encode()).hexdigest()[:16] for pair in texts]
    return pd.Series(digests, replies.index, object)


def _replay_commands(ids: pd.Series, results: Results) -> pd.Series:
    """Give the start of the command that replays each trial which came from a folder."""
    commands = pd.Series(None, ids.index, object)
    for folder, record in results.records.items():
        words = ["attnshare", "replay", folder, *(["--data", "YOUR_DATA"] if record["experiment"].get("data") else [])]
        for path in parts(Path(folder)):
            commands[ids.isin(pq.read_table(path, columns=["trial"])["trial"].to_pylist())] = shlex.join(words)
    return commands.where(ids.str.fullmatch(r"\w+", na=False)) if commands.notna().any() else commands


def _column(values: pd.Series) -> dict[str, Any]:
    """Give a column as its distinct values, and each trial's place among them. A blank has the place -1."""
    if values.name in NUMBERS:
        numbers = pd.to_numeric(values, errors="coerce").replace([np.inf, -np.inf], np.nan)
        values = numbers.map(lambda number: number if number % 1 == 0 else float(f"{number:.{DIGITS}g}"), "ignore")
    else:
        values = values.astype(object).map(str, "ignore")
    places, distinct = pd.factorize(values)
    return {"values": distinct.tolist(), "places": places.tolist()}
