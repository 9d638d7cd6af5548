"""In a user's own text, every record stands between two sentences."""

import re

import pytest

import attnshare
from attnshare.tasks.needle.task import Needle

GERMAN = "Der Stuhl steht am Fenster. Über der Brücke hängt Nebel. Wir gehen früh nach Hause."
CHINESE = "渡船停在青石港。山上的雪还没有化。孩子们在河边玩。"


@pytest.mark.parametrize("text", [GERMAN, CHINESE])
@pytest.mark.parametrize("needles", [1, 3])
def test_no_record_cuts_a_sentence_or_a_character(tokenizer, text, needles):
    task = Needle(filler_text=text, conditions=["neutral"], lengths=[301], trials=12, needles=needles)
    for unit in task.units():
        (haystack,) = task.haystacks(tokenizer, unit)
        body = tokenizer.decode(haystack.body[:, 0].tolist())
        assert "\ufffd" not in body
        before_records = re.findall(r"(.?) The secret code of the \w+ is \d+\.", body)
        assert len(before_records) == len(haystack.facts) + len(haystack.distractors)
        assert set(before_records) <= {"", ".", "。"}


def test_the_filler_flag_takes_a_file(folder, cli, tmp_path):
    (tmp_path / "de.txt").write_text(GERMAN, encoding="utf-8")
    flags = ["--conditions", "neutral", "--lengths", 64, "--trials", 1, "--needles", 1, "--out", "run"]
    assert cli("probe", folder, "--filler", "de.txt", *flags)[0] == 0
    assert attnshare.read_trials("run").filler.tolist() == ["text"]
    assert "--filler prose.txt" in cli("probe", folder, "--filler", "text", *flags)[2]
