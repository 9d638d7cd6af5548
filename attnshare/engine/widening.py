"""Run a half-precision model in float32 for a moment, so that what is decided about it does not depend on its dtype.

Rounding in half precision is larger than many real faults. Here each weight is widened only while an operation uses
it, so no second copy of the model is held.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from attnshare.engine.traits import noise_dtype

HALF = (torch.float16, torch.bfloat16)
STRICT_FUNCTIONS = ("conv1d", "layer_norm", "rms_norm", "group_norm")
COPIES = (torch.ops.aten._to_copy.default, torch.ops.aten.clone.default)


class _Widening(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        moves_weights = func in COPIES and args[0].dtype in HALF  # as offloading does
        if func.is_view or moves_weights:
            return func(*args, **kwargs)
        if func is torch.ops.aten.embedding.default:  # only the rows that are looked up need widening
            return _widened(func(*args, **kwargs))
        n_written = 1 if func._schema.is_mutable else 0
        return func(*args[:n_written], *tree_map(_widened, args[n_written:]), **tree_map(_widened, kwargs))


class _WideningEarly(TorchFunctionMode):
    """Some functions compare their arguments' dtypes before any operation is dispatched."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in STRICT_FUNCTIONS:
            args, kwargs = tree_map(_widened, (args, kwargs))
        return func(*args, **kwargs or {})


def _widened(value: Any) -> Any:
    if isinstance(value, Tensor) and value.dtype in HALF:
        return value.float()
    return torch.float32 if isinstance(value, torch.dtype) and value in HALF else value


@contextmanager
def widest_precision(model: Any) -> Iterator[torch.dtype]:
    """Compute in float32 while this is entered, and yield that dtype. A quantized model keeps its own."""
    is_plain = all(type(one) is nn.Parameter and one.dtype in (*HALF, torch.float32) for one in model.parameters())
    widens = model.dtype in HALF and is_plain and not getattr(model, "is_quantized", False)
    if not widens:
        yield noise_dtype(model)
        return
    with _WideningEarly(), _Widening():
        yield torch.float32
