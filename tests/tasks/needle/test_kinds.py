import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import attnshare
from attnshare.judging.stop_words import STOP_WORDS
from attnshare.prompt import indices
from attnshare.sweep.profile_schedule import Schedule, cost_of
from attnshare.tasks.needle.kinds import KINDS, Riddle
from attnshare.tasks.needle.links import LINKS, NAMES
from attnshare.tasks.needle.recipe import CONDITION_NAMES
from attnshare.tasks.needle.task import Needle
from attnshare.writing_systems import words
from tests.models import eager
from tests.tasks.examples.test_examples import cases


def haystacks(tokenizer, kind, length=400, **settings):
    task = Needle(**{"kind": kind, "lengths": length, "conditions": CONDITION_NAMES, "needles": 3} | settings)
    return {haystack.recipe.condition: haystack for haystack in task.haystacks(tokenizer, task.units()[0])}


def text_of(tokenizer, prompt, span):
    return tokenizer.decode(np.take(prompt.ids, indices(prompt.spans[span])))


def test_no_latent_needle_shares_a_content_word_or_a_stem_with_its_question():
    kind = KINDS["latent"]
    assert len(LINKS) >= 60 and len(set(LINKS.values())) == len(LINKS) and len(set(NAMES)) == len(NAMES)
    for subject in LINKS:
        needle = kind.stated(Riddle(subject, "", 0, "", ()), "")
        asked = f"Question: {kind.question} Answer: {kind.lead_in}".format(subject=subject)
        stems = [{word[:4] for word in words(text) if word not in STOP_WORDS} for text in (needle, asked)]
        assert not stems[0] & stems[1], subject


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_every_condition_has_the_same_needles_and_about_its_length(tokenizer, kind, chat):
    made = haystacks(tokenizer, kind, chat_template=chat)
    short = made["neutral"].short(1)
    for condition, haystack in made.items():
        long, value = haystack.long(1), haystack.columns(1)["value"]
        assert haystack.short(1).ids == short.ids and 300 < len(long.ids) - len(short.ids) < 480
        assert value in text_of(tokenizer, long, "needle") and tokenizer.decode(long.ids).count(value) == 1
        assert bool(long.masked) == (condition == "masked") and tokenizer.decode(long.answers[0]).strip() == value
    masked = made["masked"].long(1)
    assert masked.ids == made["neutral"].long(1).ids
    assert tokenizer.decode(np.delete(masked.ids, indices(masked.masked))) == tokenizer.decode(short.ids)
    assert made["conflict"].columns(1)["rivals"] == made["lookalike"].columns(1)["rivals"] + 1


def test_two_hops_lie_far_apart_and_the_first_names_the_key_of_the_second(tokenizer):
    prompt = haystacks(tokenizer, "two_hop")["neutral"].long(0)
    owner = re.search(r"is (\w+)", text_of(tokenizer, prompt, "gold 0"))[1]
    assert (
        f"code of {owner} is" in text_of(tokenizer, prompt, "gold 1") and tokenizer.decode(prompt.ids).count(owner) == 2
    )
    assert prompt.spans["gold 1"][0].start - prompt.spans["gold 0"][0].stop > 0.4 * 400


@pytest.mark.parametrize("seed", range(5))
def test_an_updated_value_comes_after_all_its_rivals(tokenizer, seed):
    for haystack in haystacks(tokenizer, "updated", 900, seed=seed).values():
        for prompt in (haystack.long(0), haystack.short(0)):
            assert prompt.spans["rivals"][-1].stop <= prompt.spans["needle"][0].start


def test_trials_of_each_kind_follow_from_eager_attention_and_replay(folder, tokenizer, engine):
    settings = {"lengths": [100], "conditions": ["masked", "conflict"], "trials": 3, "needles": 3}
    trials = attnshare.probe(folder, kind=["literal", *KINDS], dtype="float32", **settings)
    assert trials.groupby("kind").size().to_dict() == dict.fromkeys(["literal", *KINDS], 6)
    for row in trials.query("kind != 'literal' and needle_index == 1").itertuples():
        haystack = haystacks(tokenizer, row.kind, 100)[row.condition]
        (short, _, _), (long, _, mass) = (eager(engine.model, p) for p in (haystack.short(1), haystack.long(1)))
        top = tuple(np.transpose(list(row.heads)))
        assert (row.loss, row.share) == pytest.approx((short - long, mass["needle"][top].mean()), abs=2e-4)
        if row.kind == "two_hop":
            assert list(row.share_golds) == pytest.approx([mass[f"gold {i}"][top].mean() for i in (0, 1)], abs=1e-5)
    assert list(attnshare.replay(trials[::5], dtype="float32").trial) == list(trials.trial[::5])
    assert len(attnshare.summarize(trials)["lengths"]) == 8


