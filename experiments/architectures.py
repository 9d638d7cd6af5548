"""`make architectures`: every decoder in the installed transformers, as a tiny random model, against its own pass.

python -m experiments.architectures [MODEL_TYPE...]
"""

import copy
import logging
import sys
import warnings
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from attnshare.engine.engine import Engine
from attnshare.errors import AttnshareError, first_line
from attnshare.prompt import Prompt
from experiments.random_models import VOCAB, one_pass, sharpened

LAYERS, MOST_PARAMETERS = 4, 30_000_000
SIZES = {
    VOCAB: "vocab_size vocab_size_per_layer_input decoder_vocab_size",
    64: "hidden_size n_embd d_model dim embed_dim emb_dim embedding_size word_embed_proj_dim lru_width",
    48: "intermediate_size ffn_dim n_inner d_ff dff d_inner decoder_ffn_dim ffn_hidden_size moe_intermediate_size "
    "shared_expert_intermediate_size shared_intermediate_size intermediate_size_mlp expert_ffn_hidden_size "
    "dense_intermediate_size expert_intermediate_size",
    LAYERS: "num_hidden_layers n_layer n_layers num_layers decoder_layers num_attention_heads n_head n_heads num_heads "
    "attention_heads decoder_attention_heads num_key_value_heads num_local_experts num_experts n_routed_experts "
    "moe_num_experts linear_num_key_heads linear_num_value_heads zero_expert_num",
    16: "head_dim global_head_dim kv_lora_rank q_lora_rank v_head_dim linear_key_head_dim linear_value_head_dim "
    "mamba_d_head mamba_d_state mamba_chunk_size kv_channels",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_n_heads hidden_size_per_layer_input",
    2: "num_experts_per_tok moe_topk moe_k top_k_experts",
    1: "n_group topk_group first_k_dense_replace mamba_n_groups",
    24: "sliding_window attention_chunk_size",
    0: "pad_token_id num_kv_shared_layers",
}
SMALL = {key: size for size, keys in SIZES.items() for key in keys.split()}
# What shrinking alone would lose, such as a hybrid's attention layers, or what a default config leaves unset.
MIXED = {"layer_types": ["linear_attention", "full_attention"] * 2}
EXTRA_SETTINGS: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "granitemoehybrid": MIXED,
    **{name: {"layer_types": ["conv", "full_attention"] * 2} for name in ("lfm2", "lfm2_moe")},
    "falcon_h1": {"mamba_d_ssm": 128},
    "mamba2": {"num_heads": 8, "n_groups": 1},
    "xmod": {"default_language": "en_XX"},
    "dbrx": {"attn_config": {"rope_theta": 10000.0, "kv_n_heads": LAYERS, "clip_qkv": 8.0}},
    "dots1": {"n_shared_experts": 1},
    "longcat_flash": {"head_dim": 8},
    "mimo_v2_flash": {"num_key_value_heads": 2, "head_dim": 24},
    "zaya": {"num_experts_per_tok": 1},
    "kimi_linear": {"num_experts_per_token": 2},
}
IDS = tuple(np.random.default_rng(0).integers(3, VOCAB, 90).tolist())
SPANS = {"early": (range(2, 12),), "late": (range(50, 58),)}
PROMPTS = [
    Prompt("a", IDS[:80], SPANS, answers=(IDS[80:84],)),
    Prompt("b", IDS[:60] + IDS[70:], SPANS, answers=((5, 6),)),
]


def _shrunk(values: dict[str, Any], derived: bool) -> dict[str, Any]:
    """`derived` keeps the settings that have a value for each layer, which a config could also work out itself."""
    layers = next((values[key] for key in ("num_hidden_layers", "num_layers", "n_layer") if key in values), None)
    small: dict[str, Any] = {}
    for key, value in values.items():
        unset = value is None and "expert" in key
        if key in SMALL and (unset or (isinstance(value, int) and not isinstance(value, bool))):
            small[key] = SMALL[key]
        elif isinstance(value, dict) and key.endswith("_config") and key != "per_layer_config":
            small[key] = _shrunk(value, derived) | (
                {"model_type": value["model_type"]} if "model_type" in value else {}
            )
        elif isinstance(value, list) and len(value) == layers and derived:
            kinds = list({repr(kind): kind for kind in value}.values())
            small[key] = (kinds * LAYERS)[:LAYERS]
    if "qk_rope_head_dim" in small:
        small.pop("head_dim", None)
    return small | ({"is_decoder": True} if "is_decoder" in values else {})


