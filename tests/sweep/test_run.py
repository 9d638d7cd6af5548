"""Whatever happens to a run, the same command ends with the trials of an undisturbed one."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from filelock import SoftFileLock

import attnshare
from attnshare.errors import AttnshareError
from attnshare.results import parts, store
from attnshare.sweep import batches, cluster, resume
from attnshare.sweep.model_variant import ModelVariant
from attnshare.tasks.needle.task import Needle
from tests.models import DEFAULT_DTYPE, DEVICE, tiny

SETTINGS = {"lengths": [1100, 1200], "conditions": ["neutral", "competing"], "needles": 2, "trials": 12}
UNITS = 12


def experiment(path, folder, **changes):
    settings = {"models": [folder]} | SETTINGS | changes
    path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
    return path


@pytest.fixture(scope="module")
def file(folder, tmp_path_factory):
    return experiment(tmp_path_factory.mktemp("experiment") / "e.toml", folder)


@pytest.fixture(scope="module")
def undisturbed(file, tmp_path_factory):
    return attnshare.run(file, out=tmp_path_factory.mktemp("undisturbed"))


@pytest.fixture
def measured(monkeypatch):
    """The units that this process measures. Set `stop_after` to press Ctrl-C."""

    class Units(list):
        stop_after = None

    units, prepare, take = Units(), Needle.prepare, batches.Batches.take

    def counting(self, tokenizer, batch):
        measure = prepare(self, tokenizer, batch)

        def counted(read):
            if len(units) == units.stop_after:
                units.stop_after = None
                raise KeyboardInterrupt
            units.extend(unit.id for unit in batch)
            return measure(read)

        return counted

    monkeypatch.setattr(Needle, "prepare", counting)
    monkeypatch.setattr(resume, "require_same_tokens", lambda *_: None)  # test_resume.py has these two
    monkeypatch.setattr(resume, "units_to_recheck", lambda *_: [])
    monkeypatch.setattr(batches.Batches, "take", lambda self, _: take(self, 0))  # a unit a batch
    return units


def assert_same(trials, expected):
    ours, theirs = (t.drop(columns="heads").sort_values("trial", ignore_index=True) for t in (trials, expected))
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-4)


def start(file, out):
    command = [sys.executable, "-m", "attnshare", "run", file, "--out", out]
    return subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, stdout=subprocess.DEVNULL)


def wait_for_a_part(out, alive=lambda: True):
    deadline = time.monotonic() + 300
    while not list(out.glob("trials/*.parquet")):
        assert alive() and time.monotonic() < deadline
        time.sleep(0.005)


def test_a_finished_run_is_one_file_with_a_record_and_is_not_run_again(file, tmp_path, measured, folder):
    trials = attnshare.run(file, out=tmp_path)
    assert len(trials) == trials.trial.nunique() == 48 and len(list((tmp_path / "trials").iterdir())) == 1
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["format_version"] == 4 and record["experiment"]["needles"] == 2 and "torch" in record["packages"]
    facts = {"dtype": DEFAULT_DTYPE, "device": DEVICE, "engine_path": "fast"}
    assert record["models"][folder].items() >= facts.items()
    assert attnshare.run(file, out=tmp_path).equals(trials) and len(measured) == UNITS


def test_kill_9(file, tmp_path, undisturbed, measured):
    with start(file, tmp_path) as process:
        wait_for_a_part(tmp_path, lambda: process.poll() is None)
        process.send_signal(signal.SIGKILL)
    finished = set(pd.read_parquet(tmp_path / "trials").unit)
    assert_same(attnshare.run(file, out=tmp_path), undisturbed)
    assert sorted(measured) == sorted(set(undisturbed.unit) - finished)


def test_ctrl_c_and_then_a_truncated_part(file, tmp_path, undisturbed, measured, cli):
    measured.stop_after = 5
    status, _, errors = cli("run", file, "--out", tmp_path / "out")
    assert status == 130 and "the same command resumes" in errors
    part = next(tmp_path.glob("out/trials/*.parquet"))
    part.write_bytes(part.read_bytes()[:500])
    assert "not a whole Parquet file" in cli("fit", tmp_path / "out")[2]
    assert_same(attnshare.run(file, out=tmp_path / "out"), undisturbed)
    assert len(measured) == UNITS + 1


@pytest.mark.parametrize("writes", [3, UNITS])
def test_a_full_disk_in_mid_run_or_while_compacting(file, tmp_path, undisturbed, measured, monkeypatch, writes):
    write, count = parts.pq.write_table, iter(range(100))

    def filling(table, sink, **options):
        if "loss" in table.column_names and next(count) == writes:
            sink.write(b"PAR1 half a file")
            raise OSError(errno.ENOSPC, "No space left on device")
        write(table, sink, **options)

    monkeypatch.setattr(parts.pq, "write_table", filling)
    with pytest.raises(AttnshareError, match="No space left"):
        attnshare.run(file, out=tmp_path)
    assert pd.read_parquet(tmp_path / "trials").unit.nunique() == writes
    assert_same(attnshare.run(file, out=tmp_path), undisturbed)
    assert len(measured) == UNITS + 2 * (writes < UNITS)  # the batch that was being stored, and the next


def test_a_crash_between_the_steps_of_compacting(file, tmp_path, undisturbed, measured, monkeypatch):
    def crash(self):
        next(self.path.glob("*.parquet")).unlink()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(parts.Parts, "_finish_compacting", crash)
        attnshare.run(file, out=tmp_path)
    assert pd.read_parquet(tmp_path / "trials").trial.is_unique
    assert_same(attnshare.run(file, out=tmp_path), undisturbed)
    assert len(measured) == UNITS


def test_two_processes_on_one_folder(file, tmp_path, undisturbed):
    with start(file, tmp_path) as process:
        wait_for_a_part(tmp_path, lambda: process.poll() is None)
        attnshare.run(file, out=tmp_path)
    assert process.returncode == 0
    assert_same(pd.read_parquet(tmp_path / "trials"), undisturbed)


@pytest.mark.parametrize("numbers", [(0, 1, 2), (1, 2, 3)])
def test_three_shards_fit_together(file, tmp_path, undisturbed, measured, numbers):
    folders = [tmp_path / str(i) for i in numbers]
    for i, out in zip(numbers, folders, strict=True):
        assert len(attnshare.run(file, out=out, shard=f"{i}/3")) == 16
        shutil.copytree(out, tmp_path / "all", dirs_exist_ok=True)
    assert_same(attnshare.read_trials(*folders)[undisturbed.columns], attnshare.read_trials(undisturbed))
    assert_same(attnshare.run(file, out=tmp_path / "all"), undisturbed)
    assert len(measured) == UNITS


def test_a_cluster_that_loses_a_worker(file, tmp_path, undisturbed, measured, monkeypatch):
    from distributed import Client, LocalCluster

    options = {"dashboard_address": "127.0.0.1:0", "host": "127.0.0.1", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        victims, add = list(client.run(os.getpid).values())[:1], store.Store.add

        def add_and_kill(self, *tables):
            add(self, *tables)
            if victims:
                os.kill(victims.pop(), signal.SIGKILL)

        monkeypatch.setattr(store.Store, "add", add_and_kill)
        assert_same(attnshare.run(file, out=tmp_path, scheduler=cluster.scheduler_address), undisturbed)
    assert not victims and not measured


def test_local_workers_listen_on_loopback_alone(file, tmp_path, undisturbed, monkeypatch):
    import psutil

    addresses, add = set(), store.Store.add

    def add_and_look(self, *tables):
        add(self, *tables)
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            if process.status() != psutil.STATUS_ZOMBIE:
                addresses.update(c.laddr.ip for c in process.net_connections() if c.status == "LISTEN")

    monkeypatch.setattr(store.Store, "add", add_and_look)
    assert_same(attnshare.run(file, out=tmp_path, workers=1), undisturbed)
    assert addresses == {"127.0.0.1"}


def test_more_trials_or_lengths_extend_a_folder(file, folder, tmp_path, undisturbed, measured):
    attnshare.run(experiment(tmp_path / "less.toml", folder, lengths=[1200], trials=4), out=tmp_path / "out")
    assert_same(attnshare.run(file, out=tmp_path / "out"), undisturbed)
    assert len(measured) == UNITS


def test_any_other_change_is_refused_by_name(folder, tmp_path, measured):
    model, out, small = str(shutil.copytree(folder, tmp_path / "model")), tmp_path / "out", {"lengths": [20, 30]}
    attnshare.run(experiment(tmp_path / "e.toml", model, **small), out=out)
    before = {path: path.read_bytes() for path in out.rglob("?*.*")}, len(measured)
    for change, message in (
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"trials": 2}, "trials was 12"),
        ({"lengths": [20]}, "lengths was"),
    ):
        with pytest.raises(AttnshareError, match=message):
            attnshare.run(experiment(tmp_path / "other.toml", model, **small | change), out=out)
    with pytest.raises(AttnshareError, match=f"dtype was '{DEFAULT_DTYPE}' and is now 'float16'"):
        attnshare.run(tmp_path / "e.toml", out=out, dtype="float16")
    tiny(seed=1).save_pretrained(model)
    with pytest.raises(AttnshareError, match="revision was"):
        attnshare.run(tmp_path / "e.toml", out=out)
    assert ({path: path.read_bytes() for path in out.rglob("?*.*")}, len(measured)) == before

    other = attnshare.run(tmp_path / "e.toml", out=out, model=folder)
    assert set(other.model) == {folder} and attnshare.read_trials(out).trial.nunique() == 2 * len(other)


def test_a_model_that_cannot_be_had_does_not_stop_the_others(folder, tmp_path, cli):
    file = experiment(tmp_path / "e.toml", folder, models=["./no/such/model", folder], lengths=[20], trials=2)
    status, output, errors = cli("run", file)
    assert status == 1 and "Cannot load no/such/model" in errors and "no/such/model: failed" in output
    assert len(pd.read_parquet(Path("results/e/trials"))) == 4


def after_the_third_batch(monkeypatch, action):
    add, count = store.Store.add, iter(range(100))

    def add_and_act(self, *tables):
        add(self, *tables)
        if next(count) == 2:
            action(self.folder)

    monkeypatch.setattr(store.Store, "add", add_and_act)


@pytest.mark.parametrize("kind", ["trials", "attention"])
@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:300])])
def test_a_part_that_is_lost_in_mid_run_is_redone_in_that_run(
    file, undisturbed, measured, monkeypatch, cli, kind, harm
):
    after_the_third_batch(monkeypatch, lambda out: harm(next((out / kind).iterdir())))
    status, output, _ = cli("run", file, "--out", "out")
    assert status == 0 and "48 trials" in output and len(measured) == UNITS + 1
    assert_same(pd.read_parquet("out/trials"), undisturbed)
    assert set(attnshare.read_attention("out").trial) == set(undisturbed.trial)


def test_a_folder_that_is_moved_in_mid_run_is_not_made_again(file, tmp_path, measured, monkeypatch):
    after_the_third_batch(monkeypatch, lambda out: out.rename(tmp_path / "moved"))
    with pytest.raises(AttnshareError, match="was moved or deleted"):
        attnshare.run(file, out=tmp_path / "out")
    assert not (tmp_path / "out").exists() and len(attnshare.run(file, out=tmp_path / "moved")) == 48


def test_a_foreign_file_and_a_stale_lock_are_named(folder, tmp_path, monkeypatch):
    def probe():
        return attnshare.probe(folder, lengths=[20], trials=4, out=tmp_path)

    probe()
    pd.DataFrame({"a": [1]}).to_parquet(tmp_path / "trials/notes.parquet")
    for action in (probe, lambda: attnshare.fit(tmp_path)):
        with pytest.raises(AttnshareError, match="notes.parquet was not written by attnshare"):
            action()
    monkeypatch.setattr(store, "FileLock", SoftFileLock)
    monkeypatch.setattr(store, "LOCK_SECONDS", 0.1)
    (tmp_path / ".lock").write_text("1\nanother-host\n")
    with pytest.raises(AttnshareError, match=r"delete .*\.lock"):
        probe()


def test_a_column_that_a_task_does_not_declare_is_kept():
    assert Needle().table([{"haystack": 1, "own": 2.5}, {"haystack": 2}], "m")["own"].to_pylist() == [2.5, None]


def test_the_workers_of_a_remote_cluster_resolve_the_device(file, tmp_path, monkeypatch):
    def connect(*_):
        raise ConnectionAbortedError

    monkeypatch.setattr("attnshare.sweep.cluster.connect", connect)
    with pytest.raises(ConnectionAbortedError):
        attnshare.run(file, out=tmp_path, scheduler="tcp://127.0.0.1:1", device="cuda:99", dtype="float16")


def test_a_script_without_a_main_guard_gets_one_message(file, tmp_path):
    (tmp_path / "script.py").write_text(f"import attnshare\nattnshare.run({str(file)!r}, workers=2)")
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr.count("Traceback") == 1 and 'if __name__ == "__main__"' in done.stderr.splitlines()[-1]


def test_local_workers_get_their_part_of_the_cores(folder, monkeypatch):
    def threads():
        return torch.get_num_threads()

    monkeypatch.setattr("dask.system.CPU_COUNT", 2)
    task, model_variant = Needle(lengths=[20], trials=1), ModelVariant(attnshare.Model(folder), folder)
    with cluster.connect(workers=1, scheduler=None) as execute:
        batches = iter([task.units()])
        assert len(list(execute([model_variant], task, lambda _: next(batches, []), lambda: None))) == 1
        assert execute.args[0].submit(threads).result() == 2
