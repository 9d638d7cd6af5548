"""The tutorial's commands and the recipes in the manual run as they are written, on a tiny model."""

import json
import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import pytest

import attnshare

ROOT = Path(__file__).parents[1]


def blocks(page):
    return re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def towns(cli):
    Path("examples").mkdir()
    Path("examples/towns.jsonl").write_text("".join((ROOT / "examples/towns.jsonl").read_text().splitlines(True)[:8]))


def test_the_tutorial_leads_from_the_example_to_a_fixed_data_set_and_from_logs_to_a_gate(folder, cli, towns):
    for name in ("logs-old.jsonl", "logs-new.jsonl"):
        shutil.copy(ROOT / "examples" / name, "examples")
    shutil.copytree(folder, "model")
    Path("model/chat_template.jinja").write_text("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}")
    statuses, outputs = [], []
    for language, code in blocks("docs/tutorial.md"):
        if language == "python":
            exec(code, {})
        for command in re.findall(r"^attnshare (.*)", code, re.MULTILINE):
            limit = ["--max-new-tokens", "8"] if "--fix" in command else []  # a random model never stops by itself
            status, output, errors = cli(*shlex.split(command.replace("$MODEL", "model")), *limit)
            statuses.append(status)
            outputs.append(output + errors)
    assert statuses == [0, 0, 0, 0, 0, 1], outputs
    assert "wrong replies" in outputs[0] and "| keep-bm25:2 |" in outputs[1] and "system: $SYSTEM" in outputs[2]
    assert outputs[-1].splitlines()[0] in (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    for row in map(json.loads, Path("results/towns-fixed.jsonl").read_text().splitlines()):
        assert len(row["documents"]) == 2 and any(document.get("gold") for document in row["documents"])


def test_the_recipe_for_a_fix_runs(folder, towns, monkeypatch, capsys):
    monkeypatch.setattr(attnshare, "probe", partial(attnshare.probe, folder))
    for language, code in blocks("docs/variants.md"):
        if language == "python":
            exec(code, {})
    assert "above_average" in capsys.readouterr().out


def test_the_recipe_for_a_trainer_logs_the_share_and_the_loss_and_leaves_the_training_as_it_was(folder, cli):
    from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

    def trained(is_watched):
        model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
        rows = [{"input_ids": [5, 6, 7, n], "labels": [5, 6, 7, n]} for n in range(8, 12)]
        settings = TrainingArguments(
            "out",
            per_device_train_batch_size=2,
            num_train_epochs=2,
            learning_rate=0.01,
            use_cpu=True,
            save_strategy="no",
            report_to=[],
        )
        trainer = Trainer(model, settings, train_dataset=rows, processing_class=tokenizer)
        if is_watched:
            (code,) = [code for _, code in blocks("docs/inside.md") if "TrainerCallback" in code]
            exec(code, {"attnshare": attnshare, "trainer": trainer})
        trainer.train()
        return trainer

    watched, alone = trained(True), trained(False)
    first, second = (entry for entry in watched.state.log_history if "needle_share" in entry)
    assert 0 < first["needle_share"] < 1 and first["needle_loss"] != second["needle_loss"]
    assert watched.model.lm_head.weight.equal(alone.model.lm_head.weight)


@pytest.mark.hub
def test_the_notebook_goes_from_a_wrong_trial_to_its_heads_and_layers(cli):
    names = {}
    for cell in json.loads((ROOT / "examples/circuit.ipynb").read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert not names["trial"]["correct"] and names["by_layer"]["recovered"].iloc[-1] == pytest.approx(1, abs=1e-3)
    assert names["by_head"]["recovered"].max() > 10 * names["by_head"]["recovered"].abs().median()
