"""The gate pairs by what was asked, and fails closed."""

import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import attnshare
from attnshare import AttnshareError
from attnshare.analysis.comparing import compared
from attnshare.results.contents import with_contents
from attnshare.results.declarations import Declarations


def run_of(replies):
    """`replies` are pairs of a question's number and a verdict. Ids are row numbers."""
    common = {"model": "m", "variant": "base", "condition": "given", "golds": 1, "judge": "words", "finished": True}
    rows = [
        common | {"id": row, "question": row, "question_text": f"Q{n}?", "expected": "a", "correct": is_right}
        for row, (n, is_right) in enumerate(replies)
    ]
    return pd.DataFrame(rows).assign(output=lambda run: run.correct.map({True: "a", False: "b"}))


def gate(old, new, allow_missing=False):
    old, new = (run if isinstance(run, pd.DataFrame) else run_of(run) for run in (old, new))
    old, new = (with_contents(run, Declarations(), None) for run in (old, new))
    return compared(old, new, ("old", "new"), 5, allow_missing)


REPLIES = st.lists(st.tuples(st.integers(0, 4), st.booleans(), st.booleans()), min_size=2, max_size=10)


@given(REPLIES, st.data())
@settings(max_examples=60)
def test_no_dropping_reordering_renumbering_or_repeating_makes_a_failing_run_pass(replies, data):
    old, new = ([(row[0], row[side]) for row in replies] for side in (1, 2))
    assume(gate(old, new).failed)
    dropped = data.draw(st.permutations(new))[: data.draw(st.integers(1, len(new)))]
    repeated = data.draw(st.permutations(new + data.draw(st.lists(st.sampled_from(new), max_size=30))))
    assert gate(data.draw(st.permutations(old)), dropped).failed and gate(old, repeated).failed
    one = data.draw(st.sampled_from(old))[0]
    assert gate(*([*run, *(row for row in run * 5 if row[0] == one)] for run in (old, new))).failed


def test_a_run_that_was_killed_fails_and_lists_what_it_lacks():
    old, new = [(n, True) for n in range(40)], [(n, True) for n in range(4)]
    found = gate(old, new)
    assert found.failed and found.missing.question_text.tolist() == [f"Q{n}?" for n in range(4, 40)]
    assert not gate(old, new, allow_missing=True).failed


def test_row_numbers_do_not_pair_other_questions():
    found = gate([(0, False), (1, True), (2, False)], [(1, False), (2, True)], allow_missing=True)
    assert (found.broken.question_text.tolist(), found.mended.question_text.tolist()) == (["Q1?"], ["Q2?"])


def test_repeats_add_no_questions():
    found = gate([(n, True) for n in range(5)] * 8, [(n, n > 1) for n in range(5)] * 8)
    assert (round(100 * found.accuracy_change_low), round(100 * found.accuracy_change_high)) == (-100, 29)


def test_a_changed_reference_is_refused_by_name():
    with pytest.raises(AttnshareError, match="question 'Q1"):
        gate([(0, True), (1, True)], run_of([(0, True), (1, False)]).assign(expected=["a", "21 days"]))


def test_a_persons_verdict_holds_for_that_reply_in_both_runs():
    new = run_of([(0, False), (1, False), (2, True)])
    found = gate(new.assign(correct=True, verdict_by_user=[True, True, None]), new)
    assert found.broken.empty and not found.failed


def test_logged_replies_against_generated_ones_are_named():
    run = run_of([(0, True)])
    assert "The replies of new are logged ones" in repr(gate(run, run.assign(reply_logged=True)))


def logs(is_broken):
    for n in range(4):
        document, reply = (f"Pier {n} is shut.", "5009") if is_broken and n else (f"Pier {n} has code 1009.", "1009")
        turns = [("user", f"{document}\n\nIt rains.\n\nWhich code has pier {n}?"), ("assistant", f"It is {reply}.")]
        yield {"messages": [{"role": role, "content": text} for role, text in turns], "answer": "1009"}


@pytest.mark.parametrize("keep_outputs", [True, False])
def test_chat_logs_pair_by_their_question_with_or_without_its_text(folder, cli, keep_outputs):
    for name, is_broken in (("old", False), ("new", True)):
        attnshare.probe(folder, data=list(logs(is_broken)), keep_outputs=keep_outputs, out=name)
    status, out, _ = cli("compare", "old", "new", "--fail-if-worse", 5)
    assert status == 1 and "from 100.0% to 25.0%" in out


def test_a_verdict_and_a_judge_belong_to_what_they_were_made_for(folder, tmp_path):
    row = {"question": "Which code?", "answer": "1009", "documents": ["It is 1009."]}
    old, new = (
        attnshare.probe(
            folder, data=[row | {"reply": f"It is {code}."}], fields={"reply": "reply"}, out=tmp_path / code
        )
        for code in ("1009", "5009")
    )
    for verdict in ({"trial": old.trial[0]}, {"trial": new.trial[0], "reply": "It is 1009."}):
        with pytest.raises(AttnshareError, match="about no reply here"):
            attnshare.judge(tmp_path / "5009", verdicts=[verdict | {"correct": True}])

    attnshare.judge(tmp_path / "1009", judge=lambda reply, answers: True, out=tmp_path / "lenient")
    attnshare.judge(tmp_path / "1009", judge=lambda reply, answers: False, out=tmp_path / "strict")
    with pytest.raises(AttnshareError, match="could be the judge's"):
        attnshare.compare(tmp_path / "lenient", tmp_path / "strict")
