"""The public function that judges replies. It never needs the model that wrote them."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from attnshare.errors import AttnshareError
from attnshare.inspection import saving
from attnshare.judging.judge import Judge, judge_of
from attnshare.judging.rejudging import rejudge, users_verdicts
from attnshare.readers.cells import plain
from attnshare.readers.data.layouts import checked_fields
from attnshare.readers.data.questions import read_replies
from attnshare.readers.data.source import Data
from attnshare.readers.verdicts import Verdicts, read_verdicts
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
    own = None if verdicts is None else read_verdicts(verdicts)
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


def _judge_rows(rows: Any, fields: Mapping[str, str], judge: Judge, own: Verdicts | None) -> pd.DataFrame:
    try:
        data = Data(rows)
    except AttnshareError as error:
        raise AttnshareError(f"replies: {error}.") from None
    questions, cells = read_replies(data, fields)
    cases = [(question, question.reply or "") for question in questions]
    by_user = own and users_verdicts(cases, [None] * len(cases), own)
    judge.prepare()
    given = iter(judge.verdicts([case for case in cases if case[0].answers]))

    is_whole_frame = isinstance(rows, pd.DataFrame) and len(rows) == len(cells)
    judged = (rows if is_whole_frame else pd.DataFrame(cells)).rename(columns={"correct": LABEL_PREFIX + "correct"})
    judged["correct"] = [next(given) if question.answers else None for question in questions]
    if by_user:
        judged["verdict_by_judge"] = judged["correct"]
        judged["verdict_by_user"] = pd.array(by_user, "boolean")
        judged["correct"] = judged["verdict_by_user"].fillna(judged["correct"].astype("boolean"))
    return judged


def _judge_trials(frame: pd.DataFrame, judge: Judge | None, own: Verdicts | None) -> pd.DataFrame:
    trials = as_records(frame)
    rejudge(trials, judge, own, "The table")
    changed = pd.DataFrame(trials, frame.index).reindex(columns=list(copying.VERDICT_COLUMNS))
    return frame.assign(**changed)


def _judge_folder(folder: Path, judge: Judge | None, own: Verdicts | None, out: Path | None) -> pd.DataFrame:
    if out:
        copying.require_new_folder(folder, out)
    tables = copying.stored_tables(folder)
    trials = [trial for table in tables.values() for trial in table.to_pylist()]
    rejudge(trials, judge, own, str(folder))
    with TemporaryDirectory() as scratch:
        out = out or Path(scratch) / "judged"
        copying.copy_with_verdicts(folder, tables, trials, judge.name if judge else None, out)
        return stored_trials(out)


def as_records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return list(plain(frame.astype(object).where(frame.notna(), None).to_dict("records")))
