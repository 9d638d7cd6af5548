"""Judge replies that are stored already, with a user's own verdicts over the judge's."""

import json
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.judging.diagnosis import diagnose
from attnshare.judging.judge import Case, FunctionJudge, Judge
from attnshare.judging.said import said
from attnshare.judging.thoughts import settled_outcome
from attnshare.judging.user_code import code_digest
from attnshare.output import brief
from attnshare.question import Question
from attnshare.readers.verdicts import Verdict
from attnshare.results import migrations
from attnshare.results.column import Holds
from attnshare.results.contents import trial_holds
from attnshare.results.folder import without_fix
from attnshare.results.task_designs import ORACLE

Trial = dict[str, Any]


def users_verdicts(cases: Sequence[Case], ids: Sequence[str | None], verdicts: Sequence[Verdict]) -> list[bool | None]:
    """Find the user's verdict on each reply. A verdict holds wherever its question got that reply, and nowhere else."""
    keys = [(_spelt(question.text), _spelt(reply), question.answers) for question, reply in cases]
    key_of_trial = dict(zip(ids, keys, strict=True))
    keys_of_texts: dict[tuple[str, str], set[Any]] = {}
    for key in keys:
        keys_of_texts.setdefault(key[:2], set()).add(key)

    by_key: dict[object, bool] = {}
    for verdict in verdicts:
        reply = None if verdict.reply is None else _spelt(verdict.reply)
        named = key_of_trial.get(verdict.trial) if verdict.trial else None
        if named and reply in (None, named[1]):
            about = {named}
        else:
            about = keys_of_texts.get((_spelt(verdict.question), reply or ""), set()) if reply is not None else set()
        if not about:
            quoted = brief(verdict.reply or verdict.trial or "", 120)
            raise AttnshareError(
                f"{verdict.where}: this verdict is about no reply here ({quoted!r}). Was it saved for other replies?"
            )
        if any(by_key.setdefault(key, verdict.is_right) != verdict.is_right for key in about):
            raise AttnshareError(f"{verdict.where} contradicts an earlier verdict on the same reply.")
    return list(map(by_key.get, keys))


def _spelt(text: str) -> str:
    """Name a text by its words. A spreadsheet may change its white space, or put an apostrophe before it."""
    return " ".join(unicodedata.normalize("NFC", said(text).without_thought).split()).lstrip("'")


def rejudge(trials: Sequence[Trial], judge: Judge | None, verdicts: Sequence[Verdict], name: str) -> None:
    """Change the verdicts of stored trials, and all that follows from them. Without a judge, the stored ones stand."""
    judged = [trial for trial in trials if _can_be_judged(trial)]
    if not judged:
        raise AttnshareError(
            f"{name} has no replies to judge. Those come from probe --data, with answers and with keep_outputs. "
            "Needles, positions and RULER keep their published rules."
        )
    cases = list(map(_case, judged))
    ids = [trial["trial"] for trial in judged]
    by_user = users_verdicts(cases, ids, verdicts) if verdicts else [None] * len(cases)
    for trial, verdict in zip(judged, by_user, strict=True):
        trial["judge"] = migrations.judge_of(trial)
        trial["verdict_by_user"] = _first_given(verdict, trial.get("verdict_by_user"))
        trial["verdict_by_judge"] = _first_given(trial.get("verdict_by_judge"), trial["correct"])
    if judge:
        for trial, verdict in zip(judged, judge.verdicts(cases), strict=True):
            trial |= {"verdict_by_judge": verdict, "judge": judge.name}
            if trial.get("settings"):
                trial["settings"] = json.dumps(settings_under(judge, json.loads(trial["settings"])))
    for trial in judged:
        trial["correct"] = _first_given(trial["verdict_by_user"], trial["verdict_by_judge"])

    gold_alone = {_unit(trial): trial for trial in judged if trial["condition"] == ORACLE.name}
    for trial in judged:
        alone = gold_alone.get(_unit(trial))
        trial["correct_short"] = alone["correct"] if alone else None
        trial |= settled_outcome(trial)
        if trial.get("diagnosis"):
            trial["diagnosis"] = diagnose(trial, alone)


def settings_under(judge: Judge, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Put another judge into a run's settings. A function goes by its code too, since two may have one name."""
    code = {name: digest for name, digest in settings.get("code", {}).items() if name != "judge"}
    if isinstance(judge, FunctionJudge):
        code["judge"] = code_digest(judge.function)
    others = {name: value for name, value in settings.items() if name != "code"}
    return others | {"judge": judge.name} | ({"code": code} if code else {})


def _can_be_judged(trial: Trial) -> bool:
    has_texts = trial.get("output") is not None and bool(trial.get("expected"))
    return trial["task"] == "examples" and has_texts and not trial_holds(trial, Holds.RULER)


def _case(trial: Trial) -> Case:
    answers, choices = tuple(migrations.answers_of(trial)), tuple(trial.get("choices") or ())
    question = Question(trial.get("question_text") or "", answers=answers, choices=choices, id=trial["question"])
    return question, trial["output"]


def _unit(trial: Trial) -> tuple[str, ...]:
    """Name a trial's question under its variant. Its fixes are stored with it, and have the same gold-alone trial."""
    fix = trial["fix"] if trial_holds(trial, Holds.FIXES) else None
    return trial["model"], without_fix(trial["variant"], fix), trial["unit"]


def _first_given(*verdicts: bool | None) -> bool | None:
    return next((verdict for verdict in verdicts if verdict is not None), None)
