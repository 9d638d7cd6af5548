"""Take the transformers model out of a TransformerLens bridge, and leave the bridge as it is."""

import copy
from typing import Any

import torch

from attnshare.engine.anatomy import SAME_LOGITS, random_ids
from attnshare.errors import AttnshareError, first_line

WRAPPED = "._original_component"  # a bridge puts its own module in each one's place, and keeps that one under this name


def is_bridge(model: Any) -> bool:
    return any(kind.__name__ == "TransformerBridge" for kind in type(model).__mro__)


def model_in(bridge: Any) -> Any:
    """Build a plain model on the bridge's own weights, which are not copied. It must give the bridge's predictions."""
    wrapped = bridge.original_model
    tensors = [*wrapped.named_parameters(remove_duplicate=False), *wrapped.named_buffers(remove_duplicate=False)]
    by_name = {name.replace(WRAPPED, ""): tensor for name, tensor in tensors}
    try:
        with torch.device("meta"):
            model = type(wrapped)(copy.deepcopy(wrapped.config)).eval()
        for name, _ in [*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)]:
            owner, _, own_name = name.rpartition(".")
            setattr(model.get_submodule(owner), own_name, by_name[name])
        model.generation_config = wrapped.generation_config
        ids = torch.tensor([random_ids(model, 9)], device=model.device)
        with torch.no_grad():
            error = (model(ids).logits.float().log_softmax(-1) - bridge(ids).float().log_softmax(-1)).abs().max()
        if error <= 4 * SAME_LOGITS.get(model.dtype, 5e-4):
            return model
        cause = f"its weights alone predict otherwise, by {error:.2g} nats. It may have hooks, or processed weights."
    except (KeyError, RuntimeError, TypeError) as failure:
        cause = f"its weights do not make a plain model ({first_line(failure)})."
    raise AttnshareError(f"This TransformerBridge cannot be used: {cause} Give the model's name instead.")
