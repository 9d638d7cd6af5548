"""`attnshare judge`: files of replies, result folders, and a user's own verdicts."""

from pathlib import Path

import pandas as pd
import pytest

import attnshare
from attnshare import AttnshareError
from tests.samples import write_lines

REPLIES = [
    {"question": "Who built it?", "answers": ["Ada"], "reply": "It was Ada."},
    {"question": "How many?", "answers": ["3"], "reply": "Four."},
    {"question": "Which?", "answers": ["B"], "choices": ["red", "blue"], "reply": "It is blue."},
]
ROWS = [
    {"question": f"Who built tower {n}?", "answer": "Ada", "documents": ["Ada built it.", "It is red."]} for n in (1, 2)
]


def test_dicts_a_frame_and_files_get_the_same_verdicts_in_their_order(cli):
    write_lines(Path("r.jsonl"), REPLIES)
    pd.DataFrame(REPLIES[:2]).rename(columns=str.title).to_csv("r.csv", sep=";", index=False)
    for given in (REPLIES, pd.DataFrame(REPLIES), "r.jsonl"):
        assert attnshare.judge(given)["correct"].tolist() == [True, False, True]
    assert attnshare.judge("r.csv")["correct"].tolist() == [True, False]
    status, output, _ = cli("judge", "r.jsonl", "--out", "judged.csv")
    assert status == 0 and "2 of 3 replies are right" in output and len(pd.read_csv("judged.csv")) == 3


def test_a_function_may_take_the_question():
    judged = attnshare.judge(REPLIES[:2], judge=lambda reply, answers, question: question == "How many?")
    assert judged["correct"].tolist() == [False, True]


def test_a_judge_that_cannot_be_loaded_stops_a_run_before_any_work(folder, cli):
    write_lines(Path("r.jsonl"), ROWS)
    status, _, errors = cli("probe", folder, "--data", "r.jsonl", "--judge", "meaning", "--out", "out")
    assert status == 2 and "--judge words" in errors and not Path("out").exists()


@pytest.fixture
def run(folder, tmp_path):
    attnshare.probe(folder, data=ROWS, max_new_tokens=3, out=tmp_path / "run")
    return tmp_path / "run"


def test_a_folder_is_judged_again_into_a_new_one_and_stays_as_it_is(run, tmp_path):
    def lenient(reply, answers):
        return True

    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    judged = attnshare.judge(run, judge=lenient, out=tmp_path / "again")
    assert judged["correct"].all() and judged["correct_short"].all() and set(judged["diagnosis"]) == {"right"}
    assert set(attnshare.read_trials(tmp_path / "again")["judge"]) == {"function lenient"}
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    with pytest.raises(AttnshareError):
        attnshare.judge(run, judge=lenient, out=run)


def test_a_users_verdicts_override_the_judge_and_change_the_diagnosis(run, tmp_path):
    trials = attnshare.read_trials(run).query("question == 0").set_index("condition")
    (tmp_path / "v.csv").write_text(f"Trial;Correct\n{trials.trial['oracle']};yes\n")
    judged = attnshare.judge(run, verdicts=tmp_path / "v.csv", out=tmp_path / "checked")
    first = judged.query("question == 0").set_index("condition")
    assert first.correct["oracle"] and first.correct_short.all() and first.diagnosis["given"] != "fails_alone"
    assert "agreed with 0 of your 1 verdicts" in repr(attnshare.summarize(tmp_path / "checked"))


def test_verdicts_alone_leave_an_earlier_judge_its_own_name(run):
    trials = attnshare.read_trials(run).drop(columns="finished")
    judged = attnshare.judge(trials, verdicts=[{"trial": trials.trial[0], "correct": True}])
    assert set(judged["judge"]) == {"first-line words"}
