"""Both paths against transformers' eager attention, on every family."""

from copy import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from attnshare.engine import block, fast, kernels, linear
from attnshare.engine.engine import Engine
from attnshare.engine.sizes import Sizes
from attnshare.errors import AttnshareError
from attnshare.prompt import Decoding, Prompt, Reads
from attnshare.tasks.needle.haystack import Haystack
from attnshare.tasks.needle.recipe import Recipe
from attnshare.tasks.needle.wording import NeedleWording
from experiments import architectures
from experiments.benchmark.host import Counter
from tests.models import FAMILIES, SMALL, VOCAB, Largest, assert_matches, batch, build, eager, generated, tiny, tiny_t5

IDS = tuple(np.random.default_rng(0).integers(3, VOCAB, 400).tolist())
SPANS = {"a": (range(1, 3),), "b": (range(3, 4), range(5, 7))}


def needle_prompts(tokenizer):
    prompts = []
    for condition, filler in (("neutral", "words"), ("masked", "words"), ("competing", "records")):
        haystack = Haystack(tokenizer, NeedleWording(), Recipe(3, 260, condition, filler, needles=2))
        prompts += [haystack.long(0), haystack.long(1)]
    return [*prompts, haystack.short(0), Prompt("under longrope's switch", IDS[:30], SPANS, answers=((5, 6),))]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_exact_in_all_three_conditions(family, tokenizer):
    model, prompts = tiny(family), needle_prompts(tokenizer)
    engine, expected = Engine(model), [eager(model, prompt) for prompt in prompts]
    assert engine.path == FAMILIES[family][2]
    assert max(np.ptp(mass) for mass in expected[-2][2].values()) > 0.1, "attention is too uniform to prove anything"
    runners = [engine.runner]
    if engine.path == "fast":
        runners += [copy(engine.runner), replace(engine.whole, feed="chunks")]
        runners[1].sizes = engine.runner.sizes_for(free_bytes=2**36)
    for runner in runners:
        engine.runner = runner
        for reading, reference in zip(engine.read(prompts), expected, strict=True):
            assert_matches(reading, reference)


@pytest.mark.parametrize("family", ["llama", "mistral", "phi3", "gpt-oss", "bloom", "qwen3.5"])
def test_decoding_equals_generate(family):
    model = tiny(family)
    prompts = [Prompt("p", IDS[:n], decoding=Decoding(most_tokens=12)) for n in (9, 40, 100, 300)]
    assert [r.decoded for r in Engine(model).read(prompts)] == [generated(model, p.ids, 12) for p in prompts]


def test_decoding_across_the_longrope_switch_equals_a_fresh_pass_for_each_token():
    model, ids = tiny("phi3"), IDS[:60]
    for _ in range(9):
        ids += (int(model(batch(ids)).logits[0, -1].argmax()),)
    assert Engine(model).read([Prompt("p", IDS[:60], decoding=Decoding(most_tokens=9))])[0].decoded == ids[60:]


def test_decoding_keeps_the_gap_of_hidden_tokens_and_stops_on_request(engine):
    prompt, ids = Prompt("p", IDS[:200], masked=(range(20, 190),), decoding=Decoding(most_tokens=6)), IDS[:200]
    for _ in range(6):
        mask = batch([not 20 <= i < 190 for i in range(len(ids))])
        ids += (int(engine.model(batch(ids), attention_mask=mask).logits[0, -1].argmax()),)
    whole, cut = engine.read([prompt, prompt.with_decoding(stop=frozenset(ids[202:203]))])
    assert whole.decoded == ids[200:]
    assert cut.decoded == ids[200 : ids.index(ids[202], 200) + 1]


