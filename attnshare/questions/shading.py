"""Write a prompt with its reply's attention as JSON, so that the report can show it without the model.

It is a list of [text, shade, mark]. A shade runs from 0 to 9, and a mark is "gold", "source", both, or empty.
"""

import json
from itertools import groupby

import numpy as np

from attnshare.prompt import indices
from attnshare.questions.ask import Answer

DARKEST = 9


def shaded_prompt(answer: Answer) -> str:
    """Write the prompt of a traced reply. Neighbours that look alike are joined, which keeps the result small."""
    assert answer.support
    tokens, attention = answer.tokens, answer.support.attention
    shades = np.round(DARKEST * np.sqrt(attention / (attention.max() or 1))).astype(int).tolist()
    marks = [""] * len(tokens.ids)
    for place, document in enumerate(answer.question.documents):
        for token in indices(answer.span_of(place)) if document.is_gold else ():
            marks[token] = "gold"
    if answer.support.source is not None:
        for token in indices(answer.span_of(answer.support.source)):
            marks[token] = f"{marks[token]} source".strip()

    pieces = []
    done = 0
    in_text = range(tokens.first, tokens.first + len(tokens.offsets))
    for (shade, mark), alike in groupby(in_text, key=lambda token: (shades[token], marks[token])):
        stop = int(tokens.offsets[max(alike) - tokens.first, 1])
        pieces.append([answer.text.text[done:stop], shade, mark])
        done = stop
    return json.dumps(pieces, ensure_ascii=False, separators=(",", ":"))