def test_a_whole_prompt_with_filler_slots_takes_lengths(folder, tokenizer):
    row = {"prompt": "Notes:{filler} x=7;{filler} y=2; x=", "answer": "7", "needle": "x=7"}
    made = cases(tokenizer, data=[row], lengths=[200], conditions=["padded", "masked"])
    assert made["oracle", None][0] == "Notes: x=7; y=2; x="
    text, golds, prompt, _ = made["masked", 200]
    before, after = (len(part.split()) for part in text.split("x=7"))
    assert golds == ["x=7"] and 185 < len(prompt.ids) <= 200 and abs(before - after) <= 3
    assert tokenizer.decode(np.delete(prompt.ids, indices(prompt.masked))) == "Notes: x=7; y=2; x="
    trials = attnshare.probe(folder, data=[row], lengths=[100, 200], max_new_tokens=2)
    assert list(trials.length.dropna()) == [100, 200] and trials.diagnosis.notna().all()
    with pytest.raises(attnshare.AttnshareError, match="unless it holds"):
        attnshare.probe(folder, data=[row | {"prompt": "x=7; x=", "short": "x=7; x="}], lengths=[100])


def test_the_schedule_reaches_long_lengths_first_and_then_goes_to_the_crossing():
    task, rng = Needle(conditions=["masked", "neutral"], needles=4), np.random.default_rng(0)
    lengths, budget = [256 << step for step in range(6)], 250_000
    rows, done = [], []
    while cost_of(done) < budget:
        stored, trials = {unit.id for unit in done}, pd.DataFrame(rows)
        units = Schedule(task, "literal", lengths, None, stored, trials, budget).next_units()
        if not units:
            break
        done += units
        for unit, needle in ((unit, needle) for unit in units for needle in range(4)):
            (condition,) = unit.item[1]
            chance = 1 if condition == "masked" else 1 / (1 + (unit.length / 1500) ** 2.5)
            row = {"task": "needle", "condition": condition, "length": unit.length, "needle_index": needle}
            rows.append(row | {"haystack": unit.length * 1000 + unit.index, "correct": rng.random() < chance})
            rows[-1]["correct_short"] = True
    ladder = [(unit.length, *unit.item[1]) for unit in done[:6]]
    assert ladder == [(256, "masked"), *((length, "neutral") for length in lengths[:5])]
    neutral = pd.DataFrame(rows).query("condition == 'neutral'").assign(model="m", loss=0.0)
    (row,) = attnshare.summarize(neutral)["usable"].itertuples()
    assert neutral.length.isin([512, 1024]).mean() > 0.5 and row.certain and 500 < row.usable_length < 1100


def test_a_profile_says_when_a_model_cannot_do_a_kind_and_stops_there(folder, cli):
    status, output, errors = cli("profile", folder, "--kind", "literal,latent", "--minutes", 5, "--out", "out")
    assert status == 0 and "cannot do literal or latent needles" in output and output.count("\n") < 14, errors
    assert set(pd.read_parquet("out/trials").length) == {256}
    assert all(row["usable_length"] is None for row in json.loads(cli("fit", "out", "--table", "usable")[1]))
    assert Path("out/report.html").read_text().index("cannot do") < Path("out/report.html").read_text().index(
        ">Trials<"
    )


def test_a_model_that_was_run_before_kinds_existed_resumes_after_another_has_gained_one(folder, tmp_path):
    settings = {"lengths": [60], "conditions": ["neutral"], "trials": 4, "out": tmp_path}
    old = attnshare.probe(folder, variant="old", **settings)
    record = json.loads((tmp_path / "run.json").read_text())
    for model_variant in record["models"].values():
        del model_variant["counts"]["kind"]
    (tmp_path / "run.json").write_text(json.dumps(record))
    attnshare.probe(folder, variant="new", kind=["literal", "latent"], **settings)
    resumed = attnshare.probe(folder, variant="old", **settings).query("variant == 'old'")
    assert sorted(resumed.trial) == sorted(old.trial)
