"""The answer of a profile, in about ten lines for each model: what it can do, how far, and what to run next."""

import json
import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from attnshare.analysis.display.numbers import cell, short_names, usable_length
from attnshare.analysis.display.phrases import listed
from attnshare.analysis.statistics.groups import MODEL_VARIANT, groups
from attnshare.analysis.topics.causes import costliest_cause
from attnshare.results.declarations import Declarations
from attnshare.results.folder import full_name
from attnshare.results.task_designs import KIND_NAMES

if TYPE_CHECKING:
    from attnshare.analysis.analysis import Results


@dataclass(frozen=True)
class ProfileAnswer:
    title: str
    headings: list[str]  # a column for each kind of needle
    rows: list[list[str]]
    sentences: list[str]
    command: str


def profile_answers(results: "Results") -> list[ProfileAnswer]:
    """Answer for each model that `profile` has measured. Only its record says how long it has run."""
    usable, causes = results.table_or_nothing("usable"), results.table_or_nothing("causes")
    names = short_names(results.trials["model"].unique())
    answers = []
    for labels, rows in groups(usable, MODEL_VARIANT):
        for folder, record in results.records.items():
            facts = record["models"].get(full_name(*labels.values()), {})
            if "seconds" in facts:
                name = full_name(names[labels["model"]], labels["variant"])
                title = f"{name}: {rows['n'].sum():,} trials of up to {rows['longest_length'].max():,} tokens"
                of_variant = causes[(causes[MODEL_VARIANT] == pd.Series(labels)).all(axis=1)] if len(causes) else causes
                command = _next_command(rows, facts, record["experiment"], folder)
                answers.append(_answer(title, rows, of_variant, command, results.declared))
                break
    return answers


def _answer(
    title: str, usable: pd.DataFrame, causes: pd.DataFrame, command: str, declared: Declarations
) -> ProfileAnswer:
    kinds = [kind for kind in KIND_NAMES if kind in set(usable["kind"])]
    of_kind = {kind: usable[usable["kind"] == kind].to_dict("records") for kind in kinds}
    fullest = {kind: max(rows, key=lambda row: row["n"]) for kind, rows in of_kind.items()}
    doable = [kind for kind in kinds if fullest[kind]["bound"] != "none"]
    rows = [["right in the short prompt", *(cell(fullest[kind], "base_accuracy") for kind in kinds)]]
    for example in sorted(usable.drop_duplicates("condition").to_dict("records"), key=declared.place) if doable else ():
        condition = declared.condition(example)
        lengths = {
            # A condition with few trials may have drawn hard short prompts, though the model can do the kind.
            row["kind"]: "not yet known" if row["bound"] == "none" else usable_length(row)
            for row in usable[usable["condition"] == condition.name].to_dict("records")
        }
        cells = [lengths.get(kind, "") if kind in doable else "none" for kind in kinds]
        rows.append([f"usable length with {condition.cause} ({condition.name})", *cells])

    sentences = []
    for labels, sentence in costliest_cause(causes[causes["kind"].isin(doable)], declared) if len(causes) else ():
        sentences.append(f"With {labels['kind']} needles {sentence}")
    if failed := [kind for kind in kinds if kind not in doable]:
        named = listed(failed, before_last=" or ")
        sentences.append(f"It cannot do {named} needles even in the short prompt, so they have no usable length.")
    return ProfileAnswer(title, ["needle", *kinds], rows, sentences, command)


def _next_command(usable: pd.DataFrame, facts: Mapping[str, Any], settings: Mapping[str, Any], folder: str) -> str:
    """Suggest more time while an interval is wide, then the kinds not yet tried, and then the user's own data."""
    kinds = [kind for kind in KIND_NAMES if kind in set(usable["kind"])]
    is_open = (~usable["certain"] & (usable["bound"] != "none")).any()
    if not is_open and len(kinds) == len(KIND_NAMES):
        return shlex.join(["attnshare", "probe", facts["model"], "--data", "YOUR_QUESTIONS.jsonl"])
    words = ["attnshare", "profile", facts["model"], "--minutes", str(2 * math.ceil(facts["seconds"] / 60))]
    if not is_open or kinds != [KIND_NAMES[0]]:
        words += ["--kind", ",".join(kinds if is_open else KIND_NAMES)]
    if settings.get("seed"):
        words += ["--seed", str(settings["seed"])]
    if settings.get("chat_template"):
        words.append("--chat-template")
    if facts.get("dtype", "float32") != "float32" or facts.get("device") != "cpu":
        words += ["--dtype", facts["dtype"]]
    if facts.get("think"):
        words += ["--think", str(facts["think"])]
    for key, value in (facts.get("chat_args") or {}).items():
        words += ["--chat-arg", f"{key}={json.dumps(value)}"]
    for key, value in (facts.get("config") or {}).items():
        words += ["--config", f"{key}={json.dumps(value)}"]
    if facts.get("asked_revision"):
        words += ["--revision", facts["asked_revision"]]
    return shlex.join([*words, "--out", folder])
