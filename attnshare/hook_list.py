"""Check the `hooks=` that a user passes. This module does not import torch, so the check comes before any loading."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from attnshare.errors import AttnshareError

Hook = tuple[str | Callable[[str], bool], Callable[..., Any]]  # a hook point's name or a filter, and a function
EXAMPLE = 'hooks=[("blocks.0.attn.hook_pattern", function)]'


def listed_hooks(hooks: Any) -> tuple[Hook, ...]:
    """Return the hooks as a tuple of pairs. An iterator such as `zip` is read once, here, so that none is lost."""
    if hooks is None:
        return ()
    if not isinstance(hooks, Iterable) or isinstance(hooks, str | Mapping):
        raise AttnshareError(f"hooks is a list of (name, function) pairs, as in {EXAMPLE}; got {hooks!r:.60}.")
    pairs = []
    for hook in hooks:
        match hook:
            case (point, function) if callable(function) and (isinstance(point, str) or callable(point)):
                pairs.append((point, function))
            case _:
                raise AttnshareError(
                    f"The hook {hook!r:.60} is not a (name, function) pair. Give a list of pairs, as in {EXAMPLE}."
                )
    return tuple(pairs)
