"""Judge replies that are stored already, with a user's own verdicts over the judge's."""

import json
from collections.abc import Sequence
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.judging.diagnosis import diagnose
from attnshare.judging.judge import Case, Judge
from attnshare.judging.thoughts import settled_outcome
from attnshare.output import brief
from attnshare.question import Question
from attnshare.readers.verdicts import Verdicts, text_key
from attnshare.results import migrations
from attnshare.results.folder import without_fix
from attnshare.results.task_designs import ORACLE

Trial = dict[str, Any]


def users_verdicts(cases: Sequence[Case], ids: Sequence[str | None], verdicts: Verdicts) -> list[bool | None]:
    """Find the user's verdict on each reply. One that names a trial also holds wherever its question got that reply."""
    keys = [text_key(question.text, reply) for question, reply in cases]
    if unknown := verdicts.by_key.keys() - {*keys, *((name,) for name in ids)}:
        raise AttnshareError(
            f"{len(unknown):,} verdicts in {verdicts.name} are about no reply here. "
            f"One is about {brief(' / '.join(min(unknown)), 120)!r}."
        )
    found = [verdicts.by_key.get((name or "",), verdicts.by_key.get(key)) for name, key in zip(ids, keys, strict=True)]
    by_case = {case: verdict for case, verdict in zip(map(_identity, cases), found, strict=True) if verdict is not None}
    return [by_case.get(_identity(case)) if own is None else own for case, own in zip(cases, found, strict=True)]


def _identity(case: Case) -> tuple[object, ...]:
    question, reply = case
    return question.id, question.text, question.answers, reply.strip()


def rejudge(trials: Sequence[Trial], judge: Judge | None, verdicts: Verdicts | None, name: str) -> None:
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
                trial["settings"] = json.dumps(json.loads(trial["settings"]) | {"judge": judge.name})
    for trial in judged:
        trial["correct"] = _first_given(trial["verdict_by_user"], trial["verdict_by_judge"])

    gold_alone = {_unit(trial): trial for trial in judged if trial["condition"] == ORACLE.name}
    for trial in judged:
        alone = gold_alone.get(_unit(trial))
        trial["correct_short"] = alone["correct"] if alone else None
        trial |= settled_outcome(trial)
        if trial.get("diagnosis"):
            trial["diagnosis"] = diagnose(trial, alone)


def _can_be_judged(trial: Trial) -> bool:
    has_texts = trial.get("output") is not None and bool(trial.get("expected"))
    return trial["task"] == "examples" and has_texts and trial.get("score") is None  # only RULER has a score


def _case(trial: Trial) -> Case:
    answers, choices = tuple(migrations.answers_of(trial)), tuple(trial.get("choices") or ())
    question = Question(trial.get("question_text") or "", answers=answers, choices=choices, id=trial["question"])
    return question, trial["output"]


def _unit(trial: Trial) -> tuple[str, ...]:
    return (
        trial["model"],
        without_fix(trial["variant"], trial.get("fix") if trial.get("tokens_run") else None),
        trial["unit"],
    )


def _first_given(*verdicts: bool | None) -> bool | None:
    return next((verdict for verdict in verdicts if verdict is not None), None)
