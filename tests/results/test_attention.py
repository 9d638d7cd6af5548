"""Heads are chosen from stored trials, with no model."""

import json
from pathlib import Path

import numpy as np
import pytest

import attnshare
from attnshare.errors import AttnshareError
from attnshare.tasks.needle.task import Needle
from tests.models import eager

SETTINGS = {"lengths": [300, 400], "conditions": ["competing"], "needles": 2, "trials": 10}


@pytest.fixture(scope="module")
def out(folder, tmp_path_factory):
    attnshare.probe(folder, out=(path := tmp_path_factory.mktemp("stored")), dtype="float32", **SETTINGS)
    return path


@pytest.fixture(scope="module")
def expected(tokenizer, engine):
    """Each trial's loss, and its mass on the needle by [trial, prompt, row, head], from eager attention."""
    task, losses, masses = Needle(**SETTINGS), [], []
    for unit in task.units():
        for i in range(2):
            (haystack,) = task.haystacks(tokenizer, unit)
            prompts = (haystack.short(i), haystack.long(i))
            rows = [[type(p)("p", p.ids + p.answers[0][:n], p.spans, answers=((4,),)) for n in (0, 1)] for p in prompts]
            masses.append([[eager(engine.model, prompt)[2]["needle"].ravel() for prompt in pair] for pair in rows])
            losses.append(eager(engine.model, prompts[0])[0] - eager(engine.model, prompts[1])[0])
    return np.array(losses), np.array(masses)


def top_share(masses, k, row):
    return np.take_along_axis(masses[:, 1, row], np.argsort(-masses[:, 0, row])[:, :k], 1).mean(1)


def r2(fits):
    return fits[fits.length.isna() & (fits.predictor == "share")].set_index("top_k").r2.to_dict()


def test_every_head_is_stored_at_both_rows(out, expected):
    trials, tidy = attnshare.read_trials(out), attnshare.read_attention(out)
    assert list(tidy) == ["trial", "prompt", "read_at", "span", "layer", "head", "mass"] and len(tidy) == 20 * 8 * 16
    mass = tidy.set_index(list(tidy)[:-1]).mass.sort_index()
    for p, prompt in enumerate(["short", "long"]):
        for r, row in enumerate(["query", "answer"]):
            ours = [mass[trial, prompt, row, "needle"] for trial in trials.trial]
            np.testing.assert_allclose(ours, expected[1][:, p, r], rtol=2e-3, atol=2e-5)
    np.testing.assert_allclose(trials.share_answer, top_share(expected[1], 8, 1), atol=1e-5)
    rivals = [
        np.mean([mass[t.trial, "long", "query", "rivals", *head] for head in t.heads]) for t in trials.itertuples()
    ]
    assert trials.rivals.any() and rivals == pytest.approx(list(trials.share_rivals), abs=1e-3)


@pytest.mark.parametrize(("row", "read_at"), [(0, "query"), (1, "answer")])
def test_any_number_of_heads_at_either_row(out, expected, row, read_at):
    losses, masses = expected
    wanted = {k: np.corrcoef(losses, top_share(masses, k, row))[0, 1] ** 2 for k in (2, 8, 16)}
    assert r2(attnshare.fit(out, top_k=[2, 8, 16], read_at=read_at)) == pytest.approx(wanted, abs=2e-3)
    with pytest.raises(AttnshareError, match="top_k is 17, and .* has 16 heads"):
        attnshare.fit(out, top_k=17)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("retrieval.json", '{"0-0": [0.1, 0.1], "3-1": [0.9, 0.1], "1-2": [0.3]}\n'),
        ("qr.json", '[["3-1", 0.5], ["1-2", 0.4], ["0-0", 0.1]]'),
        ("qr.yaml", 'model: x\nattn_head_set: "3-1,1-2,0-0"\nother: 4'),
        ("ours.csv", "My heads\n\nLayer;Head;Chosen\n0;0;0,1\n3;1;0,9\n1;2;0,5\n"),
    ],
)
def test_a_fixed_list_of_heads(out, expected, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    wanted = np.corrcoef(expected[0], expected[1][:, 1, 0][:, [13, 6]].mean(1))[0, 1] ** 2
    assert r2(attnshare.fit(out, heads=tmp_path / name, top_k=2)) == {2: pytest.approx(wanted, abs=2e-3)}
    (tmp_path / name).write_text(text.replace("3", "30"))
    with pytest.raises(AttnshareError, match="lists the head 30.1"):
        attnshare.fit(out, heads=tmp_path / name)


def test_the_table_of_heads_counts_them_and_serves_as_a_list(out, expected, cli):
    table = json.loads(printed := cli("fit", out, "--table", "heads", "--top-k", 3)[1])
    counts = np.bincount(np.argsort(-expected[1][:, 0, 0])[:, :3].ravel(), minlength=16)
    assert {4 * row["layer"] + row["head"]: row["chosen"] for row in table} == {
        i: n / 20 for i, n in enumerate(counts) if n
    }
    Path("h.json").write_text(printed)
    Path("h.csv").write_text(cli("fit", out, "--table", "heads", "--top-k", 3, "--format", "csv")[1])
    assert r2(attnshare.fit(out, heads="h.json")) == r2(attnshare.fit(out, heads="h.csv")) != r2(attnshare.fit(out))


def test_without_the_new_flags_the_attention_is_not_read(folder, tmp_path):
    attnshare.probe(folder, out=tmp_path, attention=False, **SETTINGS)
    assert not (tmp_path / "attention").exists() and len(attnshare.fit(tmp_path, read_at="answer"))
    with pytest.raises(AttnshareError, match="no attention/"):
        attnshare.read_attention(tmp_path)


def test_an_unknown_trial_is_an_error(folder, tmp_path):
    trials = attnshare.probe(folder, lengths=[20], conditions=["neutral"], trials=4, out=tmp_path)
    with pytest.raises(AttnshareError, match="1 of these trials, such as 'nope'"):
        attnshare.read_attention(tmp_path, trials=[trials.trial[0], "nope"])
