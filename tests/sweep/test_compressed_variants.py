"""Compressed variants, from their flags to their findings and files."""

import json
from pathlib import Path

import gguf
import numpy as np
import pandas as pd
import pytest

import attnshare
from attnshare.analysis.topics.catalogue import findings
from attnshare.engine.fast import FastPath
from attnshare.errors import AttnshareError
from attnshare.readers.head_lists import read_head_list
from attnshare.sweep import audit
from tests.models import DEVICE, eager, tiny, tiny_tokenizer

SMALL = {"lengths": [128], "conditions": ["neutral"], "trials": 4, "needles": 1}
ROWS = [
    {
        "question": f"Who built boat {n}?",
        "answer": "Ada",
        "documents": ["The sky is red. " * 9, f"Ada built boat {n}.", "No."],
    }
    for n in range(3)
]


def test_each_policy_is_a_variant_that_resumes_replays_and_is_audited(folder, cli):
    flags = ["probe", folder, "--lengths", "128", "--conditions", "neutral", "--trials", "4", "--needles", "1"]
    assert cli(*flags, "--cache", "snapkv:0.6", "--out", "out")[0] == 0
    status, output, _ = cli(*flags, "--cache", "snapkv:0.6,heads:.5,fp8", "--out", "out")
    trials = attnshare.read_trials("out")
    names = {"base", "snapkv:0.6", "heads:.5", "heads-random:.5", "fp8"}
    assert status == 0 and trials.variant.value_counts().to_dict() == dict.fromkeys(names, 4)
    assert Path("out/figures/compression.png").exists() and "Each compressed variant" in output
    assert trials.groupby("haystack").lp_short.std().max() < 1e-4  # no policy touches the short prompt
    record = json.loads(Path("out/run.json").read_text())
    assert "compression" in record["holds"] and all(one["compared"] for one in record["audit"].values())
    assert len(record["audit"]) == 5
    again = attnshare.replay("out")
    columns = ["lp_long", "cache_kept", "needle_kept", "lp_restored"]
    pd.testing.assert_frame_equal(again[columns], trials[columns], atol=0.05)


def test_the_columns_that_say_why_equal_what_hooks_give(folder):
    model = attnshare.Model(folder)
    trials = attnshare.probe(model, cache="streaming:0.4", **SMALL)
    for trial in trials.query("variant != 'base'").itertuples():
        prompt = attnshare.trial_prompts(trials, trial.trial, model=model, changes_from="question")["long"]
        end, needle = prompt.spans["question"][0].start, list(prompt.spans["needle"][0])
        dropped = list(range(4, end - int(0.4 * end) + 4))

        def without(tokens, prompt=prompt):
            def hide(scores, hook):
                scores[..., tokens] = -np.inf

            return model.read(prompt, hooks=[(lambda name: name.endswith("scores"), hide)]).log_probs[0]

        assert trial.lp_long == pytest.approx(without(dropped), abs=1e-3)
        assert trial.lp_restored == pytest.approx(without([one for one in dropped if one not in needle]), abs=1e-3)
        attention = sum(model.read(prompt, per_token=True).attention[layer, head] for layer, head in trial.heads)
        kept = attention[[token for token in needle if token not in dropped]].sum() / attention[needle].sum()
        assert (trial.needle_kept, trial.cache_kept) == pytest.approx((kept, int(0.4 * end) / end), abs=1e-4)


def test_under_a_rounding_the_needle_gets_the_unchanged_models_keys_and_values(folder):
    model = attnshare.Model(folder)
    trials = attnshare.probe(model, cache="fp8", **SMALL)
    trial = trials.query("variant == 'fp8'").iloc[0]
    prompt = attnshare.trial_prompts(trials, trial, model=model, changes_from="question")["long"]
    needle, kept = list(prompt.spans["needle"][0]), {}

    def copy(states, hook):
        states[:, needle] = kept.setdefault(hook.name, states[:, needle])

    hooks = [(lambda name: name.endswith(("rot_k", "hook_v")), copy)]
    model.read(prompt, hooks=hooks)
    assert trial.lp_restored == pytest.approx(model.read(prompt, hooks=hooks, cache="fp8").log_probs[0], abs=0.02)
    assert (trial.cache_kept, trial.needle_kept) == (0.5, 1) and abs(trial.lp_restored - trial.lp_long) > 1e-4


