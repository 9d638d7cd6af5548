"""Intercept the softmax of a model's own eager attention.

Every architecture, whatever its interface, ends in a softmax over [batch, head, query, key]. Taking over that one call
lets the plain path read, mask and edit attention with no code for any single architecture.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

SOFTMAXES = {torch.softmax, torch.nn.functional.softmax, Tensor.softmax}
PRODUCTS = {torch.matmul, Tensor.matmul, Tensor.__matmul__}


class SoftmaxInterceptor(TorchFunctionMode):
    """While this is entered, `attend` turns each layer's float32 scores, [head, query, key], into its pattern."""

    def __init__(self, n_queries: int, dtype: torch.dtype, attend: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.n_queries, self.dtype, self.attend = n_queries, dtype, attend

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in SOFTMAXES:
            scores = args[0]
            if self._has_a_row_for_each_query(scores):
                return self.attend(scores[0].float())[None].to(self.dtype)
            if scores.ndim == 3 and len(scores) > 1 and self._has_a_row_for_each_query(scores[None]):
                return self.attend(scores.float()).to(self.dtype)  # older models fold the batch into the heads
        if func in PRODUCTS and self._has_a_row_for_each_query(args[0]) and _is_transposed(args[1]):
            # These are the queries and the keys. In float16 their product overflows on some models.
            return func(args[0].float(), args[1].float())
        return func(*args, **(kwargs or {}))

    def _has_a_row_for_each_query(self, tensor: Tensor) -> bool:
        return tensor.ndim == 4 and tensor.shape[0] == 1 and tensor.shape[2] == self.n_queries


def _is_transposed(tensor: Tensor) -> bool:
    return tensor.stride(-2) == 1 and tensor.shape[-2] > 1
