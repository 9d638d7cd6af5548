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
BATCHED_PRODUCTS = {torch.bmm, Tensor.bmm}


class SoftmaxInterceptor(TorchFunctionMode):
    """While this is entered, `attend` turns each layer's float32 scores, [head, query, key], into its pattern.

    `on_outputs` is then given the product of that pattern and the values, [head, query, dim], and may change it.
    """

    def __init__(
        self,
        n_queries: int,
        dtype: torch.dtype,
        attend: Callable[[Tensor], Tensor],
        on_outputs: Callable[[Tensor], None] = lambda outputs: None,
        batch: int = 1,
    ) -> None:
        """In a `batch` of several prompts, their heads follow each other."""
        super().__init__()
        self.batch = batch
        self.n_queries, self.dtype, self.attend, self.on_outputs = n_queries, dtype, attend, on_outputs
        self._awaited: torch.Size | None = None  # the heads and the queries of a pattern that has not met its values

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in SOFTMAXES:
            scores = args[0]
            if self._has_a_row_for_each_query(scores):
                return self._pattern(scores.flatten(0, 1)).unflatten(0, (self.batch, -1))
            if scores.ndim == 3 and len(scores) > 1 and self._has_a_row_for_each_query(scores[None]):
                return self._pattern(scores)  # older models fold the batch into the heads
        if func in PRODUCTS and self._has_a_row_for_each_query(args[0]) and _is_transposed(args[1]):
            # These are the queries and the keys. In float16 their product overflows on some models.
            return func(args[0].float(), args[1].float())
        if func in PRODUCTS and args[0].dtype != args[1].dtype:  # linear attention takes such a product with no softmax
            args = (args[0].to(args[1].dtype), args[1])
        result = func(*args, **(kwargs or {}))
        if func in PRODUCTS | BATCHED_PRODUCTS and result.shape[-3:-1] == self._awaited:
            self._awaited = None
            self.on_outputs(result if result.ndim == 3 else result[0])
        return result

    def _pattern(self, scores: Tensor) -> Tensor:
        self._awaited = scores.shape[:2]
        return self.attend(scores.float()).to(self.dtype)

    def _has_a_row_for_each_query(self, tensor: Tensor) -> bool:
        return tensor.ndim == 4 and tensor.shape[0] == self.batch and tensor.shape[2] == self.n_queries


def _is_transposed(tensor: Tensor) -> bool:
    return tensor.stride(-2) == 1 and tensor.shape[-2] > 1