def test_all_evictions_of_a_haystack_share_its_one_prefill(folder):
    def tokens_run(cache):
        model = attnshare.Model(folder)
        before = model.engine.runner.tokens_run
        attnshare.probe(model, cache=cache, audit=False, **SMALL | {"lengths": [1500], "trials": 2})
        return model.engine.runner.tokens_run - before

    nine = [f"{method}:{part}" for method in ("streaming", "snapkv", "keydiff") for part in (0.5, 0.25, 0.125)]
    assert tokens_run(nine) < 1.6 * tokens_run(None)


def test_evictions_run_in_the_same_passes_and_give_what_each_gives_alone(folder, monkeypatch):
    model, passes, run_pass = attnshare.Model(folder), [], FastPath._pass
    monkeypatch.setattr(FastPath, "_pass", lambda *arguments: passes.append(1) or run_pass(*arguments))

    def probe(cache):
        passes.clear()
        trials = attnshare.probe(model, data=ROWS[:1], cache=cache, max_new_tokens=8, audit=False)
        return trials.set_index(["variant", "condition"]), len(passes)

    policies = ["streaming:0.2", "streaming:0.4", "streaming:0.6", "streaming:0.8"]
    alone = [probe(policy) for policy in policies]
    at_once, n_passes = probe(policies)
    assert n_passes <= max(n for _, n in alone) + 2
    for trials, _ in alone:
        columns = ["output", "lp_long", "lp_restored", "needle_kept", "share"]
        pd.testing.assert_frame_equal(at_once.loc[trials.index, columns], trials[columns], atol=1e-4)


def test_after_an_error_in_one_variant_no_prefill_is_kept(folder, monkeypatch):
    model = attnshare.Model(folder)
    monkeypatch.setitem(audit.TOLERANCES, "float32", audit.Errors(-1, -1, -1))
    with pytest.raises(AttnshareError, match="audit failed") as held:  # its traceback keeps every step alive
        attnshare.probe(model, data=ROWS, cache="streaming:0.5,streaming:0.3")
    assert held.traceback and not model.engine.runner.keeps_prefill and not model.engine.runner.prefills


def test_questions_are_compressed_as_given_and_scored_in_the_same_words(folder, tmp_path):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    settings = (
        f"task = 'examples'\ndata = 'rows.jsonl'\nmodels = ['{folder}']\nmax_new_tokens = 3\ncache = ['keydiff:0.3']"
    )
    (tmp_path / "e.toml").write_text(settings)
    trials = attnshare.run(tmp_path / "e.toml", out=tmp_path / "out")
    compressed = trials.query("variant == 'keydiff:0.3'").set_index("condition")
    assert compressed.loc["given", "lp_restored"].notna().all() and compressed.loc["oracle", "cache_kept"].isna().all()
    assert (trials.groupby("question").scored_sha256.nunique() == 1).all()
    (row,) = attnshare.summarize(tmp_path / "out")["compression"].to_dict("records")
    given = trials.query("condition == 'given'").groupby("variant").lp_long.mean()
    assert row["lp_long_change"] == pytest.approx(given["keydiff:0.3"] - given["base"])


@pytest.mark.parametrize("weights", ["int8", "nf4"])
def test_quantized_weights_give_what_transformers_gives_with_bitsandbytes(tmp_path, weights):
    import transformers

    shape = {"hidden_size": 64, "intermediate_size": 64, "num_key_value_heads": 4, "num_hidden_layers": 2}
    tiny(**shape).save_pretrained(tmp_path / "m")
    tiny_tokenizer().save_pretrained(tmp_path / "m")
    trials = attnshare.probe(tmp_path / "m", weights=weights, out=tmp_path / "out", **SMALL)
    settings = {"load_in_8bit": True} if weights == "int8" else {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "m",
        quantization_config=transformers.BitsAndBytesConfig(**settings),
        device_map=DEVICE,
        attn_implementation="eager",
    )
    expected = [
        eager(theirs, attnshare.trial_prompts(trials, trial, model=tmp_path / "m")["long"])[0]
        for trial in trials.query("variant == @weights").trial
    ]
    ours, base = (trials.query("variant == @name", local_dict={"name": name}).lp_long for name in (weights, "base"))
    np.testing.assert_allclose(ours, expected, atol=0.5)
    assert np.abs(ours.to_numpy() - base.to_numpy()).max() > 0.01
    assert list(attnshare.summarize(tmp_path / "out")["compression"].variant) == [weights]
    assert attnshare.replay(tmp_path / "out").lp_long.tolist() == pytest.approx(trials.lp_long.tolist(), abs=0.5)


