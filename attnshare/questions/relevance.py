"""Each chunk's share of the attention that the question draws: what looks relevant, which need not be what is used.

Attention is read from the question's own tokens, in the calibrated heads. A chunk also draws
attention for being long, first or last, whatever is asked. So the same prompt is read with a blank
question, and only the excess counts.
"""

from collections.abc import Sequence

import numpy as np

from attnshare.questions.prompts import Asked, Asker, Step
from attnshare.share import Head

FLOOR = 0.01  # of its attention, for a chunk that the question adds nothing to


def shares(asker: Asker, asked: Asked, heads: Sequence[Head]) -> Step[np.ndarray]:
    """They sum to 1, unless the question stands before every chunk, and sees none."""
    readings = yield [asker.looking(text) for text in (asked.text, asked.blank())]
    names = [str(i) for i in range(len(asked.chunks))]
    own, prior = (np.array([r.share(name, heads) if name in r.mass else 0.0 for name in names]) for r in readings)
    return np.asarray(excess(own, prior) / (excess(own, prior).sum() or 1))


def excess(own: np.ndarray, blank: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(own - blank, FLOOR * own))
