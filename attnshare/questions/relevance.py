"""Each document's relevance: its part of the attention that the question draws. What looks relevant may not be used.

Attention is read from the question's own tokens, in the retrieval heads. A document also draws attention for being
long, first or last, whatever is asked. So the same prompt is read with a blank question, and only the excess counts.
"""

from collections.abc import Sequence

import numpy as np

from attnshare.questions.prompts import Questioner, document_spans
from attnshare.questions.rounds import Step
from attnshare.questions.wording import BLANK_QUESTION
from attnshare.share import Head
from attnshare.text import Text

FLOOR = 0.01  # the part of its attention that a document keeps if the question adds nothing to it


def relevance(questioner: Questioner, text: Text, heads: Sequence[Head]) -> Step[np.ndarray]:
    """Give one number for each document. They sum to 1, unless the question stands first and sees no document."""
    blank = text.replaced(text.spans["question"][-1], BLANK_QUESTION)
    readings = yield [questioner.relevance_prompt(text), questioner.relevance_prompt(blank)]
    names = document_spans(text.spans)
    asked, unasked = (
        np.array([reading.share(name, heads) if name in reading.mass else 0.0 for name in names])
        for reading in readings
    )
    excess = np.maximum(asked - unasked, FLOOR * asked)
    return np.asarray(excess / (excess.sum() or 1))
