"""Tiny random models in real architectures, and answers from transformers' own eager attention.

They lie on the device that attnshare would choose, so a machine with a GPU tests that.
"""

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

from attnshare.model.devices import resolve
from attnshare.options import LoadOptions
from attnshare.prompt import indices
from experiments.random_models import CHAT as CHAT
from experiments.random_models import VOCAB
from experiments.random_models import tiny_tokenizer as tiny_tokenizer

DEVICE, DEFAULT_DTYPE = resolve(LoadOptions())
SHAPE = {
    "vocab_size": VOCAB,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 10000.0,
    "original_max_position_embeddings": 64,
    "short_factor": [1.0, 1.1, 1.2, 1.3],
    "long_factor": [2.0, 3.0, 5.0, 8.0],
}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
SMALL = {"vocab_size": VOCAB, "hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 4}

# name: model type, config, the path that it must get
FAMILIES = {
    "llama": ("llama", SHAPE, "fast"),
    "llama-dynamic-rope": ("llama", SHAPE | {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "fast"),
    "qwen2": ("qwen2", SHAPE, "fast"),
    "qwen3": ("qwen3", SHAPE | {"head_dim": 16}, "fast"),
    "olmo2": ("olmo2", SHAPE | {"num_key_value_heads": 4}, "fast"),
    "mistral": ("mistral", SHAPE | {"sliding_window": 56}, "fast"),
    "gemma2": ("gemma2", SHAPE | {"head_dim": 8, "sliding_window": 24, "attn_logit_softcapping": 2.0,
                                  "query_pre_attn_scalar": 4}, "fast"),
    "gemma3": ("gemma3_text", SHAPE | {"head_dim": 8, "sliding_window": 24, "query_pre_attn_scalar": 4,
                                       "layer_types": ["sliding_attention", "full_attention"] * 2}, "fast"),
    "phi3": ("phi3", SHAPE | {"rope_parameters": LONGROPE, "original_max_position_embeddings": 64}, "fast"),
    "gpt2": ("gpt2", SMALL | {"max_position_embeddings": 2048}, "fast"),
    "gpt-neox": ("gpt_neox", SMALL | {"intermediate_size": 48}, "fast"),
    "gpt-oss": ("gpt_oss", SHAPE | EXPERTS | {"head_dim": 8, "sliding_window": 24}, "fast"),
    "gemma4": ("gemma4_text", SHAPE | {
        "head_dim": 8, "global_head_dim": 16, "sliding_window": 24, "num_kv_shared_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"] * 2, "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": VOCAB}, "fast"),
    "mixtral": ("mixtral", SHAPE | EXPERTS | {"num_key_value_heads": 1}, "fast"),
    "bloom": ("bloom", SMALL, "plain"),
    "falcon": ("falcon", SMALL, "plain"),
    "xglm": ("xglm", SMALL | {"ffn_dim": 48}, "plain"),
    "doge": ("doge", SHAPE | {"keep_window_size": 100}, "plain"),
    "lfm2": ("lfm2", SHAPE | {"layer_types": ["conv", "full_attention"] * 2}, "plain"),
    "falcon-h1": ("falcon_h1", SHAPE | {
        "head_dim": 8, "mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_head": 8, "mamba_d_state": 8,
        "mamba_chunk_size": 16}, "plain"),
    "qwen3.5": ("qwen3_5_text", SHAPE | {
        "head_dim": 8, "layer_types": ["linear_attention", "full_attention"] * 2, "linear_key_head_dim": 8,
        "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 2}, "plain"),
    "qwen3-next": ("qwen3_next", SHAPE | {
        "head_dim": 8, "layer_types": ["linear_attention", "full_attention"] * 2, "linear_key_head_dim": 8,
        "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 2, "num_experts": 4,
        "num_experts_per_tok": 2, "moe_intermediate_size": 16, "shared_expert_intermediate_size": 16}, "plain"),
    "granite4": ("granitemoehybrid", SHAPE | EXPERTS | {
        "layer_types": ["mamba", "attention"] * 2, "mamba_n_heads": 8, "mamba_d_head": 8, "mamba_d_state": 8,
        "mamba_chunk_size": 16, "shared_intermediate_size": 16}, "plain"),
    "nemotron-h": ("nemotron_h", SHAPE | {
        "layers_block_type": ["mamba", "attention", "mamba", "attention"], "head_dim": 8, "mamba_num_heads": 8,
        "mamba_head_dim": 8, "ssm_state_size": 8, "n_groups": 1, "chunk_size": 16,
        "time_step_min": 1e-9}, "plain"),  # transformers clamps the step in a prefill, and not while it decodes
}  # fmt: skip
HYBRIDS = ["lfm2", "falcon-h1", "qwen3.5", "qwen3-next", "granite4", "nemotron-h"]


def build(model_type, settings, seed=0, loader=AutoModelForCausalLM, dtype=torch.float32):
    """Weights are large enough that attention is far from uniform."""
    special = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    torch.manual_seed(seed)
    config = AutoConfig.for_model(model_type, **special | settings)
    model = loader.from_config(config, attn_implementation="eager", dtype=dtype).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim > 1 or "sinks" in name:
                parameter.copy_(torch.randn(parameter.shape) * (1.0 if "sinks" in name else 0.22))
    return model.to(DEVICE)


def batch(values):
    return torch.tensor([values], device=DEVICE)


def tiny(family="llama", seed=0, dtype=torch.float32, **changes):
    model_type, settings, _ = FAMILIES[family]
    return build(model_type, settings | changes, seed, dtype=dtype)


class Largest(torch.overrides.TorchFunctionMode):
    """Watches for the largest tensor that is made."""

    size = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


def generated(model, ids, n):
    """transformers' own greedy decoding."""
    output = model.generate(batch(ids), do_sample=False, max_new_tokens=n)[0].tolist()
    return tuple(output[1:] if model.config.is_encoder_decoder else output[len(ids) :])


def tiny_t5():
    settings = {"vocab_size": VOCAB, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 3, "num_heads": 4}
    return build("t5", settings | {"decoder_start_token_id": 0}, loader=AutoModelForSeq2SeqLM)


@torch.no_grad()
def eager(model, prompt, answer=None):
    """Log-probability, top-1 flag and mass by span, from one pass over everything."""
    answer = prompt.answers[0] if answer is None else answer
    if model.config.model_type not in ("phi3", "doge"):
        return one_pass(model, prompt, prompt.ids + answer[:-1], answer)
    # Their predictions depend on the length of the pass, so each token has its own, as in decoding.
    steps = [one_pass(model, prompt, prompt.ids + answer[:n], answer[n : n + 1]) for n in range(len(answer))]
    return sum(step[0] for step in steps), all(step[1] for step in steps), steps[0][2]


def one_pass(model, prompt, ids, answer):
    ids = batch(ids)
    mask = torch.ones_like(ids)
    mask[0, indices(prompt.masked)] = 0
    options = {"position_ids": batch(range(ids.shape[1]))}
    if model.config.model_type == "bloom":  # its ALiBi counts unmasked tokens, which would close the gap
        options, alibi = {}, type(model.transformer).build_alibi_tensor
        model.transformer.build_alibi_tensor = lambda m, *a, **k: alibi(model.transformer, torch.ones_like(m), *a, **k)
    output = model(ids, attention_mask=mask, output_attentions=True, use_cache=False, **options)
    if model.config.model_type == "bloom":
        del model.transformer.build_alibi_tensor
    logits = output.logits[0, -len(answer) :].float()
    log_prob = float(logits.log_softmax(-1)[range(len(answer)), answer].sum())
    layers = [
        layer[0, :, prompt.rows_read[0]].float().mean(1).cpu() for layer in output.attentions if layer is not None
    ]
    mass = {name: np.stack(layers)[..., indices(span)].sum(-1) for name, span in prompt.spans.items()}
    return log_prob, tuple(logits.argmax(-1).tolist()) == answer, mass


def assert_matches(reading, expected, tolerance=1e-4):
    log_prob, top1, mass = expected
    np.testing.assert_allclose(reading.log_probs[0], log_prob, atol=tolerance, rtol=0)
    assert reading.top1[0] == top1
    assert reading.mass.keys() == mass.keys()
    for name in mass:
        np.testing.assert_allclose(reading.mass[name], mass[name], atol=tolerance, rtol=0)
