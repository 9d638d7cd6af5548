"""Four savings in the model's linear layers, in force only while the fast path runs.

After the last attention, rows no longer affect each other, so only the rows whose logits are wanted are multiplied.

On a CPU, a feed-forward block takes a few hundred rows at a time. Its wide activations then stay in the processor's
cache, and their memory is used again. Otherwise every layer would fetch fresh pages from the system.

On a CPU, oneDNN's matrix product replaces the default one, MKL's, where it is faster: on the few rows of a decoding
step, and at any size on AMD processors with AVX-512. Weights are used as they lie, since a packed copy would double
their memory. On AMD processors MKL multiplies a single row on one thread, so that product is cut into a batch.

On a CPU that has only AVX2, a product in bfloat16 is several times slower than one in float32. So it is computed in
float32 and then rounded, as processors with bfloat16 instructions do too.
"""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from attnshare.engine.forward import current
from attnshare.engine.kernels import is_widened

INSTRUCTIONS = torch.backends.cpu.get_cpu_capability()
HAS_ONE_DNN = torch.backends.mkldnn.is_available() and INSTRUCTIONS.startswith("AVX")
# Older releases of torch do not name the processor.
IS_AMD = hasattr(torch.cpu, "get_capabilities") and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
DECODING_ROWS = range(4, 128)
ONE_DNN_ROWS = range(2, sys.maxsize) if IS_AMD and INSTRUCTIONS == "AVX512" else DECODING_ROWS
SLICE_BYTES = 2**21  # of one wide activation
FEWEST_SLICE_ROWS = 384  # with fewer, reading the weights again costs more than the slices save
FEWEST_WEIGHTS = 2**14  # in a smaller layer, setting oneDNN up costs more than it saves
FEWEST_WIDENED_ROWS = 8  # with fewer, widening the weights costs more than it saves
WIDENED_OUTPUTS = 512  # so many outputs' weights are widened at a time, and stay in the processor's cache


def _widened_product(layer: nn.Linear, rows: Tensor) -> Tensor:
    wide_rows = rows.float()
    parts = [nn.functional.linear(wide_rows, weights.float()) for weights in layer.weight.split(WIDENED_OUTPUTS)]
    output = torch.cat(parts, dim=-1)
    if layer.bias is not None:
        output += layer.bias
    return output.to(rows.dtype)


def _batched_product(layer: nn.Linear, row: Tensor) -> Tensor:
    n_parts = math.gcd(layer.out_features, 2 * torch.get_num_threads())
    columns = row.reshape(1, 1, -1).mT.expand(n_parts, -1, -1)
    output = torch.bmm(layer.weight.unflatten(0, (n_parts, -1)), columns).view(*row.shape[:-1], -1)
    return output if layer.bias is None else output + layer.bias


def _product(layer: nn.Linear, rows: Tensor) -> Tensor:
    n_rows = rows.numel() // rows.shape[-1]
    if is_widened(rows) and n_rows >= FEWEST_WIDENED_ROWS:
        return _widened_product(layer, rows)
    is_worth_it = rows.is_cpu and rows.dtype == torch.float32 and layer.weight.numel() >= FEWEST_WEIGHTS
    if is_worth_it and IS_AMD and n_rows == 1:
        return _batched_product(layer, rows)
    if is_worth_it and HAS_ONE_DNN and n_rows in ONE_DNN_ROWS:
        return torch.ops.mkldnn._linear_pointwise(rows.contiguous(), layer.weight, layer.bias, "none", [], "")
    return nn.functional.linear(rows, layer.weight, layer.bias)


def _forward(layer: nn.Linear, rows: Tensor) -> Tensor:
    state = current.get()
    has_every_row = rows.shape[:-1] == (1, state.width)
    if state.past_last_attention and state.wants_only_logits and has_every_row and len(state.logit_rows) < state.width:
        wanted = state.logit_rows.to(rows.device)
        output = rows.new_zeros((1, state.width, layer.out_features))
        return output.index_copy_(1, wanted, _product(layer, rows[:, wanted]))
    return _product(layer, rows)


def _is_feed_forward(module: nn.Module) -> bool:
    """Tell whether a module is a dense feed-forward block, which treats each row by itself."""
    if not type(module).__name__.endswith("MLP") or "forward" in vars(module):
        return False
    with_weights = [child for child in module.children() if any(True for _ in child.parameters())]
    return bool(with_weights) and all(map(_is_ordinary_linear, with_weights))


def _is_ordinary_linear(layer: nn.Module) -> bool:
    return type(layer) is nn.Linear and type(layer.weight) is nn.Parameter and "forward" not in vars(layer)


def _in_slices(forward: Callable[..., Tensor], width: int, *arguments: Any, **options: Any) -> Tensor:
    match arguments:
        case (Tensor(is_cpu=True, ndim=3) as rows,) if not options and not current.get().past_last_attention:
            n_slices = rows.shape[1] // max(SLICE_BYTES // (width * rows.itemsize), FEWEST_SLICE_ROWS)
            if n_slices > 1:
                return torch.cat([forward(some_rows) for some_rows in rows.tensor_split(n_slices, dim=1)], dim=1)
    return forward(*arguments, **options)


@contextmanager
def lean_linears(model: nn.Module) -> Iterator[None]:
    """Make these savings in the model's ordinary layers. Quantized and offloaded layers are left as they are."""
    replacements: dict[nn.Module, Callable[..., Tensor]] = {}
    for module in model.modules():
        if isinstance(module, nn.Linear) and _is_ordinary_linear(module):
            replacements[module] = partial(_forward, module)
        elif _is_feed_forward(module):
            width = max(len(weight) for weight in module.parameters())
            replacements[module] = partial(_in_slices, module.forward, width)
    for module, forward in replacements.items():
        vars(module)["forward"] = forward
    try:
        yield
    finally:
        for module in replacements:
            del vars(module)["forward"]
