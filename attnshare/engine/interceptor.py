"""Intercepts the softmax of a model's own eager attention.

Every architecture, whatever its interface, ends in a softmax over [batch, head, query, key]. Taking
over that one call lets the plain path read, hide and edit with no code for any of them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

SOFTMAXES = {torch.softmax, torch.nn.functional.softmax, Tensor.softmax}
PRODUCTS = {torch.matmul, Tensor.matmul, Tensor.__matmul__}


class SoftmaxInterceptor(TorchFunctionMode):
    """`attend` turns one layer's float32 scores, [head, query, key], into its pattern."""

    def __init__(self, n_queries: int, dtype: torch.dtype, attend: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.n_queries, self.dtype, self.attend = n_queries, dtype, attend

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in SOFTMAXES and self._by_query(args[0]):
            return self.attend(args[0][0].float())[None].to(self.dtype)
        if func in SOFTMAXES and args[0].ndim == 3 and len(args[0]) > 1 and self._by_query(args[0][None]):
            return self.attend(args[0].float()).to(self.dtype)  # older models fold the batch into the heads
        if func in PRODUCTS and self._by_query(args[0]) and args[1].stride(-2) == 1 < args[1].shape[-2]:
            # Queries times transposed keys. In float16 this product overflows on some models.
            return func(args[0].float(), args[1].float())
        return func(*args, **(kwargs or {}))

    def _by_query(self, x: Tensor) -> bool:
        return x.ndim == 4 and x.shape[0] == 1 and x.shape[2] == self.n_queries
