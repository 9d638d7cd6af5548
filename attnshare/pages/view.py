"""The view of a reply: the prompt and the reply as text, where pointing at a token of the reply shades the prompt.

It is a piece of HTML that loads nothing. A notebook shows it for a Reply, and `inspect --out` puts it in its page. To
stay small, it holds only the strongest tokens of each step.
"""

import json
from collections.abc import Sequence
from itertools import groupby

import numpy as np
from jaxtyping import Float

from attnshare.pages.html import render_page, script_named

MOST_SHADED = 150  # tokens of the prompt, for one token of the reply
FAINTEST = 0.1  # a weaker shade would not be seen
Shades = dict[int, float]  # for each shaded token of the prompt, its depth from 0 to 1


def reply_view(
    prompt_tokens: Sequence[str],
    reply_tokens: Sequence[str],
    attention: Float[np.ndarray, "step token"],
    log_probs: Sequence[float],
    n_thought: int = 0,
) -> str:
    """Write the view. Until the reader points at a token, the prompt is shaded by the mean over the whole reply.

    The first `n_thought` of the reply's tokens are its thought.
    """
    rows = _on_visible_tokens(np.vstack([attention, attention.mean(axis=0)]), prompt_tokens)
    shades = list(map(_shades, rows))
    captions = [
        f"For {token!r}, whose probability is {np.exp(log_prob):.1%}"
        for token, log_prob in zip(reply_tokens, log_probs, strict=True)
    ]
    steps = [
        {"caption": f"{caption}, the darkest token has {row.max():.1%} of the heads' attention.", "shades": shaded}
        for caption, row, shaded in zip([*captions, "Over the whole reply"], rows, shades, strict=True)
    ]

    # Neighbours that are never shaded stay one piece of text, which keeps a long prompt quick.
    ever_shaded = set().union(*shades)
    runs = groupby(enumerate(prompt_tokens), key=lambda pair: pair[0] if pair[0] in ever_shaded else None)
    pieces = [(index, "".join(token for _, token in run)) for index, run in runs]
    return render_page(
        "view.html",
        reply_tokens=reply_tokens,
        n_thought=n_thought,
        pieces=pieces,
        at_rest=steps[-1],
        steps=json.dumps(steps, separators=(",", ":")),
        script=script_named("view.js"),
    )


def _on_visible_tokens(rows: Float[np.ndarray, "step token"], tokens: Sequence[str]) -> Float[np.ndarray, "step token"]:
    """Drop the attention on token 0, where heads rest, and give that on a part of a character to its last part."""
    rows[:, 0] = 0
    for index, token in enumerate(tokens[:-1]):
        if not token:
            rows[:, index + 1] += rows[:, index]
            rows[:, index] = 0
    return rows


def _shades(row: Float[np.ndarray, "token"]) -> Shades:
    # The root keeps weaker tokens visible beside the one or two that take most of the attention.
    depths = np.sqrt(row.clip(0) / max(row.max(), 1e-12))
    strongest = np.argsort(-depths)[:MOST_SHADED].tolist()
    return {index: round(float(depths[index]), 2) for index in strongest if depths[index] >= FAINTEST}
