"""The hook points, under TransformerLens's names, and which of them a user's name or filter picks."""

from collections.abc import Callable, Sequence

from attnshare.errors import AttnshareError, suggest

SCORES, PATTERN = "blocks.{}.attn.hook_attn_scores", "blocks.{}.attn.hook_pattern"
OUTPUTS = "blocks.{}.attn.hook_z"
QUERIES, KEYS, VALUES = "blocks.{}.attn.hook_rot_q", "blocks.{}.attn.hook_rot_k", "blocks.{}.attn.hook_v"
BEFORE_LAYER, AFTER_LAYER = "blocks.{}.hook_resid_pre", "blocks.{}.hook_resid_post"
STREAM = (BEFORE_LAYER, AFTER_LAYER)
# These have different axes. So a filter gets the points of the first group in which it accepts any.
GROUPS = ((SCORES, PATTERN), (OUTPUTS,), (QUERIES, KEYS, VALUES, *STREAM))


def kind_and_layer(name: str) -> tuple[str, int]:
    _, layer, rest = name.split(".", 2)
    return f"blocks.{{}}.{rest}", int(layer)


def matching_points(wanted: str | Callable[[str], bool], layers: Sequence[int], n_layers: int) -> list[str]:
    """List the points that a name or a filter picks. `layers` are those with attention, among all `n_layers`."""
    every = []
    for group in GROUPS:
        names = [
            kind.format(layer)
            for layer in range(max(n_layers, *(layer + 1 for layer in layers)))
            for kind in group
            if layer in layers or kind in STREAM
        ]
        if matches := [name for name in names if (wanted(name) if callable(wanted) else name == wanted)]:
            return matches
        every += names
    kinds = ", ".join(kind.format("L") for group in GROUPS for kind in group)
    remedy = suggest(wanted, every) if isinstance(wanted, str) else "The filter accepts none."
    raise AttnshareError(f"No hook point is named {wanted!r}; there are {kinds} for each attention layer L. {remedy}")