@st.composite
def forests(draw):
    prompts = []
    for _ in range(draw(st.integers(1, 6))):
        ids = IDS[: draw(st.integers(0, 70))] + tuple(draw(st.lists(st.integers(3, 5), min_size=10, max_size=25)))
        start = draw(st.integers(1, len(ids) - 4))
        hidden = (range(start, draw(st.integers(start, len(ids) - 4))),)
        rows = draw(st.sampled_from([None, range(len(ids) - 4, len(ids) - 1), range(start)]))
        answers = draw(st.lists(st.lists(st.integers(3, 9), min_size=1, max_size=4).map(tuple), min_size=1, max_size=2))
        prompts.append(
            Prompt(
                "p",
                ids,
                SPANS,
                hidden,
                answers=tuple(answers),
                reads=Reads(rows=rows),
                decoding=Decoding(most_tokens=draw(st.sampled_from([0, 4]))),
            )
        )
    return prompts


SLIDING = Engine(tiny("gemma3"))


@given(forests(), st.sampled_from([7, 30, 500]), st.sampled_from([1, 64]), st.booleans())
def test_a_reading_does_not_depend_on_its_batch_or_on_how_it_is_packed(prompts, size, most_waiting, batched):
    SLIDING.runner.sizes = Sizes(2 * size, size, 1000 * (not batched), stretch=6, batched=batched, over_prefix=batched)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fast, "MOST_WAITING", most_waiting)
        readings = SLIDING.read(prompts)
    for prompt, reading in zip(prompts, readings, strict=True):
        assert_matches(reading, eager(SLIDING.model, prompt))
        assert reading.log_probs[-1] == pytest.approx(eager(SLIDING.model, prompt, prompt.answers[-1])[0], abs=1e-4)
        assert reading.decoded == SLIDING.read([prompt])[0].decoded


def test_shared_and_hidden_tokens_cost_nothing(engine):
    prompts = [Prompt("p", IDS[:300] + (last, 9), SPANS, (range(100, 250),), answers=((4, 5),)) for last in (3, 4, 5)]
    before = engine.runner.tokens_run
    engine.read(prompts + prompts)
    assert engine.runner.tokens_run - before == 150 + 3 * 3


def test_no_tensor_grows_with_the_square_of_the_length(engine):
    with Largest() as largest:
        engine.read([Prompt("p", IDS * 5, SPANS, answers=((4,),))])
    assert 2000 < largest.size <= 256 * 2016


def test_a_cache_that_takes_one_token_at_a_time_gives_the_same():
    engine, prompt = (
        Engine(tiny("lfm2")),
        Prompt("p", IDS[:90], SPANS, (range(10, 50),), answers=((4, 5, 6),), reads=Reads(rows=range(85, 88))),
    )
    engine.runner = replace(engine.whole, feed="steps")
    assert_matches(engine.read([prompt])[0], eager(engine.model, prompt))


def test_alibi_keeps_the_positions_of_hidden_tokens():
    masked = Prompt("p", IDS[:200], SPANS, (range(10, 190),), answers=((4,),))
    far, near = Engine(tiny("bloom")).read([masked, Prompt("p", IDS[:10] + IDS[190:200], SPANS, answers=((4,),))])
    assert far.mass["a"].mean() < 0.8 * near.mass["a"].mean()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 0.01), (torch.bfloat16, 0.05)])
@pytest.mark.parametrize("family", ["qwen2", "bloom"])
def test_half_precision_is_close_to_float32(family, dtype, tolerance):
    prompt, engine = Prompt("p", IDS[:100], {"a": (range(5, 50),)}, answers=((4,),)), Engine(tiny(family, dtype=dtype))
    exact = tiny(family)
    exact.load_state_dict(engine.model.state_dict())
    assert engine.path == FAMILIES[family][2]
    np.testing.assert_allclose(engine.read([prompt])[0].mass["a"], eager(exact, prompt)[2]["a"], atol=tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 0.01), (torch.bfloat16, 0.05)])
