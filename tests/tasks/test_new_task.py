"""A task with conditions of its own gets its tables, findings and figure, with no change to the analysis."""

import json
from pathlib import Path

import pandas as pd
import pytest

import attnshare
from attnshare.analysis.analysis import Results
from attnshare.prompt import SINK, Prompt, Reads
from attnshare.results.column import WHOLE
from attnshare.results.conditions import Condition
from attnshare.results.labels import column_of
from attnshare.tasks import TASKS
from attnshare.tasks.contrast import contrast
from attnshare.tasks.settings import Count
from attnshare.tasks.task import Task, Unit, ids_digest
from attnshare.text import Text
from tests.samples import simulated


class Variables(Task):
    name = "variables"
    columns = {"size": WHOLE}
    identity = ("size",)
    axes = ("size",)
    known_conditions = (
        Condition("alone", "The one assignment.", label="on its own", is_baseline=True),
        Condition("numbers", "Among other assignments.", label="among numbers", phrase="numbers", headline=1),
        Condition("comments", "Among comments.", label="among comments"),
    )

    trials: Count = 10

    def units(self):
        return [Unit(0, index, trials=5, tokens=200, item=10 + index) for index in range(self.trials)]

    def check(self, tokenizer, units):
        return units

    def prepare(self, tokenizer, units):
        def prompt(value, filler):
            tokens = tokenizer.tokens(Text.of([(f"x={value};", "needle"), filler, "x="]), [str(value)])
            return Prompt("a trial", tokens.ids, tokens.spans | SINK, answers=tokens.answers, reads=Reads(deciding=0))

        cells = {("alone", None): ""}
        for size in (2, 8):
            cells |= {("numbers", size): "y=1;" * size, ("comments", size): "#so;" * size}

        def measure(read):
            rows = []
            for unit in units:
                prompts = [prompt(unit.item, filler) for filler in cells.values()]
                readings = yield prompts
                for (condition, size), long, reading in zip(cells, prompts, readings, strict=True):
                    labels = {"unit": unit.id, "haystack": unit.index, "condition": condition, "size": size}
                    outcome = {"ids_sha256": ids_digest(long.ids), "correct": reading.top1[0]}
                    rows.append(contrast(readings[0], reading) | labels | outcome)
            return rows

        return measure


def test_from_its_class_to_its_figure(folder, tmp_path, monkeypatch, cli):
    Path("e.toml").write_text(f"task = 'variables'\nmodels = ['{folder}']")
    with monkeypatch.context() as patch:
        patch.setitem(TASKS, "variables", Variables)
        trials = attnshare.run("e.toml", out="out")
    assert json.loads(Path("out/run.json").read_text())["declaration"]["conditions"][0]["is_baseline"]

    results = Results(["out"])  # the folder is enough, without the class
    assert "positions" not in results.tables and set(results.tables["regression"].condition) == {"numbers", "comments"}
    by_size = results.tables["by_size"].dropna(subset="size").set_index(["condition", "size"]).loss
    assert by_size.to_dict() == pytest.approx(trials.groupby(["condition", "size"]).loss.mean().to_dict())
    legend = results.figures["accuracy_by_size"].figure.legends[0]
    assert [text.get_text() for text in legend.get_texts()] == ["on its own", "among numbers", "among comments"]
    assert "with numbers, the needle's share gives R²" in cli("fit", "out")[1]
    assert "Among other assignments." in attnshare.report("out", out="report.html").read_text()


@pytest.mark.parametrize(
    "label", ["size", "gap", "position", "source", "error", "n", "nd", "hop", "tokens_run", "fix", "reply_source"]
)
def test_a_users_column_is_only_a_label_whatever_its_name(folder, label):
    def tables(name):
        rows = [
            {"question": f"q{i}", "answer": "Ada", "documents": ["Ada did.", "No."], name: "ab"[i % 2]}
            for i in range(4)
        ]
        trials = attnshare.probe(folder, data=rows, max_new_tokens=1)
        assert set(trials[column_of(trials, name)]) == {"a", "b"}
        return attnshare.summarize(trials, by=name)

    ours, usual = tables(label), tables("topic")
    assert ours.keys() == usual.keys() and list(ours["by"].loss.dropna()) == pytest.approx(
        list(usual["by"].loss.dropna())
    )


def test_a_column_called_gap_in_a_table_of_trials_changes_no_table():
    trials = simulated().assign(task="needle")
    ours, usual = attnshare.summarize(trials.assign(gap=3, size=7)), attnshare.summarize(trials)
    assert ours.keys() == usual.keys()
    pd.testing.assert_frame_equal(ours["fits"], usual["fits"])
