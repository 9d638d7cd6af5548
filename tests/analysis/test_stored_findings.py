"""What holds for the findings and the tables of every folder in data/."""

import re

import pytest

from attnshare.analysis.finding import CODE, RUN
from attnshare.api.analyse import open_results
from attnshare.cli.analyse import say_summary
from tests.samples import DATA

FOLDERS = sorted(path.parent.name for path in DATA.glob("*/run.json"))
INTERVAL = r"[-+]?[\d.]+%? \[(?P<low>[-+]?[\d.]+), (?P<high>[-+]?[\d.]+)\]"
# Each of these is followed, in its sentence, by the interval of the difference that it speaks of.
CLAIMS = "takes accuracy|raises accuracy|helps too|does harm|changes accuracy by|accurate than|loses (more|less) than"
CLAIMS += "|less likely|likelier than|predicts the loss better than|predicts (better|worse) when"
DOUBTS = "cannot tell whether the needle|no clear change|does not clearly change|largest gain|even the largest cost"
CORRECTIONS = ("after correcting", "Chance could give")


def ends_after(words, sentence):
    for match in re.finditer(rf"(?:{words})(?:(?!\. ).)*?[( ]{INTERVAL}", sentence):
        yield float(match["low"]), float(match["high"])


@pytest.mark.parametrize("name", FOLDERS)
def test_findings_name_their_subject_and_agree_with_their_intervals_and_tables_fit(name, capsys):
    results = open_results([DATA / name], with_heads=False)
    findings = [finding for finding in results.findings if finding.table not in (RUN, CODE)]
    models = {model.rpartition("/")[2] for model in results.trials.model}
    assert findings and len({finding.without() for finding in findings}) == len(findings)
    for finding in findings:
        sentence = finding.without()
        assert any(model in sentence for model in models), sentence
        assert not any(low < 0 < high for low, high in ends_after(CLAIMS, sentence)), sentence
        if any(low > 0 or high < 0 for low, high in ends_after(DOUBTS, sentence)):
            assert any(words in sentence for words in CORRECTIONS), sentence

    say_summary(results, everything=True)
    rules = re.findall("^─+$", capsys.readouterr().out, re.MULTILINE)
    assert rules and max(map(len, rules)) <= 120


def test_findings_on_several_kinds_of_needle_each_name_their_kind():
    findings = open_results([DATA / "profile"], with_heads=False).findings
    assert all("kind " in finding.without() for finding in findings if finding.table not in (RUN, CODE))
