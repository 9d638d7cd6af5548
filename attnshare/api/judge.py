"""The public function that judges replies. It never needs the model that wrote them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from attnshare.errors import AttnshareError
from attnshare.inspection import saving
from attnshare.judging.judge import Judge, judge_of
from attnshare.judging.published_rule import ruler_score
from attnshare.judging.rejudging import rejudge, settings_under, users_verdicts
from attnshare.question import Question
from attnshare.questions.written import asked_in
from attnshare.readers.cells import plain
from attnshare.readers.data.layouts import checked_fields
from attnshare.readers.data.questions import read_replies
from attnshare.readers.data.source import JUDGED, Data
from attnshare.readers.verdicts import Verdict, read_verdicts, verdict_in
from attnshare.results import copying
from attnshare.results.columns import LABEL_PREFIX
from attnshare.results.sources import folder_of, stored_trials


def judge(
    replies: Any,
    *,
    judge: str | Callable[..., bool] | None = None,
    verdicts: Any = None,
    fields: Mapping[str, str] | None = None,
    out: str | Path | None = None,
) -> pd.DataFrame:
    """Judge replies, and return them with `correct`, in the order given.

    `replies` are dicts, a DataFrame or a file, with a question, answers and a reply in each row. They may also be a
    result folder or its trials, whose diagnoses are then worked out again. `judge` is "meaning", "words" or a function.
    `verdicts` are your own, and override the judge's. `out` is a new folder, or for rows a .csv or .jsonl file.
    """
    own = [] if verdicts is None else read_verdicts(verdicts)
    folder = folder_of(replies) if isinstance(replies, str | PathLike) else None
    are_trials = isinstance(replies, pd.DataFrame) and {"task", "trial", "unit"} <= set(replies.columns)
    if not folder and not are_trials:
        if out is not None:
            saving.require_apart(Path(out), saving.RECORD_SUFFIXES, [replies, verdicts])
        judged = _judge_rows(replies, checked_fields(fields or {}), judge_of(judge), own)
    elif fields:
        raise AttnshareError("fields names the columns of a file of replies. A run's trials need none.")
    else:
        chosen = None if own and judge is None else judge_of(judge)  # the user's verdicts correct the stored ones
        if folder:
            return _judge_folder(folder, chosen, own, None if out is None else Path(out))
        if out is not None:
            saving.require_apart(Path(out), saving.RECORD_SUFFIXES, [verdicts])
        judged = _judge_trials(replies, chosen, own)
    if out is not None:
        saving.write_records(as_records(judged), Path(out))
    return judged


def _judge_rows(rows: Any, fields: Mapping[str, str], judge: Judge, own: Sequence[Verdict]) -> pd.DataFrame:
    try:
        data = Data(rows)
    except AttnshareError as error:
        raise AttnshareError(f"replies: {error}.") from None
    questions, cells = read_replies(data, fields)
    cases = [(_with_its_text(question), question.reply or "") for question in questions]
    new_verdicts = users_verdicts(cases, [None] * len(cases), own)
    earlier_verdicts = list(map(_earlier_verdict, questions, cells))
    judge.prepare()
    given = iter(judge.verdicts([case for case in cases if case[0].answers]))

    is_whole_frame = isinstance(rows, pd.DataFrame) and len(rows) == len(cells)
    judged = rows.copy() if is_whole_frame else pd.DataFrame(cells)
    if JUDGED not in judged and "correct" in judged:  # that column is the user's own
        judged = judged.rename(columns={"correct": _unused_name("correct", judged)})
    by_judge = pd.Series([next(given) if question.answers else None for question in questions], judged.index, "boolean")
    by_user = pd.Series(new_verdicts, judged.index, "boolean").fillna(
        pd.Series(earlier_verdicts, judged.index, "boolean")
    )
    judged["correct"], judged[JUDGED] = by_user.fillna(by_judge), by_judge
    if by_user.notna().any():
        judged["verdict_by_user"] = by_user
    if any(question.ruler for question in questions):
        judged["score"] = [ruler_score(*case) for case in cases]
    return judged


def _with_its_text(question: Question) -> Question:
    is_log = question.whole and not question.ruler
    return replace(question, text=asked_in(question.whole.prompt)) if question.whole and is_log else question


def _earlier_verdict(question: Question, cells: Mapping[str, Any]) -> bool | None:
    """Find the user's verdict in a row that was judged before. They may also have changed `correct` by hand."""
    if JUDGED not in cells:
        return None
    try:
        by_judge, by_user, correct = (verdict_in(cells.get(name)) for name in (JUDGED, "verdict_by_user", "correct"))
    except ValueError as error:
        raise AttnshareError(f"{question.where}: {error}.") from None
    return correct if correct is not None and (by_user is not None or correct != by_judge) else by_user


def _unused_name(name: str, frame: pd.DataFrame) -> str:
    while name in frame:
        name = LABEL_PREFIX + name
    return name


def _judge_trials(frame: pd.DataFrame, judge: Judge | None, own: Sequence[Verdict]) -> pd.DataFrame:
    trials = as_records(frame)
    rejudge(trials, judge, own, "The table")
    changed = pd.DataFrame(trials, frame.index).reindex(columns=list(copying.VERDICT_COLUMNS))
    return frame.assign(**changed)


def _judge_folder(folder: Path, judge: Judge | None, own: Sequence[Verdict], out: Path | None) -> pd.DataFrame:
    if out:
        copying.require_new_folder(folder, out)
    tables = copying.stored_tables(folder)
    trials = [trial for table in tables.values() for trial in table.to_pylist()]
    rejudge(trials, judge, own, str(folder))
    with TemporaryDirectory() as scratch:
        out = out or Path(scratch) / "judged"
        copying.copy_with_verdicts(folder, tables, trials, partial(settings_under, judge) if judge else dict, out)
        return stored_trials(out)


def as_records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return list(plain(frame.astype(object).where(frame.notna(), None).to_dict("records")))
