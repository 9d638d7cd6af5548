from pathlib import Path

import pytest

from attnshare.errors import AttnshareError
from attnshare.sweep.experiment import read_experiment

SHIPPED = Path(__file__).parents[2] / "experiments"


def read(tmp_path, text):
    (tmp_path / "e.toml").write_text(text)
    return read_experiment(tmp_path / "e.toml")


def test_the_paper_has_the_published_trials():
    entries = read_experiment(SHIPPED / "paper.toml").entries
    counts = [sum(unit.trials for unit in entry.task.units()) for entry in entries]
    assert counts == [32318, 40632, 9325, 42005, 2193] and sum(counts) == 126473
    assert {(entry.task.needles, entry.task.conditions) for entry in entries} == {(1, ("competing",))}


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.toml")), ids=lambda path: path.stem)
def test_every_shipped_file_is_valid(path, tmp_path):
    (tmp_path / "rows.jsonl").write_text(
        '{"question": "Who?", "answer": "Ada", "documents": ["Ada did."], "reply": "Ada"}'
    )
    lines = ['data = "rows.jsonl"' if line.startswith("data") else line for line in path.read_text().splitlines()]
    assert read(tmp_path, "\n".join(lines)).entries


def test_spelling_order_and_a_lone_value_make_no_difference(tmp_path):
    clean = read(tmp_path, 'models = ["m"]\nconditions = ["masked", "neutral"]\nlengths = [64]\nchat_template = true')
    typed = read(
        tmp_path, '\ufeffModels = "m"\r\nCONDITIONS = ["Neutral", " masked"]\nlengths = "64"\nchat-template = true'
    )
    assert typed.task.settings() == clean.task.settings() and typed.entries == clean.entries


def test_a_filler_file_lies_beside_the_experiment(tmp_path):
    (tmp_path / "filler.txt").write_text("Some words.")
    task = read(tmp_path, 'models = ["m"]\nconditions = ["neutral"]\nfiller_file = "filler.txt"').task
    assert (task.filler, task.filler_text) == ("text", "Some words.")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('models = ["m"]\nlenghts = [1]', "unknown key 'lenghts'. Did you mean 'lengths'"),
        ('model = "m"', "Did you mean 'models'"),
        ('models = [{ name = "m", trails = 1 }]', "Did you mean 'trials'"),
        ('models = ["m"]\ntask = "keyvalue"', "Did you mean 'key_value'"),
        ('models = ["m"]\ntask = "multi_document"', "'data' is missing"),
        ('models = ["m"]\ntask = "multi_document"\ndata = "x.jsonl"', "there is no file"),
        ('models = ["m", "m"]', "listed twice"),
        ("trials = 3", "models is missing"),
        ("trials = = 3", "not valid TOML.*line 1"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(AttnshareError, match=message):
        read(tmp_path, text)
