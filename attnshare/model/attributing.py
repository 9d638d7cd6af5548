"""Make the prompt whose logit is attributed, and turn the result into a table."""

from collections.abc import Sequence
from dataclasses import replace
from os.path import commonprefix

import numpy as np
import pandas as pd

from attnshare.errors import AttnshareError
from attnshare.prompt import Prompt, Reads, indices
from attnshare.reading import Attribution

OTHER = "other"


def require_attributable(prompt: Prompt) -> None:
    if len(prompt.answers) not in (1, 2):
        raise AttnshareError("attribute needs a prompt with one answer, or with two to set against each other.")
    require_difference(prompt)
    tokens = indices(tuple(part for span in prompt.spans.values() for part in span))
    if len(np.unique(tokens)) < len(tokens) or OTHER in prompt.spans:
        raise AttnshareError(
            f"The parts must add up, so no two spans may share a token, and none may be named {OTHER!r}."
        )


def require_difference(prompt: Prompt) -> None:
    if len(prompt.answers) > 1 and len(commonprefix(prompt.answers)) == min(map(len, prompt.answers)):
        raise AttnshareError("One answer is the start of the other, so there is no token at which they differ.")


def at_deciding_token(prompt: Prompt, deciding: int) -> Prompt:
    """Move a prompt on to the first token at which its answers differ. A lone answer's is its token `deciding`."""
    first, *others = prompt.answers
    n_shared = len(commonprefix(prompt.answers)) if others else deciding
    start = len(prompt.ids) - 1 if prompt.changes.start is None else prompt.changes.start
    return replace(
        prompt,
        ids=prompt.ids + first[:n_shared],
        answers=((first[n_shared],),),
        reads=Reads(against=others[0][n_shared] if others else None),
        changes=replace(prompt.changes, start=start),
    )


def as_frame(parts: Attribution, spans: Sequence[str], layers: Sequence[int]) -> pd.DataFrame:
    rows: list[tuple[object, ...]] = [(None, "embedding", None, None)]
    for index, head, span in np.ndindex(parts.heads.shape):
        rows.append((layers[index], "attention", head, [*spans, OTHER][span]))
    rows += [(layer, "mlp", None, None) for layer in layers]
    rows += [(layer, "bias", None, None) for layer in (*layers, None)]
    frame = pd.DataFrame(rows, columns=["layer", "component", "head", "span"]).assign(logit=parts.values)
    is_absent = (frame["component"] == "bias") & (frame["logit"] == 0)
    return frame[~is_absent].astype({"layer": "Int64", "head": "Int64"}).reset_index(drop=True)
