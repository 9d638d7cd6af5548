"""Say why a reply is wrong, from whether the gold alone does better and from the document that the reply rests on."""

DIAGNOSES = {  # each with the words that describe such a reply
    "right": "right",
    "fails_alone": "wrong with the gold alone too",
    "distracted": "taken from another document",
    "misread": "misread from the gold",
    "ungrounded": "taken from no document",
}


def diagnose(correct: bool, correct_alone: bool | None, source_is_gold: bool | None) -> str:
    """`correct_alone` is None for a question without gold, and `source_is_gold` for a reply without a source."""
    if correct:
        return "right"
    if correct_alone is False:
        return "fails_alone"
    if source_is_gold is None:
        return "ungrounded"
    return "misread" if source_is_gold else "distracted"
