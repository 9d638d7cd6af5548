"""Write a prompt with its reply's attention as JSON, so that the page of failures can be drawn without the model.

It is a list of [text, shade, mark]. A shade runs from 0 to 9, and a mark is "gold", "source", both, or empty.
"""

import json
from collections.abc import Mapping
from itertools import groupby

import numpy as np

from attnshare.prompt import Span, indices
from attnshare.text import Text, Tokens

DARKEST = 9


def shaded_prompt(text: Text, tokens: Tokens, attention: np.ndarray, marked: Mapping[str, Span]) -> str:
    """`attention` has a number for each token. Neighbours that look alike are joined, which keeps the result small."""
    shades = np.round(DARKEST * np.sqrt(attention / (attention.max() or 1))).astype(int).tolist()
    marks = [""] * len(tokens.ids)
    for mark, span in marked.items():
        for token in indices(span):
            marks[token] = f"{marks[token]} {mark}".strip()

    pieces = []
    done = 0
    in_text = range(tokens.first, tokens.first + len(tokens.offsets))
    for (shade, mark), alike in groupby(in_text, key=lambda token: (shades[token], marks[token])):
        stop = int(tokens.offsets[max(alike) - tokens.first, 1])
        pieces.append([text.text[done:stop], shade, mark])
        done = stop
    return json.dumps(pieces, ensure_ascii=False, separators=(",", ":"))
