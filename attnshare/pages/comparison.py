"""Write the page that sets the replies of two runs side by side."""

from pathlib import Path
from typing import Any

import pandas as pd

from attnshare.analysis.comparing import OUTCOMES, Comparison
from attnshare.judging.said import said
from attnshare.pages.html import write_page

RUNS = ("old", "new")
MOST_SHOWN = 500  # questions in a section


def write_comparison(comparison: Comparison, names: tuple[str, str], out: Path) -> Path:
    pairs = comparison.pairs
    sections = {
        "Broken": comparison.broken,
        "Became unsupported": comparison.became_unsupported,
        "Mended": comparison.mended,
        "Became supported": comparison.became_supported,
        "Still wrong": pairs[pairs["old_correct"].isin([False]) & pairs["new_correct"].isin([False])],
    }
    counts = comparison.diagnoses.itertuples(index=False)
    return write_page(
        "comparison.html",
        out,
        names=dict(zip(RUNS, names, strict=True)),
        findings=comparison.findings,
        counts=[(OUTCOMES[diagnosis], old, new, f"{change:+}") for diagnosis, old, new, change in counts],
        missing=_records(comparison.missing),
        n_missing=len(comparison.missing),
        sections=[(title, len(rows), list(map(_with_sides, _records(rows)))) for title, rows in sections.items()],
    )


def _with_sides(pair: dict[str, Any]) -> dict[str, Any]:
    choices = [] if pair["choices"] is None else list(pair["choices"])
    return pair | {"choices": choices, "sides": [_side(pair, run) for run in RUNS]}


def _side(pair: dict[str, Any], run: str) -> dict[str, Any]:
    """Describe one run's reply to a question."""
    own = {key.removeprefix(f"{run}_"): value for key, value in pair.items() if key.startswith(f"{run}_")}
    if own["correct"] is None:
        verdict = "supported" if own["supported"] else "not supported"
    else:
        verdict = OUTCOMES.get(own["diagnosis"]) or ("right" if own["correct"] else "wrong")
    reply = "(not kept)" if own["output"] is None else said(own["output"]).without_thought.strip() or "(nothing)"
    passages = () if own["sentence_passages"] is None else zip(own["sentences"], own["sentence_passages"], strict=True)
    unsupported = [(sentence, passage) for sentence, passage in passages if isinstance(passage, str)]
    return {"run": run, "verdict": verdict, "reply": reply, "source": _source(own), "unsupported": unsupported}


def _source(reply: dict[str, Any]) -> str | None:
    """Name a reply's source, and quote the sentence of it that the reply attended to."""
    name, sentence = reply["source"], reply["source_sentence"]
    if name is None or sentence is None or sentence.startswith(name):
        return sentence or name
    return name if sentence in name else f"{name} … {sentence}"


def _records(rows: pd.DataFrame) -> list[dict[str, Any]]:
    shown = rows.head(MOST_SHOWN)
    return list(shown.astype(object).where(shown.notna(), None).to_dict("records"))
