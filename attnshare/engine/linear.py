"""Four savings in the model's linear layers, in force while prompts share work. The audit's reference has none of them.

After the last attention, rows no longer affect each other, so only the rows whose logits are wanted are multiplied.

On a CPU, a feed-forward block takes a few hundred rows at a time. Its wide activations then stay in the processor's
cache, and their memory is used again. Otherwise every layer would fetch fresh pages from the system.

On a CPU, oneDNN's matrix product replaces the default one, MKL's, where it is faster: on the few rows of a decoding
step, and at any size on AMD processors with AVX-512. Weights are used as they lie, since a packed copy would double
their memory. On AMD processors MKL multiplies up to three rows on one thread, so that product is cut into a batch.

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
MOST_BATCHED_ROWS = 3  # with more, oneDNN's product is the faster one
SLICE_BYTES = 2**21  # of one wide activation
FEWEST_SLICE_ROWS = 384  # with fewer, reading the weights again costs more than the slices save
FEWEST_WEIGHTS = 2**14  # in a smaller layer, setting oneDNN up costs more than it saves
FEWEST_WIDENED_ROWS = 8  # with fewer, widening the weights costs more than it saves
WIDENED_OUTPUTS = 512  # so many outputs' weights are widened at a time, and stay in the processor's cache


def _widened_product(weight: Tensor, bias: Tensor | None, rows: Tensor) -> Tensor:
    wide_rows = rows.float()
    parts = [nn.functional.linear(wide_rows, weights.float()) for weights in weight.split(WIDENED_OUTPUTS)]
    output = torch.cat(parts, dim=-1)
    if bias is not None:
        output += bias
    return output.to(rows.dtype)


class _LeanLinear:
    """Stands in for a linear layer's `forward`. It chooses the product once for each shape of its input."""

    def __init__(self, layer: nn.Linear) -> None:
        self.weight, self.bias = layer.weight, layer.bias
        self.products: dict[tuple[int, ...], Callable[[Tensor], Tensor]] = {}

    def forward(self, rows: Tensor) -> Tensor:
        state = current.get(None)  # the plain path has none
        if state and state.past_last_attention and state.skips_rows and rows.shape[:-1] == (1, state.width):
            wanted = state.logit_rows.to(rows.device)
            output, some_rows = rows.new_zeros((1, state.width, len(self.weight))), rows[:, wanted]
            return output.index_copy_(1, wanted, self._chosen(some_rows)(some_rows))
        return (self.products.get(rows.shape) or self._chosen(rows))(rows)

    def _chosen(self, rows: Tensor) -> Callable[[Tensor], Tensor]:
        n_rows = rows.numel() // rows.shape[-1]
        is_worth_it = rows.is_cpu and rows.dtype == torch.float32 and self.weight.numel() >= FEWEST_WEIGHTS
        product: Callable[[Tensor], Tensor] = partial(nn.functional.linear, weight=self.weight, bias=self.bias)
        if is_widened(rows) and n_rows >= FEWEST_WIDENED_ROWS:
            product = partial(_widened_product, self.weight, self.bias)
        elif is_worth_it and IS_AMD and n_rows <= MOST_BATCHED_ROWS:
            n_parts = math.gcd(len(self.weight), 2 * torch.get_num_threads())
            product = _batched_product(self.weight.unflatten(0, (n_parts, -1)), self.bias, rows.shape)
        elif is_worth_it and HAS_ONE_DNN and n_rows in ONE_DNN_ROWS:
            product = partial(_one_dnn_product, self.weight, self.bias)
        self.products[rows.shape] = product
        return product


def _batched_product(parts: Tensor, bias: Tensor | None, shape: torch.Size) -> Callable[[Tensor], Tensor]:
    """Make the product for rows of one shape. It is called for every layer at every step, so it makes few calls."""
    n_rows, width = math.prod(shape[:-1]), shape[-1]
    output_shape = (*shape[:-1], -1)
    # Each part gets the same columns. MKL is five times as slow unless they are a transposed view of the rows.
    columns_shape, columns_strides = (len(parts), width, n_rows), (0, 1, width)

    def product(rows: Tensor) -> Tensor:
        output = torch.bmm(parts, rows.contiguous().as_strided(columns_shape, columns_strides))
        if n_rows > 1:
            output = output.view(-1, n_rows).T.contiguous()
        output = output.view(output_shape)
        return output if bias is None else output + bias

    return product


def _one_dnn_product(weight: Tensor, bias: Tensor | None, rows: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(rows.contiguous(), weight, bias, "none", [], "")


def _is_feed_forward(module: nn.Module) -> bool:
    """Tell whether a module is a dense feed-forward block, which treats each row by itself."""
    if not type(module).__name__.endswith("MLP") or "forward" in vars(module):
        return False
    with_weights = [child for child in module.children() if any(True for _ in child.parameters())]
    return bool(with_weights) and all(map(_is_ordinary_linear, with_weights))


def _is_ordinary_linear(layer: nn.Module) -> bool:
    return type(layer) is nn.Linear and type(layer.weight) is nn.Parameter and "forward" not in vars(layer)


def _in_slices(forward: Callable[..., Tensor], width: int, *arguments: Any, **options: Any) -> Tensor:
    state = current.get(None)
    if state is None or state.width < 2 * FEWEST_SLICE_ROWS:
        return forward(*arguments, **options)
    match arguments:
        case (Tensor(is_cpu=True, ndim=3) as rows,) if not options and not state.past_last_attention:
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
            replacements[module] = _LeanLinear(module).forward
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
