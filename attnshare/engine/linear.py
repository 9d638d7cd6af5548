"""Two savings in the model's linear layers, in force only while the fast path runs.

After the last attention, rows no longer affect each other, so only those whose logits are wanted
are multiplied. And oneDNN beats the default CPU kernel, MKL's: on the few rows of a decoding step, and
on AMD's processors at any size. Weights are used as they lie: a packed copy would double their memory.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from attnshare.engine.forward import current

ONE_DNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
# Older releases of torch do not name the processor.
AMD = hasattr(torch.cpu, "get_capabilities") and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
ONE_DNN_ROWS = range(4, sys.maxsize if AMD else 128)


def _product(layer: nn.Linear, x: Tensor) -> Tensor:
    suits = x.numel() // x.shape[-1] in ONE_DNN_ROWS and x.shape[-1] >= 128
    if ONE_DNN and suits and x.is_cpu and x.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), layer.weight, layer.bias, "none", [], "")
    return nn.functional.linear(x, layer.weight, layer.bias)


def _forward(layer: nn.Linear, x: Tensor) -> Tensor:
    state = current.get()
    if not (state.past_last_attention and x.shape[:-1] == (1, state.width) and len(state.outputs) < state.width):
        return _product(layer, x)
    rows = state.outputs.to(x.device)
    return x.new_zeros((1, state.width, layer.out_features)).index_copy_(1, rows, _product(layer, x[:, rows]))


@contextmanager
def lean_linears(model: nn.Module) -> Iterator[None]:
    # Quantized and offloaded layers have a forward or a weight type of their own, and keep it.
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
