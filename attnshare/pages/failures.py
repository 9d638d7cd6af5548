"""Gather the wrong replies, each with its shaded prompt, for the page of failures."""

import json
from dataclasses import dataclass
from typing import Any

import pandas as pd

from attnshare.analysis.display.numbers import short_names
from attnshare.analysis.findings.phrases import under
from attnshare.analysis.statistics.groups import ARM, given, has, unfixed, varying
from attnshare.analysis.tables.questions import worst_first
from attnshare.judging.diagnosis import DIAGNOSES
from attnshare.output import brief
from attnshare.results.columns import REPLY_SOURCE
from attnshare.results.declarations import Declarations
from attnshare.results.folder import arm_name

MOST_SHOWN, MOST_CHARACTERS = 500, 20_000_000  # on one page, so that a browser can open it


@dataclass(frozen=True)
class Failures:
    cards: list[dict[str, Any]]
    total: int
    has_answers: bool  # without answers, every reply is shown, the least sure first


def failures(trials: pd.DataFrame, declared: Declarations, most: int = MOST_SHOWN) -> Failures | None:
    """Return None if there is no failure to show, or if the run kept no text."""
    if not has(trials, "output", "golds", "confidence"):
        return None
    is_right = trials.reindex(columns=["correct"])["correct"].isin([True])
    wrong = worst_first(unfixed(trials[given(trials, "output") & given(trials, "confidence") & ~is_right]), declared)
    wrong = wrong.drop_duplicates([*ARM, "trial"])
    if wrong.empty:
        return None
    shown = wrong.head(most)
    sizes = shown.reindex(columns=["shaded_prompt"])["shaded_prompt"].astype("str").str.len().fillna(0)
    shown = shown[sizes.cumsum() - sizes < MOST_CHARACTERS]
    models = short_names(wrong["model"]) if varying(wrong, ARM) else {}
    rows = shown.astype(object).where(shown.notna(), None).to_dict("records")
    return Failures([_card(row, models, declared) for row in rows], len(wrong), has(wrong, "correct"))


def _card(row: dict[str, Any], models: dict[str, str], declared: Declarations) -> dict[str, Any]:
    about = [f"{under(row, declared)}, {row['n_tokens']:,} tokens"]
    if models:
        about.insert(0, arm_name(models[row["model"]], row["variant"]))
    return {
        "question": brief(row.get("question_text") or f"Question {row['question']}", 200),
        "about": ", ".join(about),
        "reply": row["output"],
        "expected": row.get("expected"),
        "diagnosis": DIAGNOSES.get(row.get("diagnosis") or ""),
        "source": row.get(REPLY_SOURCE),
        "confidence": row["confidence"],
        "pieces": json.loads(row.get("shaded_prompt") or "[]"),  # a reply that was once judged right has none
        "trial": row["trial"] if row.get("score") is None else None,  # RULER keeps its own rule
    }
