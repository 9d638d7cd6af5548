"""Read a question's answer out of each chunk, with a small extractive model that can also find none."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from attnshare.judging.helper_models import EXTRACTOR, encodable
from attnshare.question import Document

WINDOW, OVERLAP = 384, 64  # tokens
LONGEST_ANSWER = 20  # tokens
LONGEST_QUESTION = 200  # bytes; of a longer question, the end is kept


class Extract(NamedTuple):
    text: str
    score: float  # the log-odds of this answer against none


def extracts(question: str, chunks: Sequence[Document]) -> list[Extract]:
    """Give each chunk's likeliest answer. Each is read alone, so that their order cannot matter."""
    asked = question.encode(errors="replace")[-LONGEST_QUESTION:].decode(errors="ignore")
    return [_extract(asked, encodable(chunk.text)) for chunk in chunks]


def _extract(question: str, text: str) -> Extract:
    import torch

    tokenizer, model = EXTRACTOR.load()
    windows = tokenizer(
        question,
        text,
        truncation="only_second",
        max_length=WINDOW,
        stride=OVERLAP,
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
    )
    best = Extract("", -np.inf)
    for number, (ids, offsets) in enumerate(zip(windows["input_ids"], windows["offset_mapping"], strict=True)):
        with torch.inference_mode():
            output = model(torch.tensor([ids]))
        scores = (output.start_logits[0][:, None] + output.end_logits[0]).numpy()
        in_text = np.array([part == 1 for part in windows.sequence_ids(number)])
        may_answer = np.triu(np.tril(np.outer(in_text, in_text), LONGEST_ANSWER))
        margins = np.where(may_answer, scores - scores[0, 0], -np.inf)  # the first token stands for no answer
        first, last = np.unravel_index(margins.argmax(), margins.shape)
        if margins[first, last] > best.score:
            best = Extract(text[offsets[first][0] : offsets[last][1]].strip(), float(margins[first, last]))
    return best
