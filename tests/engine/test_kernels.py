"""The fused kernel at the edges of its tiles, with the fault of CUDA's memory-efficient kernel emulated."""

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from attnshare.engine import kernels
from attnshare.engine.engine import Engine
from attnshare.engine.kernel_check import tile_edges
from attnshare.prompt import Prompt
from tests.models import VOCAB, Largest, assert_matches, eager, tiny

IDS = tuple(np.random.default_rng(0).integers(3, VOCAB, 400).tolist())


def as_on_cuda(queries, keys, values, mask, **options):
    """Given keys with a head stride of 0, that kernel gives a last tile of one row the mask of row 0."""
    if type(mask) is torch.Tensor and keys.stride(1) == 0 and queries.shape[2] % 32 == 1:
        mask = torch.cat([mask[..., :-1, :], mask[..., :1, :]], dim=-2)
    return scaled_dot_product_attention(queries, keys, values, mask, **options)


@pytest.mark.parametrize("free_bytes", [None, 2**36])
def test_every_row_count_is_exact_and_no_key_has_a_stride_of_0(monkeypatch, free_bytes):
    strides = []

    def watched(queries, keys, values, mask, **options):
        strides.extend([*keys.stride(), *values.stride()])
        return as_on_cuda(queries, keys, values, mask, **options)

    monkeypatch.setattr(kernels, "scaled_dot_product_attention", watched)
    engine = Engine(tiny("qwen2"))
    assert engine.path == "fast"
    engine.runner.sizes = engine.runner.sizes_for(free_bytes)
    for rows in tile_edges(256):
        prompt = Prompt("p", IDS[: rows - 1], {"a": (range(3, 9),)}, answers=((4, 5),))
        assert_matches(engine.read([prompt])[0], eager(engine.model, prompt))
    assert min(strides) > 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rows", [63, 65, 225])
def test_the_check_at_load_finds_a_kernel_that_is_wrong_at_one_row_count(monkeypatch, dtype, rows):
    def faulty(queries, keys, values, mask, **options):
        if mask is not None and queries.shape[2] == rows:
            mask = torch.cat([mask[..., :-1, :], mask[..., :1, :]], dim=-2)
        return scaled_dot_product_attention(queries, keys, values, mask, **options)

    monkeypatch.setattr(kernels, "scaled_dot_product_attention", faulty)
    engine = Engine(tiny("qwen2", dtype=dtype))
    assert engine.path == "plain" and f"on {rows} rows" in engine.reason


def test_the_masks_of_one_pass_stay_small_however_long_the_prompt(monkeypatch):
    engine = Engine(tiny(max_position_embeddings=16_000, num_hidden_layers=2))
    per_pass, zeros, run_pass = [], kernels.aligned_zeros, engine.runner._pass

    def counted(like, *shape):
        per_pass[-1] += np.prod(shape)
        return zeros(like, *shape)

    monkeypatch.setattr(kernels, "aligned_zeros", counted)
    monkeypatch.setattr(engine.runner, "_pass", lambda *arguments: per_pass.append(0) or run_pass(*arguments))
    with Largest() as largest:
        engine.read([Prompt("p", IDS * 30, {"a": (range(3, 9),)}, answers=((4,),))])
    assert 0 < max(per_pass) <= 1.1 * 2**25 and largest.size <= 256 * 12_016
