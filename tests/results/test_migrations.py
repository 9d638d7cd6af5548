"""tests/format1 was written by commit bcada3a, and stays as it is."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import attnshare
from attnshare.errors import AttnshareError

FLOAT32 = {"dtype": "float32"}


@pytest.fixture(autouse=True)
def old(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "format1", tmp_path / "old"))


def with_more_trials(name):
    path = Path(f"{name}.toml")
    path.write_text(path.read_text().replace("trials = ", "trials = 1"))
    return path


def test_a_folder_of_questions_opens_whole_and_takes_no_more_trials():
    stored, read = pd.read_parquet("qa/trials"), attnshare.read_trials("qa")
    pd.testing.assert_frame_equal(read[["trial", "loss", "output"]], stored[["trial", "loss", "output"]])
    with pytest.raises(AttnshareError, match="earlier attnshare.*Start a new folder"):
        attnshare.run("qa.toml", out="qa", **FLOAT32)


def test_a_needle_folder_opens_whole_and_is_extended_under_the_same_ids():
    name = "needle"
    before, files = pd.read_parquet(f"{name}/trials"), {path: path.read_bytes() for path in Path(name).rglob("*.*")}
    assert len(attnshare.run(f"{name}.toml", out=name, **FLOAT32)) == len(attnshare.read_trials(name)) == len(before)
    assert all(path.read_bytes() == content for path, content in files.items())
    with pytest.raises(AttnshareError, match="no attention/.*format 1"):
        attnshare.fit(name, top_k=2)

    extended, fresh = (
        attnshare.run(with_more_trials(name) if out == name else f"{name}.toml", out=out, **FLOAT32)
        for out in (name, "fresh")
    )
    assert json.loads(Path(name, "run.json").read_text())["format_version"] == 4 and len(extended) > len(before)
    kept = extended.set_index("trial").loc[before.trial].reset_index()
    pd.testing.assert_frame_equal(
        kept[before.columns].drop(columns="heads"), before.drop(columns="heads"), check_dtype=False
    )
    ours, theirs = (trials.set_index("trial").sort_index()[["loss", "share"]] for trials in (extended, fresh))
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-4)
    assert set(pd.read_parquet(f"{name}/trials").variant) == {"base"}
    assert len(attnshare.read_trials(name, "fresh")) == len(fresh)
    with pytest.raises(AttnshareError, match="missing from its attention/"):
        attnshare.fit(name, top_k=2)


def test_a_setting_that_is_newer_than_the_folder_was_at_its_default():
    record = json.loads(Path("needle/run.json").read_text())
    del record["experiment"]["targets"]
    Path("needle/run.json").write_text(json.dumps(record))
    assert len(attnshare.run(with_more_trials("needle"), out="needle", **FLOAT32)) == 28


def test_wrongly_tokenized_rows_are_never_mixed_with_corrected_ones(caplog):
    with pytest.raises(AttnshareError, match="tokens differ from today's"):
        attnshare.run("joined.toml", out="joined", **FLOAT32)
    attnshare.run("joined.toml", out="fresh", **FLOAT32)
    assert attnshare.read_trials("joined", "fresh").variant.value_counts().to_dict() == {
        "joined": 3,
        "fresh": 3,
    }
    assert "differs between the sources" in caplog.text


@pytest.mark.parametrize("name", ["needle", "examples"])
def test_a_folder_of_format_3_opens_whole(name, tmp_path):
    folder = Path(__file__).parents[1] / "format3" / name
    stored, read = pd.read_parquet(folder / "trials").dropna(axis=1, how="all"), attnshare.read_trials(folder)
    assert json.loads((folder / "run.json").read_text())["format_version"] == 3 and set(stored) <= set(read)
    pd.testing.assert_frame_equal(
        read[["trial", "loss", "correct"]], stored[["trial", "loss", "correct"]], check_dtype=False
    )
    assert "support" not in attnshare.summarize(folder) and len(attnshare.read_attention(folder))
    assert attnshare.report(folder, out=tmp_path / "report.html").is_file()


def test_a_needle_folder_of_format_3_is_extended():
    shutil.copytree(Path(__file__).parents[1] / "format3/needle", "third")
    before, after = attnshare.read_trials("third"), attnshare.run(with_more_trials("needle"), out="third", **FLOAT32)
    assert set(before.trial) < set(after.trial) and after.preferred.notna().any()
