"""Say why a reply is wrong, from whether the gold alone does better and from the document that the reply rests on."""

from collections.abc import Mapping
from typing import Any

from attnshare.judging import replies

DIAGNOSES = {  # each with the words that describe such a reply
    "right": "right",
    "fails_alone": "wrong with the gold alone too",
    "distracted": "taken from another document",
    "misread": "misread from the gold",
    "ungrounded": "taken from no document",
    "refused": "declined by the model",
    "unfinished": "cut off before any answer",
    "unknown": "wrong for no known cause",
}
Trial = Mapping[str, Any]


def diagnose(trial: Trial, gold_alone: Trial | None) -> str:
    """Diagnose a judged and traced trial. `gold_alone` is the same question's, and is None if no gold is known."""
    if trial["correct"]:
        return "right"
    if replies.refuses(replies.plain(trial["output"])):
        return "refused"
    if _is_unfinished(trial):
        return "unfinished"
    is_logged_with_gold = trial.get("reply_logged") and trial.get("golds")  # its writer cannot be asked again
    if gold_alone is None and not is_logged_with_gold:
        return "unknown"
    if gold_alone and not gold_alone["correct"]:
        return "unknown" if _is_unfinished(gold_alone) else "fails_alone"
    if trial.get("source_is_gold") is None:
        return "ungrounded"
    return "misread" if trial["source_is_gold"] else "distracted"


def _is_unfinished(trial: Trial) -> bool:
    is_cut_off = trial.get("finished") is False
    return is_cut_off and not replies.has_answered(trial.get("question_text") or "", replies.plain(trial["output"]))
