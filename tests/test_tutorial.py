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


def test_the_recipes_for_a_fix_and_for_eviction_run(folder, towns, monkeypatch, capsys):
    monkeypatch.setattr(attnshare, "probe", partial(attnshare.probe, folder))
    for language, code in blocks("docs/variants.md"):
        if language == "python":
            exec(code, {})
    output = capsys.readouterr().out
    assert "above_average" in output and "evicted" in output
    assert attnshare.summarize("results/eviction")["variants"].share_change[0] < 0


def test_the_manuals_links_lead_somewhere():
    pages = list((ROOT / "docs").glob("*.md"))
    for page in (*pages, ROOT / "README.md", ROOT / "data/README.md", ROOT / "paper_figs/README.md"):
        for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                    page.name,
                    anchor,
                )
