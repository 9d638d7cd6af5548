"""A resumed run measures stored trials again. tests/format2 was written by commit 4ca4d10, and stays as it is."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import attnshare
from attnshare.errors import AttnshareError
from attnshare.model import loading
from tests.models import tiny, tiny_tokenizer
from tests.samples import write_lines

SMALL = {"lengths": [40], "conditions": ["competing"], "trials": 4, "needles": 2}
POINT = "blocks.1.attn.hook_pattern"
SILENCED = {2}
TESTS = Path(__file__).parents[1]


def by_a_global(pattern, hook):
    pattern[:, list(SILENCED)] = 0


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, pattern, hook):
        return pattern * self.factor


def scaled(pattern, hook, *, factor):
    return pattern * factor


@pytest.mark.parametrize(
    "hook_with", [Scale, lambda factor: partial(scaled, factor=np.float64(factor)), lambda f: Scale(f).__call__]
)
def test_a_hook_that_does_something_else_is_refused_and_one_that_does_the_same_is_not(folder, tmp_path, hook_with):
    probe = partial(attnshare.probe, folder, variant="a", out=tmp_path, **SMALL)
    first = probe(hooks=[(POINT, hook_with(0.5))])
    with pytest.raises(AttnshareError, match="measured again.*hooks have changed"):
        probe(hooks=[(POINT, hook_with(0.55))])
    assert probe(hooks=[(POINT, lambda pattern, hook: pattern / 2)]).equals(first)


def test_a_changed_global_and_a_torch_hook_are_refused(tmp_path, monkeypatch):
    model = tiny()
    probe = partial(attnshare.probe, model, tokenizer=tiny_tokenizer(), out=tmp_path, **SMALL)
    probe()
    probe(variant="a", hooks=[(POINT, by_a_global)])
    monkeypatch.setitem(globals(), "SILENCED", {3})
    with pytest.raises(AttnshareError, match="measured again"):
        probe(variant="a", hooks=[(POINT, by_a_global)])
    model.model.layers[2].mlp.register_forward_hook(lambda _, __, output: output * 0.9)
    with pytest.raises(AttnshareError, match="measured again"):
        probe()


def test_a_hook_that_changes_only_long_prompts_is_refused(folder, tmp_path):
    def probe(longest):
        hooks = [(POINT, lambda pattern, hook: pattern / 2 if pattern.shape[-1] > longest else None)]
        return attnshare.probe(folder, variant="a", hooks=hooks, out=tmp_path, **SMALL | {"lengths": [40, 400]})

    probe(1000)
    with pytest.raises(AttnshareError, match="measured again"):
        probe(300)


def test_hooks_from_an_iterator_act_on_the_stored_trials(folder, tmp_path):
    zipped = attnshare.probe(folder, hooks=zip([POINT], [Scale(0)], strict=True), variant="a", out=tmp_path, **SMALL)
    listed, plain = attnshare.probe(folder, hooks=[(POINT, Scale(0))], **SMALL), attnshare.probe(folder, **SMALL)
    assert list(zipped.loss) == pytest.approx(list(listed.loss), abs=1e-4) != list(plain.loss)


def test_the_record_has_the_digest_of_the_rows_that_were_run(folder, tmp_path, monkeypatch):
    def rows(answer):
        return write_lines(tmp_path / "r.jsonl", [{"question": "who", "answer": answer, "context": f"{answer} did."}])

    load = loading.load_weights
    with monkeypatch.context() as patch:
        patch.setattr(loading, "load_weights", lambda *arguments: rows("Bram") and load(*arguments))
        assert set(attnshare.probe(folder, data=rows("Ada"), max_new_tokens=2, out=tmp_path / "out").expected) == {
            "Ada"
        }
    with pytest.raises(AttnshareError, match="data was"):
        attnshare.probe(folder, data=tmp_path / "r.jsonl", max_new_tokens=2, out=tmp_path / "out")
    assert len(attnshare.probe(folder, data=rows("Ada"), max_new_tokens=2, out=tmp_path / "out")) == 3


def test_a_model_whose_quantizer_changes_its_dtype_resumes(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(loading.Checkpoint, "quantization", {"quant_method": "awq"})
    monkeypatch.setattr(loading, "load_weights", lambda *_: tiny().half())
    for trials in (4, 8):
        assert len(attnshare.probe(folder, dtype="bfloat16", out=tmp_path, **SMALL | {"trials": trials})) == trials
    assert json.loads((tmp_path / "run.json").read_text())["models"][folder]["dtype"] == "float16"


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(TESTS / "format2", tmp_path / "old"))
    shutil.copytree(TESTS / "format1/model", "model")


def test_a_folder_of_format_2_resumes_with_its_hooked_variant(released):
    def halve(pattern, hook, by=2):
        pattern[:, 1] /= by

    before = attnshare.read_trials("needle")
    probe = partial(attnshare.probe, "model", out="needle", dtype="float32", variant="halved", **SMALL | {"trials": 8})
    with pytest.raises(AttnshareError, match="hooks have changed"):
        probe(hooks=[("blocks.0.attn.hook_pattern", partial(halve, by=3))])
    assert len(probe(hooks=[("blocks.0.attn.hook_pattern", halve)])) == 8
    assert len(attnshare.run("needle.toml", out="needle", dtype="float32")) == 4
    kept = attnshare.read_trials("needle").set_index("trial").loc[before.trial]
    assert list(kept.loss) == list(before.loss)


def test_a_folder_of_rows_opens_and_replays_but_is_neither_extended_nor_pooled(released):
    stored = pd.read_parquet("examples/trials")
    assert list(attnshare.read_trials("examples").lp_long) == list(stored.lp_long)
    with pytest.raises(AttnshareError, match="only the first line.*Start a new folder"):
        attnshare.run("examples.toml", out="examples", dtype="float32")
    again = attnshare.replay("examples", data="rows.jsonl", dtype="float32")
    assert list(again.ids_sha256) == list(stored.ids_sha256)
    attnshare.run("examples.toml", out="fresh", dtype="float32")
    by_judge = attnshare.summarize("examples", "fresh")["lengths"].query("condition == 'given'")
    assert by_judge.set_index("variant").n.to_dict() == {"examples": 2, "fresh": 2}
