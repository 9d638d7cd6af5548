"""`status` follows the shards of a run, and disturbs none."""

import json
import time
from pathlib import Path

import pytest

import attnshare
from attnshare.results import status
from attnshare.sweep.watcher import watching
from tests.samples import DATA


@pytest.fixture
def experiment(folder, tmp_path):
    path = tmp_path / "sweep.toml"
    path.write_text(f'models = [{json.dumps(str(folder))}]\nlengths = [64]\nconditions = ["neutral"]\ntrials = 36')
    return path


def test_shards_are_finished_stopped_running_or_not_started(experiment, cli):
    n_first = len(attnshare.run(experiment, out="one", shard="0/3"))
    seen = []

    def look_and_fail(name, done, total):
        if done:
            seen.append(attnshare.status("two").query("shard == '1/3'").iloc[0])
            raise RuntimeError("the node is gone")

    with watching(look_and_fail), pytest.raises(RuntimeError):
        attnshare.run(experiment, out="two", shard="1/3")
    assert seen[0].state == "running"
    before = {path: path.read_bytes() for path in Path().rglob("*.json")}
    table = attnshare.status("one", "two")
    assert table.state.tolist() == ["finished", "stopped", "not started"]
    assert table.done.tolist()[:2] == [n_first, len(attnshare.read_trials("two"))] and table.planned[1] == 15
    assert "1/3" in cli("status", "one", "two")[1] and len(json.loads(cli("status", "two", "--json")[1])) == 3
    assert before == {path: path.read_bytes() for path in Path().rglob("*.json")}

    attnshare.run(experiment, out="two")
    assert attnshare.status("two")[["shard", "state", "done"]].to_numpy().tolist() == [["0/1", "finished", 36]]


def test_the_time_left_goes_by_tokens_and_a_killed_shard_falls_silent(tmp_path, monkeypatch):
    shard = status.ShardStatus("m", 0, 1, planned=30, done=5, tokens_left=4000, started=time.time() - 60)
    shard.add(trials=20, tokens=1000)
    shard.write(tmp_path)
    (row,) = attnshare.status(tmp_path).itertuples()
    assert (row.done, row.trials_a_minute, row.seconds_left) == pytest.approx((25, 20, 180), rel=0.05)
    monkeypatch.setattr(status, "SILENT_SECONDS", 0)
    assert attnshare.status(tmp_path).state.tolist() == ["stopped"]


def test_a_folder_without_a_status_gives_its_count_and_any_other_is_refused(cli):
    assert attnshare.status(DATA / "demo").done.tolist() == [len(attnshare.read_trials(DATA / "demo"))]
    code, _, error = cli("status", "nowhere")
    assert code == 2 and "no result folder" in error


def test_the_version_is_one(cli):
    assert cli("--version")[1].split() == ["attnshare", attnshare.__version__]
