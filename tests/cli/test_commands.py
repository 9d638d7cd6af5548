import io
import json
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import attnshare
from attnshare.model import loading
from tests.samples import DATA, simulated

COLUMNS = """task trial model condition filler length n_tokens depth distractors needles needle_index needle_start
rivals seed haystack key value top_k intervention target dose lp_short lp_long loss correct share share_short
share_rivals share_distractors share_filler share_sink heads"""


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(loading, "load_weights", lambda *_: pytest.fail("the weights were loaded"))


def test_probe_measures_fits_draws_and_reports(folder, cli):
    status, output, errors = cli("probe", folder, "--lengths", "100,400", "--trials", 16, "--out", "out")
    assert status == 0 and "100%" in errors and "than length" in output.replace("or length", "than length")
    trials = pd.read_parquet("out/trials")
    assert len(trials) == 96 and set(COLUMNS.split()) <= set(trials)
    names = {"loss_by_share_and_length", "r2_by_model", "accuracy_by_length", "loss_by_rivals", "heads"}
    assert names <= {path.stem for path in Path("out/figures").glob("*.pdf")} and Path("out/report.html").exists()

    fits = json.loads(cli("fit", "out", "--json")[1])
    assert {fit["condition"] for fit in fits} == {"neutral", "masked", "competing", "all"}
    within = ["length" in fit for fit in fits]
    assert within == sorted(within) and fits[-1]["length"] == 400 and fits[-1]["r2_low"] is None
    assert fits[0]["r2_low"] <= fits[0]["r2"] <= fits[0]["r2_high"] and fits[0]["haystacks"] == 8
    assert sum(row["n"] for row in json.loads(cli("fit", "out", "--table", "lengths")[1])) == 96


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("probe ./no/such/model", "Cannot load"),
        ("probe MODEL --lengths 64,4096", "2,048-token window; length 4,096"),
        ("probe MODEL --needles 52 --conditions competing", "there are 51"),
        ("probe MODEL --conditions maskd", "Did you mean 'masked'"),
        ("probe MODEL --trials -1", "trials: input should be greater"),
        ("probe MODEL --lengths 2k", "lengths: input should be a valid integer"),
        ("probe MODEL --lengths 64 --rivals 9", "do not fit"),
        ("probe MODEL --out file/below", "Cannot write to file/below"),
        ("probe MODEL --device gpu", "not available"),
        ("probe MODEL --dtype fp16", "Unknown dtype"),
        ("check MODEL --length 9999", "2,048-token window"),
        ("run missing.toml", "Cannot read missing.toml"),
        ("run e.toml --shard 4/3", "A shard is I/N"),
        ("run e.toml --workers 0", "number of workers"),
        ("fit missing", "no file or folder missing"),
        ("fit .", "has no trials"),
        ("replay missing.jsonl", "no file or folder"),
    ],
)
def test_a_mistake_is_one_message_and_status_2_before_any_work(folder, cli, no_weights, arguments, message):
    Path("file").touch()
    Path("e.toml").write_text(f"models = ['{folder}']\nlengths = [8]")
    status, output, errors = cli(*arguments.replace("MODEL", folder).split())
    assert (status, output) == (2, "") and message in errors and errors.count("\n") == 1
    assert not Path("results").exists()


def test_a_dry_run_counts_without_loading_or_writing(folder, cli, no_weights):
    Path("e.toml").write_text("models = ['other']\nlengths = [100, 200]\ntrials = 7\nneedles = 2")
    status, output, _ = cli("run", "e.toml", "--dry-run", "--model", folder)
    (row,) = (line.split() for line in output.splitlines() if line.startswith(folder))
    assert status == 0 and row[:2] == [folder, "16"] and not Path("results").exists()


def test_check(folder, cli):
    assert "fast, because" in cli("check", folder)[1]
    facts = json.loads(cli("check", folder, "--json", "--length", 1000, "--dtype", "float32")[1])
    assert facts["window"] == 2048 and facts["attention_error"] < 1e-5
    assert facts["memory_bytes"] - facts["weight_bytes"] == 10**9 + 1.3 * 1000 * (4 * 2 * 2 * 8 * 4)


def test_help_and_fit_do_not_import_torch(tmp_path):
    simulated().to_csv(tmp_path / "t.csv")
    program = (
        "import sys, contextlib\nfrom attnshare.cli.main import main\n"
        "for arguments in (['--help'], ['fit', 't.csv']):\n"
        "    with contextlib.suppress(SystemExit): main(arguments)\n"
        "assert 'statsmodels' in sys.modules and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, capture_output=True)


def test_every_public_name_exists_and_is_documented():
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text()
    assert all(getattr(attnshare, name).__doc__ and f"`{name}" in manual for name in attnshare.__all__)


def test_findings_come_first_within_30_lines_a_model(cli):
    output = cli("fit", DATA / "conditions-small")[1]
    assert output.count("\n") <= 30 < cli("fit", DATA / "conditions-small", "--all")[1].count("\n")
    assert (
        re.search(r"falls from 88% .* to 3% .* at 8,000 with neutral", output.partition("\n\n")[0])
        and "_" not in output
    )


def test_an_unclear_cost_is_given_with_its_interval_and_not_as_none(cli):
    assert re.search(
        r"2,048 tokens, .* distance \(1.09 \[-0.08, .* not clearly above zero", cli("fit", DATA / "profile")[1]
    )


def test_one_table_is_not_passed_off_as_all(cli):
    status, _, errors = cli("fit", DATA / "demo", "--all", "--format", "csv")
    assert status == 2 and "--table" in errors


def test_a_table_for_a_paper_keeps_a_users_text_as_text(cli):
    one = simulated()
    pd.concat([one.assign(model="=a_b & |c|"), one]).to_csv("t.csv")
    latex, markdown, sheet = (cli("fit", "t.csv", "--format", name)[1] for name in ("latex", "markdown", "csv"))
    r2 = attnshare.fit(one).iloc[0]
    assert (
        "\\toprule" in latex
        and r"=a\_b \& \textbar{}c" in latex
        and rf"{r2.r2:.3f}\\{{\scriptsize [{r2.r2_low:.3f}" in latex
    )
    assert r"| =a_b \& \|c\| | competing | 252 |" in markdown
    table = pd.read_csv(io.StringIO(sheet))
    assert table.model[0] == "'=a_b & |c|" and table["R², log(1/share), low"][1] == round(r2.r2_low, 3)


def test_a_profile_pairs_its_conditions_resumes_and_goes_on_with_more_time(folder, cli):
    def profile(minutes):
        status, output, _ = cli(
            "profile", folder, "--max-length", 1024, "--trials", 12, "--minutes", minutes, "--out", "out"
        )
        assert status == 0 and output.count("\n") <= 30
        return pd.read_parquet("out/trials")

    begun = profile(1e-6)
    assert set(begun.length) == {256} and profile(1e-6).equals(begun)
    trials = profile(10)
    assert set(begun.trial) < set(trials.trial) and (trials.groupby(["length", "condition"]).size() == 12).all()
    assert (
        set(trials.length) == {256, 512, 1024} and (trials.groupby(["haystack", "key"]).condition.nunique() == 4).all()
    )
    assert (trials.rivals == (trials.condition == "conflict")).all()
    assert len(json.loads(cli("fit", "out", "--table", "usable")[1])) == 4


def test_transformer_lens_is_imported_only_for_a_users_hook(folder):
    program = f"import sys, attnshare\nattnshare.probe({folder!r}, lengths=[9], trials=1, ablate='0.1')\n"
    program += "assert 'transformer_lens' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
