"""Each document's relevance: its part of the attention that the question draws. What looks relevant may not be used.

Attention is read from the question's own tokens, in the retrieval heads. A document also draws attention for being
long, first or last, whatever is asked. So the same prompt is read with a blank question, and only the excess counts.
"""

from collections.abc import Sequence

import numpy as np

from attnshare.prompt import Prompt, Reads, Spans
from attnshare.question import Question, span_name
from attnshare.questions.style import BLANK_QUESTION, Style
from attnshare.rounds import Step
from attnshare.share import Head
from attnshare.text import Tokens

FLOOR = 0.01  # the part of its attention that a document keeps if the question adds nothing to it


def relevance(question: Question, style: Style, heads: Sequence[Head]) -> Step[np.ndarray]:
    """Give one number for each document. They sum to 1, unless the question stands first and sees no document."""
    text = style.write(question)
    blank = text.replaced(text.spans["question"][-1], BLANK_QUESTION)
    names = [span_name(place) for place in range(len(question.documents))]
    readings = yield [_prompt(style.tokenizer.tokens(version), names) for version in (text, blank)]
    asked, unasked = (
        np.array([reading.share(name, heads) if name in reading.mass else 0.0 for name in names])
        for reading in readings
    )
    excess = np.maximum(asked - unasked, FLOOR * asked)
    return np.asarray(excess / (excess.sum() or 1))


def _prompt(tokens: Tokens, names: Sequence[str]) -> Prompt:
    """Make the prompt in which attention on each of these spans is read from the question's own tokens."""
    spans = Spans({name: tokens.spans[name] for name in names if tokens.spans[name]})
    return Prompt("The prompt", tokens.ids, spans, reads=Reads(rows=tokens.spans["question"][-1]))