def build(model_type: str) -> Any:
    """Build a tiny model of this type, by the first way of shrinking its config that transformers can run."""
    defaults, failure = AutoConfig.for_model(model_type).to_dict(), "it stays too large"
    for derived, extra in ((True, {}), (False, {}), (True, {"head_dim": 16, "num_key_value_heads": LAYERS})):
        try:
            config = AutoConfig.for_model(
                model_type, **_shrunk(defaults, derived) | extra | EXTRA_SETTINGS.get(model_type, {})
            )
            with torch.device("meta"):
                size = sum(p.numel() for p in AutoModelForCausalLM.from_config(config).parameters())
            if size <= MOST_PARAMETERS:
                torch.manual_seed(0)
                model = sharpened(
                    AutoModelForCausalLM.from_config(config, attn_implementation="eager", dtype=torch.float32), 1.0
                )
                if np.isfinite(one_pass(model, PROMPTS[0], (5,))[0]).all():
                    return model
        except Exception as error:  # each config fails in a way of its own
            failure = first_line(error)
    raise ValueError(failure)


@torch.no_grad()
def last_prediction(model: Any, ids: tuple[int, ...]) -> np.ndarray:
    return np.asarray(model(torch.tensor([ids]), use_cache=False).logits[0, -1].log_softmax(-1))


def _fault_in_half_precision(engine: Engine) -> str | None:
    """Say so if the model takes another path in bfloat16 than in float32."""

    def path_of(one: Engine) -> tuple[object, ...]:
        return one.path, getattr(one.runner, "feed", None), getattr(one.runner, "shares", None)

    model = copy.deepcopy(engine.model).to(torch.bfloat16)
    try:
        model(torch.tensor([IDS[:5]]))
    except RuntimeError:  # some of its weights must stay in float32, which a cast does not know
        return None
    try:
        half = Engine(model, engine.name)
    except AttnshareError as error:
        return str(error)[-150:]
    return None if path_of(half) == path_of(engine) else f"in bfloat16, {path_of(half)}: {half.reason}"


def verdict(model_type: str) -> tuple[str, str]:
    try:
        model = build(model_type)
    except Exception as error:
        return "not built", first_line(error)[:90]
    try:
        engine = Engine(model, model_type)
        readings = engine.read(PROMPTS)
    except AttnshareError as error:
        return "refused", str(error).partition("measured: ")[2][:90]
    except Exception as error:
        return "WRONG", first_line(error)
    nats, attention = 0.0, None
    for prompt, reading in zip(PROMPTS, readings, strict=True):
        answer = prompt.answers[0]
        log_probs, mass = one_pass(model, prompt, answer)
        if engine.whole.scores_in_steps:  # it is held to what its decoding would give
            log_probs = np.stack([last_prediction(model, prompt.ids + answer[:n]) for n in range(len(answer))])
        nats = max(nats, abs(log_probs[range(len(answer)), answer].sum() - reading.log_probs[0]))
        with suppress(ValueError):  # some report the attention of their other layers too, or none
            attention = (
                max(attention or 0.0, *(np.abs(mass[name] - reading.mass[name]).max() for name in mass))
                if mass
                else None
            )
    if fault := _fault_in_half_precision(engine):
        return "WRONG", fault
    exact = nats <= 2e-3 and (attention or 0) <= 1e-4
    about = f"{nats:.0e} nats; " + (
        "it reports no attention to compare" if attention is None else f"{attention:.0e} in attention"
    )
    return f"exact, {engine.path}" if exact else "WRONG", about


def main(*names: str) -> None:
    transformers.logging.set_verbosity(logging.CRITICAL)
    logging.getLogger("attnshare").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    counts: Counter[str] = Counter()
    for name in names or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        outcome, about = verdict(name)
        counts[outcome] += 1
        print(f"{name:28}{outcome:14}{about}", flush=True)
    print(
        f"transformers {transformers.__version__}: "
        + "; ".join(f"{n} {outcome}" for outcome, n in sorted(counts.items()))
    )
    sys.exit(bool(counts["WRONG"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
