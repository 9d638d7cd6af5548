"""`run --dry-run` estimates hours and memory."""

import json
from pathlib import Path

import pytest

from attnshare.api.measure import plan_run
from attnshare.options import LoadOptions
from attnshare.sweep.estimates import Speed, estimate
from tests.models import tiny


def test_hours_follow_the_rate_and_memory_the_weights_and_the_cache(folder, cli):
    Path("e.toml").write_text(f"models = [{json.dumps(folder)}, './missing']\nlengths = [1000]\ntrials = 4")
    timed = {"speed": {"m": {"needles_1": {"fraction_of_matrix_rate": 0.5}}}, "matrix_flops": 2e3}
    Path("gpu.json").write_text(json.dumps(timed | {"full_size": True, "device": "a card"}))
    job = plan_run(Path("e.toml"), None, None, None, None, LoadOptions()).jobs[0]
    found, model = estimate(job, Speed.of(None, Path("gpu.json"))), tiny()
    assert found.seconds == pytest.approx(found.flops / 1e3)
    keys = model.model.layers[0].self_attn.k_proj.out_features
    cache = 1000 * model.config.num_hidden_layers * 2 * keys * 2
    assert found.memory_bytes == pytest.approx(2 * model.num_parameters() + 1.3 * cache + 1e9, abs=2)

    status, output, errors = cli("run", "e.toml", "--dry-run", "--gpu-check", "gpu.json")
    assert status == 0 and "estimates" in output and "measured on a card" in output and "missing" in errors
    assert cli("run", "e.toml", "--dry-run", "--gpu-check", "e.toml")[0] == 2
