"""Two savings in the model's linear layers, in force only while the fast path runs.

After the last attention, rows no longer affect each other, so only the rows whose logits are wanted are multiplied.

On a CPU, oneDNN's matrix product replaces the default one, MKL's, where it is faster: on the few rows of a decoding
step, and at any size on AMD processors with AVX-512. Weights are used as they lie, since a packed copy would double
their memory.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from attnshare.engine.forward import current

INSTRUCTIONS = torch.backends.cpu.get_cpu_capability()
HAS_ONE_DNN = torch.backends.mkldnn.is_available() and INSTRUCTIONS.startswith("AVX")
# Older releases of torch do not name the processor.
IS_AMD = hasattr(torch.cpu, "get_capabilities") and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
ONE_DNN_ROWS = range(4, sys.maxsize if IS_AMD and INSTRUCTIONS == "AVX512" else 128)


def _product(layer: nn.Linear, rows: Tensor) -> Tensor:
    n_rows = rows.numel() // rows.shape[-1]
    if HAS_ONE_DNN and rows.is_cpu and rows.dtype == torch.float32 and n_rows in ONE_DNN_ROWS and rows.shape[-1] >= 128:
        return torch.ops.mkldnn._linear_pointwise(rows.contiguous(), layer.weight, layer.bias, "none", [], "")
    return nn.functional.linear(rows, layer.weight, layer.bias)


def _forward(layer: nn.Linear, rows: Tensor) -> Tensor:
    state = current.get()
    has_every_row = rows.shape[:-1] == (1, state.width)
    if state.past_last_attention and has_every_row and len(state.logit_rows) < state.width:
        wanted = state.logit_rows.to(rows.device)
        output = rows.new_zeros((1, state.width, layer.out_features))
        return output.index_copy_(1, wanted, _product(layer, rows[:, wanted]))
    return _product(layer, rows)


@contextmanager
def lean_linears(model: nn.Module) -> Iterator[None]:
    """Make both savings in the model's ordinary linear layers. Quantized and offloaded layers are left as they are."""
    layers = [
        layer
        for layer in model.modules()
        if type(layer) is nn.Linear and type(layer.weight) is nn.Parameter and "forward" not in vars(layer)
    ]
    for layer in layers:
        vars(layer)["forward"] = partial(_forward, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]
