import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from torch.nn.functional import scaled_dot_product_attention

import attnshare
from attnshare.engine import kernels, memory
from attnshare.engine.branch import Branch
from attnshare.engine.engine import Engine
from attnshare.engine.readout import Readout
from attnshare.errors import AttnshareError
from attnshare.sweep import audit
from tests.models import tiny, tiny_t5, tiny_tokenizer

NEEDLES = {"lengths": [60, 900], "conditions": ["competing"], "trials": 4, "needles": 2}
ROWS = [{"question": f"who built {i}", "answer": "Ada", "documents": ["Ada built it.", "It is red."]} for i in range(2)]


def audit_in(out):
    (summary,) = json.loads(Path(out, "run.json").read_text())["audit"].values()
    return summary


@pytest.fixture
def spoilt_kernel(monkeypatch):
    """Past 600 keys, the kernel lets every row see the first 8 keys alone."""

    def spoilt(queries, keys, values, mask, **options):
        if keys.shape[2] > 600:
            return scaled_dot_product_attention(queries, keys[:, :, :8], values[:, :, :8], enable_gqa=True)
        return scaled_dot_product_attention(queries, keys, values, mask, **options)

    monkeypatch.setattr(kernels, "scaled_dot_product_attention", spoilt)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_fault_that_only_long_prompts_meet_stops_the_run_before_they_are_stored(
    folder, tmp_path, spoilt_kernel, dtype
):
    assert attnshare.check(folder, dtype=dtype)["path"] == "fast"
    with pytest.raises(AttnshareError, match=f"The audit failed .* length 900 .*{dtype}"):
        attnshare.probe(folder, dtype=dtype, out=tmp_path, **NEEDLES)
    assert set(pd.read_parquet(tmp_path / "trials").length) == {60}
    assert len(attnshare.probe(folder, dtype=dtype, audit=False, **NEEDLES)) == 8


def test_every_way_of_running_is_audited_unless_told_not_to(folder, cli, spoilt_kernel):
    Path("e.toml").write_text(f"models = ['{folder}']\nlengths = [900]\ntrials = 1")
    hooks = [("blocks.0.attn.hook_pattern", lambda pattern, hook: pattern / 2)]
    with pytest.raises(AttnshareError, match="The audit failed"):
        attnshare.probe(folder, hooks=hooks, **NEEDLES)
    for command in (
        ["probe", folder, "--lengths", 900, "--trials", 4],
        ["run", "e.toml"],
        ["profile", folder, "--max-length", 900, "--trials", 4],
    ):
        status, _, errors = cli(*command, "--out", command[0])
        assert status == 2 and "The audit failed" in errors
        status, output, _ = cli(*command, "--out", "unaudited", "--no-audit")
        assert status == 0 and "Audit:" not in output
        shutil.rmtree("unaudited")


def test_a_wrong_share_is_caught_where_the_log_probability_is_right(folder, monkeypatch):
    model = attnshare.Model(folder)
    assert model.engine.path == "fast"
    monkeypatch.setattr(Readout, "record", lambda self, sums, real=Readout.record: real(self, 1.02 * sums))
    with pytest.raises(AttnshareError, match=r"2\.0% of the share"):
        attnshare.probe(model, **NEEDLES)


def test_a_fault_in_decoding_is_caught(folder, monkeypatch):
    def wrong_after_a_step(self, targets, predictions, real=Branch.record):
        if len(self.decoded) == 2:
            predictions[1] = 5
        real(self, targets, predictions)

    monkeypatch.setattr(Branch, "record", wrong_after_a_step)
    with pytest.raises(AttnshareError, match="The audit failed"):
        attnshare.probe(folder, data=ROWS, max_new_tokens=6)


@pytest.mark.parametrize("family", ["llama", "gemma2", "phi3", "gpt-oss", "bloom", "qwen3.5"])
def test_it_covers_each_length_and_raises_no_false_alarm(family, tmp_path):
    settings = NEEDLES | {"lengths": [60, 300], "conditions": ["masked", "competing"], "ablate": "1.1"}
    attnshare.probe(tiny(family), tokenizer=tiny_tokenizer(), out=tmp_path, **settings)
    summary = audit_in(tmp_path)
    assert (
        summary["compared"] >= 4
        and summary["longest"] > 300
        and summary["largest_error"] < 1e-3
        and not summary["unchecked"]
    )


def test_the_findings_say_what_was_audited_and_so_does_a_run_on_workers(folder, cli):
    status, output, _ = cli("probe", folder, "--lengths", "40,80", "--trials", 4, "--out", "out")
    (line,) = [line for line in output.splitlines() if line.startswith("Audit:")]
    assert status == 0 and f"measured {audit_in('out')['compared']} prompts" in line
    assert line in cli("fit", "out")[1] and line in Path("out/report.html").read_text()
    Path("e.toml").write_text(f"models = ['{folder}']\nlengths = [40]\ntrials = 2")
    assert "Audit: an ordinary" in cli("run", "e.toml", "--workers", 1)[1]


def test_a_hook_is_never_called_for_the_audit(folder):
    def calls(**options):
        seen = []
        hooks = [("blocks.0.attn.hook_pattern", lambda pattern, hook: seen.append(hook.ctx["prompt"].name))]
        attnshare.probe(folder, hooks=hooks, **NEEDLES, **options)
        return sorted(seen)

    assert calls() == calls(audit=False)


def test_more_prompts_are_audited_only_as_time_allows(folder, tmp_path, monkeypatch):
    counts = []
    for allowed in (0, 1000):
        monkeypatch.setattr(audit, "TIME_ALLOWED", allowed)
        attnshare.probe(folder, out=tmp_path / str(allowed), **NEEDLES | {"lengths": [60], "trials": 16})
        counts.append(audit_in(tmp_path / str(allowed))["compared"])
    assert counts[0] == 2 and counts[1] > 10  # the two are the short prompt and the one length


def test_a_length_whose_ordinary_pass_does_not_fit_is_said_to_be_unchecked(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(memory, "free_bytes", lambda _: [10**7])  # past its switch, longrope needs one whole pass
    attnshare.probe(tiny("phi3"), tokenizer=tiny_tokenizer(), out=tmp_path, **NEEDLES)
    (n_tokens,) = audit_in(tmp_path)["unchecked"]
    assert n_tokens > 900 and f"prompts of {n_tokens:,} tokens are unchecked" in caplog.text


def test_a_model_that_always_takes_an_ordinary_pass_says_so(tmp_path, cli):
    assert Engine(tiny_t5()).is_ordinary
    attnshare.probe(tiny_t5(), tokenizer=tiny_tokenizer(), out="out", **NEEDLES | {"lengths": [60]})
    assert "Audit: every trial was itself an ordinary" in cli("fit", "out")[1]


@pytest.mark.hub
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_on_a_real_model_it_passes_a_sound_kernel_and_stops_a_spoilt_one(dtype, request):
    model = attnshare.Model(dtype=dtype)
    assert len(attnshare.probe(model, lengths=[128], conditions=["competing"], trials=2, needles=2)) == 2
    request.getfixturevalue("spoilt_kernel")
    with pytest.raises(AttnshareError, match="The audit failed"):
        attnshare.probe(model, lengths=[640], conditions=["competing"], trials=2, needles=2)
