"""A batch is sized by the clock, and a shard may have no work."""

from itertools import count
from pathlib import Path

import attnshare
from attnshare.sweep.watcher import watching


def test_no_batch_takes_over_half_a_minute_however_slow_the_model(folder, tmp_path, monkeypatch):
    from attnshare.tasks.needle import task

    now, lengths = [0.0], []
    measure = task.measure_trials

    def slowly(trials, *rest):
        lengths.append(6 * len(trials))
        now[0] += lengths[-1]
        return measure(trials, *rest)

    monkeypatch.setattr(task, "measure_trials", slowly)
    monkeypatch.setattr("attnshare.sweep.model_variant.monotonic", lambda: now[0])
    steps = count()
    with watching(lambda *_: next(steps)):
        attnshare.probe(folder, lengths=[64], conditions=["neutral"], needles=1, trials=40, out=tmp_path)
    assert sum(lengths) == 240 and 12 < max(lengths) <= 30
    assert next(steps) > len(lengths)


def test_an_empty_shard_gets_a_note(folder, cli):
    Path("small.toml").write_text(f'models = ["{folder}"]\nlengths = [64]\ntrials = 12\n')
    for shard in range(3):
        assert cli("run", "small.toml", "--shard", f"{shard}/3", "--out", f"shard{shard}")[0] == 0
    status, _, err = cli("fit", "shard0", "shard1", "shard2")
    assert status == 0 and err.count("may have no work") == 2