@pytest.mark.parametrize(("family", "changes"), [("llama", {"head_dim": 64}), ("mistral", {"head_dim": 128})])
def test_heads_of_real_size_over_several_passes(family, changes, dtype, tolerance):
    """A GPU chooses its kernel by dtype and head size, and some kernels need their masks aligned."""
    changes |= {"num_hidden_layers": 2, "max_position_embeddings": 4096}
    engine, exact = Engine(tiny(family, dtype=dtype, **changes)), tiny(family, **changes)
    exact.load_state_dict(engine.model.state_dict())
    assert engine.path == "fast"
    for n in (2641, 2650):
        prompt = Prompt("p", (IDS * 7)[:n], {"a": (range(n - 30, n - 9),)}, (range(9, 20),), answers=((4, 5),))
        (reading,), (log_prob, _, mass) = engine.read([prompt]), eager(exact, prompt)
        np.testing.assert_allclose(reading.mass["a"], mass["a"], atol=tolerance)
        assert reading.log_probs[0] == pytest.approx(log_prob, abs=5 * tolerance)


@pytest.mark.parametrize("most_rows", [128, 10_000])
def test_either_kernel_for_linear_layers_is_exact(most_rows, monkeypatch):
    monkeypatch.setattr(linear, "ONE_DNN_ROWS", range(4, most_rows))
    model, prompt = tiny(intermediate_size=160), Prompt("p", IDS, SPANS, answers=((4, 5),))
    assert_matches(Engine(model).read([prompt])[0], eager(model, prompt))


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("n_outputs", [320, 321])
@pytest.mark.parametrize("n_rows", [1, 3])
def test_a_few_rows_cut_into_a_batch_give_the_layers_own_product(has_bias, n_outputs, n_rows, monkeypatch):
    monkeypatch.setattr(linear, "IS_AMD", True)
    torch.manual_seed(0)
    layer, row = torch.nn.Linear(64, n_outputs, bias=has_bias).requires_grad_(False), torch.randn(1, n_rows, 64)
    torch.testing.assert_close(linear._LeanLinear(layer).forward(row), layer(row))


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_widened_product_is_the_exact_one_rounded_to_bfloat16(has_bias, monkeypatch):
    monkeypatch.setattr(kernels, "WIDENS_BFLOAT16", True)
    torch.manual_seed(0)
    layer = torch.nn.Linear(64, 1100, bias=has_bias, dtype=torch.bfloat16).requires_grad_(False)
    rows = torch.randn(1, 20, 64).bfloat16()
    product = linear._LeanLinear(layer).forward(rows)
    exact = layer.double()(rows.double())
    assert product.dtype == torch.bfloat16
    torch.testing.assert_close(product.double(), exact, rtol=2**-8, atol=1e-6)


def test_widened_values_are_the_exact_ones_rounded_to_bfloat16(monkeypatch):
    monkeypatch.setattr(kernels, "WIDENS_BFLOAT16", True)
    torch.manual_seed(0)
    pattern, values = torch.randn(4, 3, 50).softmax(-1), torch.randn(2, 1, 50, 8).bfloat16()
    outputs = kernels.weighted_values(pattern, values)
    exact = pattern.double()[:, None] @ values.double().repeat_interleave(2, dim=0)
    assert outputs.dtype == torch.bfloat16
    torch.testing.assert_close(outputs.double(), exact, rtol=2**-8, atol=1e-6)


def test_scores_that_overflow_eager_float16_are_still_read():
    model, prompt = tiny("qwen2", dtype=torch.float16), Prompt("p", IDS[:40], {"all": (range(40),)}, answers=((4,),))
    attention = model.model.layers[0].self_attn
    for projection in (attention.q_proj, attention.k_proj):
        projection.bias.data.fill_(120)
    assert np.isnan(eager(model, prompt)[0])
    np.testing.assert_allclose(Engine(model).read([prompt])[0].mass["all"], 1, atol=1e-3)


def test_the_self_check_catches_what_the_config_does_not_tell():
    model = tiny()
    # Depends on a token's slot in the pass, like a model that ignores position ids.
    model.model.embed_tokens.register_forward_hook(lambda _, __, x: x + batch(range(x.shape[1])).T / 50)
    engine, prompt = Engine(model), Prompt("p", IDS[:80], SPANS, (range(10, 50),), answers=((4, 5),))
    assert engine.path == "plain"
    assert_matches(engine.read([prompt])[0], eager(model, prompt))


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [("mamba", {"state_size": 4}, "no softmax attention"), ("bert", {"intermediate_size": 48}, "see later ones")],
)
def test_a_model_that_cannot_be_read_is_refused_by_name(kind, settings, cause):
    with pytest.raises(AttnshareError, match=f"my-model .*{cause}"):
        Engine(build(kind, SMALL | settings), "my-model")


