"""Pair the replies of two runs by what was asked. No row's place or id can change which verdicts meet.

A question is its text with its answers. Its repeats are one cluster, and an id only tells those apart.
"""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from attnshare.errors import AttnshareError
from attnshare.judging.said import said
from attnshare.output import brief
from attnshare.results.column_types import given

ABOUT_QUESTION = ["id", "question", "question_text", "expected", "choices"]
OF_EACH_RUN = [
    "output",
    "correct",
    "diagnosis",
    "source",
    "source_sentence",
    "golds",
    "risk",
    "unsupported_sentences",
    "sentences",
    "sentence_passages",
]


class Paired(NamedTuple):
    pairs: pd.DataFrame  # a row for each old reply that has a new one. `cluster` numbers its question
    missing: pd.DataFrame  # the old replies that have none
    only_new: int  # questions
    n_surplus: int  # new replies beyond the old run's number for their question


def paired(old: pd.DataFrame, new: pd.DataFrame) -> Paired:
    old, new = _with_keys(old, new)
    _require_same_answers(old, new)
    old, new = _with_shared_verdicts(old, new)
    new_by_question = new.groupby(["asked", "answered"]).indices
    places = []
    n_surplus = only_old = 0
    old_by_question = old.groupby(["asked", "answered"], sort=False).indices
    old_replies, new_replies = (list(zip(run["correct"], _ids(run), strict=True)) for run in (old, new))
    for cluster, (question, old_places) in enumerate(old_by_question.items()):
        new_places = new_by_question.get(question, ())
        n_surplus += max(len(new_places) - len(old_places), 0)
        only_old += question not in new_by_question
        repeats = (
            {place: replies[place] for place in some}
            for replies, some in ((old_replies, old_places), (new_replies, new_places))
        )
        places += [(cluster, *pair) for pair in _pairs_of_repeats(*repeats)]

    found = pd.DataFrame(sorted(places, key=lambda row: row[2]), columns=["cluster", "old", "new"], dtype=int)
    pairs = _rows(new, found["new"], ABOUT_QUESTION).assign(cluster=found["cluster"])
    for prefix, run in (("old", old), ("new", new)):
        pairs = pairs.join(_rows(run, found[prefix], OF_EACH_RUN).astype({"correct": bool}).add_prefix(f"{prefix}_"))
    missing = _rows(old, old.index.difference(found["old"]), ABOUT_QUESTION)
    return Paired(pairs, missing, len(new_by_question) - len(old_by_question) + only_old, n_surplus)


Replies = dict[int, tuple[bool, str]]  # the verdict and the id at each place


def _pairs_of_repeats(old: Replies, new: Replies) -> Iterator[tuple[int, int]]:
    """Pair the replies to one question. Of too many new ones the worst count, so that repeating a row never helps."""
    old_ids = {name for _, name in old.values()}
    counted = sorted(new, key=lambda place: (new[place][0], new[place][1] not in old_ids))[: len(old)]
    place_of_id = {new[place][1]: place for place in counted if new[place][1]}
    if len(place_of_id) == len(counted) and len(old_ids) == len(old) and place_of_id.keys() <= old_ids:
        yield from ((place, place_of_id[name]) for place, (_, name) in old.items() if name in place_of_id)
    else:
        yield from zip(sorted(old, key=lambda place: old[place][0]), counted, strict=False)


def _ids(run: pd.DataFrame) -> list[str]:
    return ["" if pd.isna(name) else str(name) for name in run.reindex(columns=["id"])["id"]]


def _rows(run: pd.DataFrame, places: pd.Series, columns: list[str]) -> pd.DataFrame:
    return run.iloc[places].reindex(columns=columns).reset_index(drop=True)


def _with_keys(*runs: pd.DataFrame) -> list[pd.DataFrame]:
    """Add `asked` and `answered`: the texts where both runs kept them, and otherwise their digests."""

    def both_have(column: str) -> bool:
        return all(given(run, column).all() for run in runs)

    keyed = []
    for run in runs:
        run = run.reset_index(drop=True)
        if both_have("question_text"):
            options = (
                run.reindex(columns=["choices"])["choices"].map(" ".join, na_action="ignore").astype("str").fillna("")
            )
            asked = (run["question_text"] + " " + options).str.split().str.join(" ")
        else:
            asked = run["asked_sha256" if both_have("asked_sha256") else "haystack"].astype(str)
        if both_have("expected"):
            answered = run["expected"].map(lambda answers: " | ".join(sorted(set(answers.split(" | ")))))
        else:
            answered = run["expected_sha256"] if both_have("expected_sha256") else ""
        keyed.append(run.assign(asked=asked, answered=answered))
    return keyed


def _require_same_answers(old: pd.DataFrame, new: pd.DataFrame) -> None:
    """Refuse a question whose reference has changed.

    One reply could then be right in one run and wrong in the other.
    """
    old_answers, new_answers = (run.groupby("asked")["answered"].agg(set) for run in (old, new))
    for asked in old_answers.index.intersection(new_answers.index):
        if old_answers[asked] - new_answers[asked] and new_answers[asked] - old_answers[asked]:
            row = new[new["asked"] == asked].iloc[0]
            name = repr(brief(row["question_text"], 80)) if given(new, "question_text").all() else row["question"]
            raise AttnshareError(
                f"The answer to question {name} differs between the two runs, so their verdicts cannot be compared. "
                "Run the old data again with the new answer."
            )


def _with_shared_verdicts(old: pd.DataFrame, new: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Let a person's verdict on a reply hold for that reply in both runs. The new run's has the last word."""
    if not all("output" in run and given(run, "output").all() for run in (old, new)):
        return old, new
    keys = [list(zip(run["asked"], run["answered"], run["output"].map(_words), strict=True)) for run in (old, new)]
    by_user: dict[tuple[str, str, str], bool] = {}
    for run, its_keys in zip((old, new), keys, strict=True):
        verdicts = run.reindex(columns=["verdict_by_user"])["verdict_by_user"]
        by_user |= {key: verdict for key, verdict in zip(its_keys, verdicts, strict=True) if pd.notna(verdict)}
    old, new = (
        run.assign(correct=list(map(by_user.get, its_keys, run["correct"])))
        for run, its_keys in zip((old, new), keys, strict=True)
    )
    return old, new


def _words(reply: str) -> str:
    return " ".join(said(reply).words.split())
