"""The residual stream, which is what each layer is given and gives.

It is reached by hooks on the model's own layers.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from attnshare.engine import traits
from attnshare.engine.anatomy import random_ids
from attnshare.engine.hook_points import AFTER_LAYER, BEFORE_LAYER
from attnshare.prompt import Ids

Stream = Float[Tensor, "row width"]
Change = Callable[[str, int, Stream], None]  # it is told a point's kind and layer, and may change the stream in place


def layers_of(model: Any) -> Sequence[nn.Module]:
    """Find the model's own layers. There are none if it does not keep them in one list."""
    n_layers = traits.n_layers(model.config)
    lists = (one for one in model.get_decoder().modules() if isinstance(one, nn.ModuleList) and len(one) == n_layers)
    return list(next(lists, ()))


@contextmanager
def hooked_stream(model: Any, points: Iterable[tuple[str, int]], change: Change) -> Iterator[None]:
    """While this is entered, `change` is called at those of these points that lie on the stream."""

    def changed(kind: str, layer: int, states: Tensor) -> Tensor:
        states = states.clone()
        change(kind, layer, states[0])
        return states

    def before(layer: int, _: Any, given: Any, by_name: Any) -> Any:
        if given:
            return (changed(BEFORE_LAYER, layer, given[0]), *given[1:]), by_name
        return given, by_name | {"hidden_states": changed(BEFORE_LAYER, layer, by_name["hidden_states"])}

    def after(layer: int, _: Any, given: Any, gave: Any) -> Any:
        if isinstance(gave, Tensor):
            return changed(AFTER_LAYER, layer, gave)
        return (changed(AFTER_LAYER, layer, gave[0]), *gave[1:])

    wanted = [(kind, layer) for kind, layer in points if kind in (BEFORE_LAYER, AFTER_LAYER)]
    layers = layers_of(model) if wanted else ()
    with ExitStack() as hooks:
        for kind, layer in wanted:
            if kind == BEFORE_LAYER:
                hooks.enter_context(layers[layer].register_forward_pre_hook(partial(before, layer), with_kwargs=True))
            else:
                hooks.enter_context(layers[layer].register_forward_hook(partial(after, layer)))
        yield


def _logits(model: Any, ids: Ids, points: Iterable[tuple[str, int]], change: Change) -> Float[Tensor, "row vocab"]:
    input_ids = torch.tensor([ids], device=traits.input_device(model))
    with traits.using_attention(model, "eager"), hooked_stream(model, points, change):
        logits: Tensor = model(input_ids=input_ids, attention_mask=torch.ones_like(input_ids), use_cache=False).logits
    return logits[0].float()


def unembedded(model: Any, states: Stream) -> Float[Tensor, "row vocab"]:
    """Put rows of the stream through whatever follows the last layer: the final norm, the unembedding and any cap."""

    def replace_rows(kind: str, layer: int, stream: Stream) -> None:
        stream.copy_(states)

    last = AFTER_LAYER, traits.n_layers(model.config) - 1
    return _logits(model, random_ids(model, len(states)), [last], replace_rows)


def has_one_stream(model: Any) -> bool:
    """Tell whether each layer hands one row a token on to the next, and the last one's rows settle the logits."""
    n_layers, seen = len(layers_of(model)), {}

    def note(kind: str, layer: int, stream: Stream) -> None:
        seen[kind, layer] = stream.clone()

    ids = random_ids(model, 6)[:5]  # `unembedded` will run other tokens than these
    try:
        logits = _logits(model, ids, product((BEFORE_LAYER, AFTER_LAYER), range(n_layers)), note)
        return (
            all(stream.ndim == 2 and len(stream) == len(ids) for stream in seen.values())
            and all(
                torch.equal(seen[AFTER_LAYER, one], seen[BEFORE_LAYER, one + 1].to(seen[AFTER_LAYER, one]))
                for one in range(n_layers - 1)
            )
            and torch.allclose(unembedded(model, seen[AFTER_LAYER, n_layers - 1]), logits, atol=1e-3)
        )
    except (KeyError, IndexError, TypeError, AttributeError, RuntimeError):  # its layers take or give something else
        return False