def test_an_encoder_decoder_is_read_from_cross_attention():
    model, prompt = tiny_t5(), Prompt("p", IDS[:60], SPANS, answers=((4, 5, 6),), decoding=Decoding(most_tokens=7))
    (reading,) = Engine(model).read([prompt])
    with torch.no_grad():
        output = model(batch(prompt.ids), labels=batch(prompt.answers[0]), output_attentions=True)
    assert reading.log_probs[0] == pytest.approx(-3 * float(output.loss), abs=1e-4)
    expected = [pattern[0, :, 0, 1:3].sum(-1).cpu() for pattern in output.cross_attentions]
    np.testing.assert_allclose(reading.mass["a"], expected, atol=1e-4)
    assert reading.decoded == generated(model, prompt.ids, 7)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("fault", ["positions", "mask"])
def test_in_half_precision_the_self_check_still_rejects_a_wrong_path(dtype, fault, monkeypatch):
    assert Engine(model := tiny(dtype=dtype)).path == "fast"
    if fault == "positions":  # it closes the gap that masked tokens leave
        model.model.rotary_emb.register_forward_pre_hook(by_slot, with_kwargs=True)
    else:  # every row sees all of its block's keys
        monkeypatch.setattr(
            block.Masked, "_mask", lambda self, _, like: (0, like.new_zeros((*self.rows.shape, self.slots.shape[1])))
        )
    assert Engine(model).path == "plain"


def by_slot(_, args, kwargs):
    return args[:1], {"position_ids": batch(range(args[0].shape[1]))}


@pytest.mark.parametrize("family", ["llama", "gemma3"])
def test_with_a_gpus_passes_long_stretches_have_no_mask_and_the_rest_are_aligned(family, tokenizer):
    class Watching(Counter):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.nn.functional.scaled_dot_product_attention:
                assert not torch.backends.cuda.cudnn_sdp_enabled()
                if type(mask := args[3]) is torch.Tensor:
                    assert mask.storage_offset() % 8 == 0 and all(stride % 8 == 0 for stride in mask.stride()[:-1])
            return super().__torch_function__(func, types, args, kwargs)

    engine = Engine(tiny(family))
    engine.runner.sizes = engine.runner.sizes_for(free_bytes=2**36)
    haystacks = [Haystack(tokenizer, NeedleWording(), Recipe(seed, 900, "competing", "records")) for seed in range(12)]
    prompts = [prompt for haystack in haystacks for prompt in (haystack.short(0), haystack.long(0))]
    prompts.append(replace(prompts[1], ids=prompts[1].ids[:700] + IDS))  # a long stretch over a cached prefix
    with Watching() as counted:
        readings = engine.read(prompts)
    for i in (0, 1, -2, -1):
        assert_matches(readings[i], eager(engine.model, prompts[i]))
    if family == "llama":
        assert counted.waits == 1 and counted.masked < 0.1 * counted.unmasked


def test_a_model_whose_positions_do_not_start_at_0_keeps_its_own():
    assert architectures.verdict("roberta")[0] == "exact, plain"


@pytest.mark.parametrize("family", ["llama", "gemma2", "phi3", "gpt-neox", "gpt-oss", "mixtral"])
def test_feed_forward_blocks_in_slices_change_nothing(family, monkeypatch):
    engine = Engine(tiny(family))
    monkeypatch.setattr("attnshare.engine.linear.SLICE_BYTES", 0)
    monkeypatch.setattr("attnshare.engine.linear.FEWEST_SLICE_ROWS", 16)
    prompt = Prompt("p", tuple(range(3, 160)), {"a": (range(140, 150),)}, answers=((4, 5),))
    assert_matches(engine.read([prompt])[0], eager(engine.model, prompt))
