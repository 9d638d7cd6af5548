"""Each chunk's share of the attention that the question draws.

Attention is read from the question's own tokens, in the calibrated heads. A chunk also draws
attention for being long, first or last, whatever is asked. So the same prompt is read with a blank
question, and only the excess counts.
"""

import re
from collections.abc import Sequence

import numpy as np

from attnshare.documents.asking import BLANK, Asker
from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import Part, text_of
from attnshare.prompt import Prompt, Reading
from attnshare.share import Head
from attnshare.tasks.passages import Passage

FLOOR = 0.01  # of its attention, for a chunk that the question adds nothing to
MOST_SHADES = 1500  # beyond this many words, neighbours are shaded together


def share_prompts(asker: Asker, question: str, passages: Sequence[Passage]) -> list[Prompt]:
    return [asker.looking(asker.parts(text, passages)) for text in (question, BLANK)]


def shares(asked: Reading, blank: Reading, heads: Sequence[Head]) -> np.ndarray:
    """They sum to 1."""
    own, prior = (np.array([r.share(span, heads) for span in r.mass]) for r in (asked, blank))
    if not own.any():
        raise AttnshareError("The model's heads put no attention on the documents, so there are no shares.")
    return np.asarray(excess(own, prior) / excess(own, prior).sum())


def excess(own: np.ndarray, blank: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(own - blank, FLOOR * own))


def shading_prompt(asker: Asker, question: str, passages: Sequence[Passage]) -> tuple[Prompt, list[Part]]:
    """The same prompt, with a span for each word of the passages."""
    parts = asker.parts(question, passages)
    step = len(text_of(parts).split()) // MOST_SHADES + 1
    fine: list[Part] = []
    for part in parts:
        if isinstance(part, str) or part[1] == "question":
            fine.append(part)
        else:
            words = re.findall(r"\s*\S+\s*$|\s*\S+", part[0])
            fine += [("".join(words[i : i + step]), f"{part[1]}.{i}") for i in range(0, len(words), step)]
    return asker.looking(fine), fine


def shades(reading: Reading, parts: Sequence[Part], heads: Sequence[Head]) -> list[tuple[str, float]]:
    """The prompt's text in pieces, each with its uncorrected attention."""
    named = [(part, "") if isinstance(part, str) else part for part in parts]
    return [(text, reading.share(span, heads) if span in reading.mass else 0.0) for text, span in named]