def write_gguf(model, path, extra=()):
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name("tiny")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(10000.0)
    writer.add_vocab_size(config.vocab_size)
    writer.add_file_type(0)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.state_dict().items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours, and not halves
            weight = weight.view(-1, 2, 4, weight.shape[1]).transpose(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(name, (".weight",)), weight.cpu().numpy())
    for name in extra:
        writer.add_tensor(name, np.ones(4, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_a_gguf_file_runs_as_a_checkpoint_and_is_refused_if_a_tensor_would_be_dropped(folder, cli):
    write_gguf(tiny(), "same.gguf")
    write_gguf(tiny(seed=1), "other.gguf")
    write_gguf(tiny(), "scaled.gguf", ["rope_freqs.weight"])
    trials = attnshare.probe(folder, checkpoint="same.gguf,other.gguf", out="out", **SMALL)
    table = attnshare.summarize("out")["compression"].set_index("variant").lp_long_change
    assert abs(table["same.gguf"]) < 1e-3 < abs(table["other.gguf"])
    assert attnshare.replay("out").lp_long.tolist() == pytest.approx(trials.lp_long.tolist(), abs=1e-3)
    with pytest.raises(AttnshareError, match="transformers reads"):
        attnshare.check("scaled.gguf", tokenizer=folder)
    with pytest.raises(AttnshareError, match="There is no file missing.gguf"):
        attnshare.check("missing.gguf")


def test_the_heads_are_written_as_their_readers_expect(folder, cli):
    assert cli("heads", folder, "--out", "heads")[0] == 0
    scores = json.loads(Path("heads/heads.json").read_text())
    assert list(scores) == [f"{layer}-{head}" for layer in range(4) for head in range(4)]
    by_head = np.array(list(scores.values())).reshape(4, 2, 2)
    np.testing.assert_allclose(
        np.loadtxt("heads/full_attention_heads.tsv", delimiter="\t"), np.sqrt((by_head**2).mean(-1)), rtol=1e-5
    )
    assert {"sink_size": 4, "recent_size": 32}.items() <= json.loads(Path("heads/config.json").read_text()).items()
    assert read_head_list("heads/heads.json").by_model[None][0] == divmod(by_head.argmax(), 4)
    assert Path("heads/heads.png").exists() and cli("heads", folder, "--out", "heads")[0] == 0
    assert "would be overwritten" in cli("heads", folder, "--out", folder)[2]


def test_the_findings_say_whether_it_broke_why_and_which_cache_is_the_smallest_without_harm():
    rng = np.random.default_rng(0)
    base = pd.DataFrame({"haystack": range(60), "lp_long": -rng.random(60), "correct": True, "length": 512})
    base = base.assign(model="m", variant="base", condition="neutral", loss=-base.lp_long, share=0.5)

    def variant(name, kept, damage, won):
        damage = damage * rng.uniform(0.5, 1.5, 60)
        changed = {"lp_long": base.lp_long - damage, "lp_restored": base.lp_long - (1 - won) * damage}
        return base.assign(
            variant=name, compressed_by=name, cache_kept=kept, needle_kept=0.4, correct=damage < 4, **changed
        )

    others = [variant("snapkv:0.25", 0.25, 9, 0.8), variant("keydiff:0.25", 0.25, 9, 0.1)]
    others += [variant("heads:0.25", 0.25, 0.01, 0), variant("heads:0.5", 0.5, 0.01, 0)]
    harmless, keydiff, snapkv = findings(attnshare.summarize(pd.concat([base, *others])))[:3]
    assert (
        "The smallest such cache is heads:0.25, which keeps 25%. Its interval still allows a loss of 5 points"
        in harmless
    )
    assert "snapkv:0.25 takes accuracy from 100% to 0%" in snapkv
    assert "It dropped the needle: giving back the needle alone wins back 80%" in snapkv
    assert "Most of the harm lies elsewhere" in keydiff


@pytest.mark.hub
def test_a_rounded_cache_passes_the_audit_on_a_real_model(tmp_path):
    settings = {"lengths": [256], "conditions": ["competing", "masked"], "needles": 2, "trials": 2}
    attnshare.probe(cache="fp8", out=tmp_path, **settings)
    audits = json.loads((tmp_path / "run.json").read_text())["audit"].values()
    assert len(audits) == 2 and all(one["compared"] and one["largest_error"] < 0.005 for one in audits)
