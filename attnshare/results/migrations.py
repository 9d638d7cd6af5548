"""Bring a folder of an older format up to date as it is read. No other module knows of older formats.

Format 1 had no variants and no attention files. In formats 1 and 2, a reply about a user's own data was cut at its
first line, and `question` and `kept` did not count the rows and the documents of the user's file. Up to format 3, a
record did not say what its folder holds, and `unsupported_sentences` counted the sentences that had no source.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

EARLIER_WORDS = "first-line words"
NO_DECIDING_TOKEN = "format 1 did not read the deciding token, and has no attention/"
NO_ATTENTION = "they are of format 1"
# Where stored settings lack one of these, they were made before it existed, and ran as this value says.
ABSENT_SETTINGS: dict[str, dict[str, Any]] = {
    "needle": {"kind": ["literal"]},
    "examples": {"judge": "words", "lead_in": "", "evidence": "document", "diagnose": False},
}


def settings_up_to_date(task: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    known = {key: value for key, value in settings.items() if (key, value) != ("judge", "published")}
    return ABSENT_SETTINGS.get(task, {}) | known


def record_up_to_date(record: Mapping[str, Any]) -> dict[str, Any]:
    task = record["experiment"].get("task", "needle")
    model_variants = {}
    for name, model_variant in record["models"].items():
        model_variants[name] = dict(model_variant)
        if model_variant.get("hooks"):  # it was once a digest of the hooks
            model_variants[name]["hooks"] = True
        if (
            task == "needle" and "counts" in model_variant
        ):  # each variant has its own kinds, whatever others were given since
            model_variants[name]["counts"] = settings_up_to_date(task, model_variant["counts"])
        if "seconds" in model_variant:
            model_variants[name].setdefault("seconds_by_kind", {"literal": model_variant["seconds"]})
    current = {**record, "experiment": settings_up_to_date(task, record["experiment"]), "models": model_variants}
    if task != "examples":  # what a folder of examples holds shows only in its trials
        holds = {
            "fixes": record["experiment"].get("fix"),
            "thoughts": any(model_variant.get("think") for model_variant in model_variants.values()),
        }
        current.setdefault("holds", [part for part, is_held in holds.items() if is_held])
    return current


def has_older_files(record: Mapping[str, Any] | None, version: int) -> bool:
    """Tell whether a folder is still wholly of an older format. Its files are then left without today's columns."""
    return record is None or record["format_version"] < version


def table_up_to_date(table: "pa.Table") -> "pa.Table":
    """Give a stored file of trials the columns that it lacks, where their values are known."""
    import pyarrow as pa

    if "variant" in table.column_names:
        return table
    return table.append_column("variant", pa.array(["base"] * len(table), pa.string()))


def with_earlier_judge_named(trials: "pd.DataFrame") -> "pd.DataFrame":
    """Tell today's `words` from the judge that once had that name, so that their trials are never pooled."""
    is_earlier = trials.reindex(columns=["finished", "verdict_by_judge"]).isna().all(axis=1)
    return trials.assign(judge=trials["judge"].mask(is_earlier & (trials["judge"] == "words"), EARLIER_WORDS))


def judge_of(trial: Mapping[str, Any]) -> str | None:
    """Name one stored trial's judge in the same way."""
    is_earlier = trial.get("finished") is None and trial.get("verdict_by_judge") is None
    return EARLIER_WORDS if is_earlier and trial.get("judge") == "words" else trial.get("judge")


def answers_of(trial: Mapping[str, Any]) -> list[str]:
    """Give a stored trial's answers. Formats 1 and 2 have them only as one text."""
    return list(trial.get("answers") or trial["expected"].split(" | "))


def why_not_resumable(record: Mapping[str, Any]) -> str | None:
    """Say why today's code would not measure a folder's trials as they were measured. Return None if it would."""
    settings, version = record["experiment"], record["format_version"]
    if version == 3 and settings["task"] == "examples":
        return "it judged replies and their sentences by other rules"
    if version >= 3 or settings["task"] == "needle":
        return None
    if version == 1:
        return "it tokenized each answer apart from its prompt"
    if settings["task"] == "examples":
        return "it stored and judged only the first line of each reply"
    return "it numbered the documents that a fix keeps in another way" if settings.get("fix") else None


def why_no_attention(record: Mapping[str, Any] | None) -> str:
    if record and record["format_version"] == 1:
        return "format 1 did not store it. Measure again in a new folder"
    return "it was not stored"
