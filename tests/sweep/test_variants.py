import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import attnshare
from attnshare.errors import AttnshareError
from tests.models import tiny, tiny_tokenizer

SMALL = {"lengths": [40], "conditions": ["competing"], "trials": 12, "needles": 2}


def silence(pattern, hook):
    pattern[:, 2] = 0


HOOKS = [("blocks.1.attn.hook_pattern", silence)]


def test_variants_share_a_folder_and_seeds_and_fit_pairs_them(folder, tmp_path, cli):
    other = tmp_path / "other"
    tiny(seed=1).save_pretrained(other)
    tiny_tokenizer().save_pretrained(other)
    model_variants = ["", ", dtype = 'bfloat16'", ", variant = 'rope', config = { rope_theta = 50.0 }"]
    model_variants += [
        f", variant = 'later', checkpoint = '{other}'",
        ", variant = 'cut', ablate = ['1.2'], control = true",
    ]
    models = ", ".join(f"{{ name = '{folder}'{model_variant} }}" for model_variant in model_variants)
    Path("e.toml").write_text(f"models = [{models}]\nlengths = [40]\ntrials = 12\nneedles = 2")
    attnshare.run("e.toml", out="out", dtype="float32")
    attnshare.probe(folder, hooks=HOOKS, variant="hooked", out="out", dtype="float32", **SMALL)
    trials = attnshare.read_trials("out")
    loss = trials.pivot(index=["haystack", "needle_index"], columns="variant", values="loss")
    assert set(loss) == {"base", "bfloat16", "rope", "later", "cut", "cut control", "hooked"}
    assert loss.shape == (12, 7) and trials.trial.is_unique and loss.round(4).T.drop_duplicates().shape[0] == 6
    np.testing.assert_allclose(loss.cut, loss.hooked, atol=1e-4)

    row = attnshare.summarize("out")["variants"].set_index("variant").loc["cut"]
    expected = stats.ttest_1samp((loss.cut - loss.base).groupby("haystack").mean(), 0).confidence_interval()
    assert (row.loss_change_low, row.loss_change_high) == pytest.approx(expected)
    assert row.loss_over_control == pytest.approx((loss.cut - loss["cut control"]).mean())
    assert {fit["variant"] for fit in json.loads(cli("fit", "out", "--json")[1])} == set(loss)
    assert "[later]" in cli("fit", "out")[1]

    with pytest.raises(AttnshareError, match="had hooks"):
        attnshare.replay("out")
    next(path for path in Path("out/trials").iterdir() if pd.read_parquet(path).variant[0] == "hooked").unlink()
    again = attnshare.replay("out").set_index("trial").query("variant != 'bfloat16'")
    np.testing.assert_allclose(again.loss, trials.set_index("trial").loss[again.index], atol=1e-4)


def test_a_name_stands_for_one_thing(folder, tmp_path):
    def other(pattern, hook):
        pattern[:, 3] = 0

    options = SMALL | {"out": tmp_path, "trials": 2}
    with pytest.raises(AttnshareError, match="pass variant="):
        attnshare.probe(folder, hooks=HOOKS, **options)
    first = attnshare.probe(folder, hooks=HOOKS, variant="a", **options)
    assert attnshare.probe(folder, hooks=HOOKS, variant="a", **options).equals(first)
    for change, message in (
        ({"hooks": [(HOOKS[0][0], other)]}, "hooks have changed"),
        ({"ablate": "0.1"}, "ablate was"),
    ):
        with pytest.raises(AttnshareError, match=f"{message}.*--variant"):
            attnshare.probe(folder, variant="a", **options | change)
    for ablate, message in (("9.0", "no head 9.0"), ([1.1], "in quotes"), ("L1", "LAYER.HEAD")):
        with pytest.raises(AttnshareError, match=message):
            attnshare.probe(folder, ablate=ablate, **options)


def test_rows_that_differ_are_never_dropped_as_duplicates(folder):
    base, ablated = attnshare.probe(folder, **SMALL), attnshare.probe(folder, hooks=HOOKS, **SMALL)
    assert list(base.trial) == list(ablated.trial) and len(attnshare.read_trials(base, base.copy())) == 12
    (row,) = attnshare.summarize(base, ablated)["variants"].to_dict("records")
    assert (row["variant"], row["loss_change"]) == ("table 2", pytest.approx((ablated.loss - base.loss).mean()))
    with pytest.raises(AttnshareError, match="column named variant"):
        attnshare.fit(pd.concat([base, ablated]))


@pytest.mark.parametrize("file", ["chat_template.jinja", "tokenizer_config.json", "generation_config.json"])
def test_an_edited_folder_does_not_get_its_old_trials_back(folder, tmp_path, file):
    model = shutil.copytree(folder, tmp_path / "model")
    attnshare.probe(model, out=tmp_path / "out", **SMALL)
    (model / file).write_text(
        (model / file).read_text().replace("assistant", "model").replace("{", '{"x": 1,', file.endswith("json"))
    )
    with pytest.raises(AttnshareError, match="chat template or weights have changed"):
        attnshare.probe(model, out=tmp_path / "out", **SMALL)


@pytest.mark.parametrize(
    "change",
    [
        lambda model, _: model.config.rope_parameters.update(rope_theta=5.0),
        lambda model, _: model.model.rotary_emb.inv_freq.mul_(2),
        lambda model, _: model.lm_head.weight.data[0, 1].add_(1),  # between the weights that name the revision
        lambda _, tokenizer: setattr(tokenizer, "chat_template", "{{ messages }}"),
    ],
)
def test_nor_does_a_model_that_was_changed_in_memory(tmp_path, change):
    model, tokenizer = tiny(), tiny_tokenizer()
    options = SMALL | {"tokenizer": tokenizer, "out": tmp_path, "trials": 2}
    assert attnshare.probe(model, **options).equals(attnshare.probe(model, **options))
    change(model, tokenizer)
    with pytest.raises(AttnshareError, match="have changed"):
        attnshare.probe(model, **options)


def test_a_variant_that_changes_nothing_is_said_to(folder, cli):
    flags = ["--lengths", 40, "--conditions", "competing", "--trials", 12, "--out", "out"]
    assert "equal those of the model" not in cli("probe", folder, *flags)[2]
    _, output, errors = cli("probe", folder, *flags, "--config", "attention_dropout=0.5", "--variant", "_x")
    assert "All 12 trials of" in errors and "equal those of the model itself" in errors
    assert "[_x] gives the same results as the model itself" in output
    ax = attnshare.plot.accuracy_by_length("out", ax=Figure().subplots())
    assert [text.get_text().strip() for text in ax.get_legend().get_texts()] == ["base", "_x"]
